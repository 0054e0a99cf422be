"""Published models, as users of the transformers library run them.

Each function takes what compiles a callable, and the inputs as tensors. It gives the call that is timed.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(sys.prefix, "exporters")))  # Where `make bench` installs transformers.

import torch
import transformers
from transformers.models.bert import modeling_bert  # noqa: F401  So that nobody is timed importing the library.
from transformers.models.llama import modeling_llama  # noqa: F401
from transformers.models.resnet import modeling_resnet  # noqa: F401

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load(kind, name, **settings):
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32, **settings)
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()  # A mapped file would hide the weights from the figure for memory.
    return model


def infer(model, compiled, inputs):
    forward = compiled(model)
    return torch.no_grad()(lambda: forward(**inputs)[0])


def generate(model, compiled, inputs, *, new_tokens):
    model.forward = compiled(model.forward)
    lengths = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens}
    return lambda: model.generate(**inputs, **lengths, do_sample=False)


def fine_tune(model, compiled, inputs):
    """The optimizer is not compiled."""
    forward, optimizer = compiled(model.train()), torch.optim.AdamW(model.parameters(), 2e-5, fused=True)

    def step():
        loss = forward(**inputs).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step
