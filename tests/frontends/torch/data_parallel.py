"""Trains with DistributedDataParallel in two processes, compiled and eager: `data_parallel.py RANK FILE`."""

import os
import sys

import torch
from torch import distributed, nn


class Network(nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = layer(x)
        return x


def trained(wrap, rank):
    torch.manual_seed(0)
    layers = (
        nn.Embedding(20, 16),
        nn.Linear(16, 600),
        nn.GELU(),
        nn.LayerNorm(600),
        nn.Linear(600, 600),
        nn.Linear(600, 3),
    )
    # Small buckets make Dynamo split the graph, so that each part's gradients are exchanged early.
    model = nn.parallel.DistributedDataParallel(Network(*layers), bucket_cap_mb=1)
    forward, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    torch.manual_seed(1 + rank)
    for _ in range(4):
        nn.functional.cross_entropy(forward(torch.randint(20, (8,))), torch.randint(3, (8,))).backward()
        optimizer.step()
        optimizer.zero_grad()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"], rank = "lo", int(sys.argv[1])
    distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    weights = trained(lambda model: torch.compile(model, backend="tensorweld", options={"strict": True}), rank)
    torch.testing.assert_close(weights, trained(lambda model: model, rank), rtol=1e-4, atol=1e-5)
    distributed.broadcast(first := weights.clone(), 0)
    assert torch.equal(first, weights)
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] > 1
    distributed.destroy_process_group()
