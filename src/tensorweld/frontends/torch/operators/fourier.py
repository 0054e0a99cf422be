"""The three transforms that all of `torch.fft` comes down to."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.frontends.torch.table import axis_of, cpu_operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library import fourier

_DIVISORS = ("one", "root", "size")  # By PyTorch's number for each.


def _axes(x: Value, dim: Sequence[Size]) -> list[int]:
    return [axis_of(x, each) for each in dim]


@cpu_operator("_fft_c2c")
def complex_to_complex(x: Value, dim: Sequence[Size], normalization: int, forward: bool) -> Value:
    return fourier.transform(x, _axes(x, dim), inverse=not forward, divisor=_DIVISORS[normalization])


@cpu_operator("_fft_r2c")
def real_to_complex(x: Value, dim: Sequence[Size], normalization: int, onesided: bool) -> Value:
    transform = fourier.half_spectrum if onesided else fourier.transform
    return transform(x, _axes(x, dim), inverse=False, divisor=_DIVISORS[normalization])


@cpu_operator("_fft_c2r")
def complex_to_real(x: Value, dim: Sequence[Size], normalization: int, last_dim_size: Size) -> Value:
    return fourier.real_signal(x, _axes(x, dim), last_dim_size, inverse=True, divisor=_DIVISORS[normalization])
