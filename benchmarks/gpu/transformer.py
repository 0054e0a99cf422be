"""A decoder as PyTorch's users write one, in bfloat16. Each compiler gets it through `torch.compile`."""

from dataclasses import dataclass

LEAST_COSINE = 0.99  # bfloat16 has three digits.


@dataclass(frozen=True)
class Transformer:
    trains: bool
    layers: int
    width: int
    batch: int
    length: int

    @property
    def name(self):
        sizes = f"{self.layers} layers of {self.width}, {self.batch}x{self.length} tokens"
        return f"transformer {'training step' if self.trains else 'inference'}, {sizes}"

    @property
    def flops(self):
        each_token = self.layers * (24 * self.width**2 + 2 * self.length * self.width)
        return each_token * self.batch * self.length * (3 if self.trains else 1)

    def step(self, compile, device):
        """A function that gives the output, or makes an update and gives the first layer's gradient."""
        import torch

        torch.manual_seed(0)
        model = torch.nn.Sequential(*(_block(self.width) for _ in range(self.layers))).to(device, torch.bfloat16)
        x, target = torch.randn(2, self.batch, self.length, self.width).to(device, torch.bfloat16)
        compiled, optimizer = compile(model), torch.optim.SGD(model.parameters(), 1e-3)

        def train():
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(compiled(x), target).backward()
            optimizer.step()
            return model[0].qkv.weight.grad

        return train if self.trains else torch.no_grad()(lambda: compiled(x))


def _block(width):
    from torch import nn
    from torch.nn import functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            q, k, v = self.qkv(self.before_attention(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(attended.transpose(1, 2).flatten(2))
            return x + self.down(functional.gelu(self.up(self.before_mlp(x))))

    return Block()
