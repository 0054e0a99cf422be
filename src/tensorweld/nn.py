"""The building blocks of neural networks."""

from tensorweld.frontends.numpy.functions.networks.images import (
    adaptive_avg_pool,
    avg_pool,
    batch_norm,
    conv,
    conv_transpose,
    max_pool,
    resize,
)
from tensorweld.frontends.numpy.functions.networks.layers import (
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
    "adaptive_avg_pool",
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool",
    "relu",
    "resize",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softsign",
]
