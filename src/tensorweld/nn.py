"""The building blocks of neural networks."""

from tensorweld.frontends.python.functions.networks import (
    attention,
    dropout,
    embedding,
    gelu,
    layer_norm,
    log_softmax,
    relu,
    rms_norm,
    sigmoid,
    silu,
    softmax,
    softsign,
)

__all__ = [
    "attention",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "log_softmax",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softsign",
]
