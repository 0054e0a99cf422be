"""What DLPack leaves unsaid about PyTorch's and CuPy's arrays. Neither library is imported for this."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensorweld.backends.arrays.dlpack import LEGACY_STREAM


class Stream(NamedTuple):
    handle: int | None  # None if there is no telling.
    owner: Any = None  # It keeps the handle valid.


DEFAULT_STREAM, UNKNOWN_STREAM = Stream(LEGACY_STREAM), Stream(None)


def _is_a(item: Any, library: str, name: str) -> bool:
    return isinstance(item, getattr(sys.modules.get(library), name, ()))


def with_values_in_memory(item: Any) -> Any:
    """Itself, or a copy of a tensor whose sign is only a flag, or of one of autograd's zeros, which have no memory."""
    return item.clone() if _is_a(item, "torch", "Tensor") and (item.is_neg() or item._is_zerotensor()) else item


@contextmanager
def on_its_gpu(item: Any, ordinal: int) -> Iterator[Stream]:
    """Makes the array's GPU its library's current one, as exporting needs, and gives the library's stream there.

    DLPack orders our work after the owner's, but has no way back.
    """
    if _is_a(item, "torch", "Tensor"):
        with sys.modules["torch"].cuda.device(ordinal):
            yield pytorchs_stream(ordinal)
    elif _is_a(item, "cupy", "ndarray"):
        with item.device:
            stream = sys.modules["cupy"].cuda.get_current_stream()
            yield Stream(stream.ptr or LEGACY_STREAM, stream)
    else:
        yield UNKNOWN_STREAM


def pytorchs_stream(ordinal: int) -> Stream:
    return Stream(sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream or LEGACY_STREAM)


def pytorchs_gpu() -> int | None:
    """Its current one in this thread, of which it tells the driver only once that GPU has a context."""
    cuda = sys.modules.get("torch.cuda")
    return int(cuda.current_device()) if cuda and cuda.is_initialized() else None
