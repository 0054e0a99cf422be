"""Memory that turns any stray access into a failure: unreadable pages on one side, guard bytes on the other."""

import ctypes
import mmap
import sys
from functools import partial

import numpy as np

from tensorweld.backends.cpu.executable import CpuExecutable
from tensorweld.backends.cpu.runtime.abi import Context
from tensorweld.compiler import pipeline

GUARD_BYTE = 0xFF  # Also a NaN, so reading memory that was never written shows in the results.
MOST_BYTES = 1 << 30  # A larger block is refused, as if memory had run out.


def _make_unreadable(address, size):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        assert ctypes.WinDLL("kernel32").VirtualProtect(*pages, 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.pythonapi.mprotect(*pages, 0) == 0


class Block:
    def __init__(self, size, at_end=True):
        page = mmap.PAGESIZE
        room = (size // page + 1) * page
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        inside = whole[page : page + room]
        inside[:] = GUARD_BYTE
        for start in (0, page + room):
            _make_unreadable(whole.ctypes.data + start, page)
        start = room - size if at_end else 0
        self.address = inside.ctypes.data + start
        self.data = inside[start : start + size]
        self.guard = inside[:start] if at_end else inside[size:]

    def is_intact(self):
        return bool((self.guard == GUARD_BYTE).all())


def fenced_copy(array, at_end=True):
    """A copy that touches an unreadable page at its end, or at its start."""
    copy = Block(array.nbytes, at_end).data.view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def forbid(pages):
    """Makes an array of whole pages unreadable."""
    _make_unreadable(pages.ctypes.data, pages.nbytes)


_live = {}
overruns = []


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)
def _allocate(size):
    if not 0 <= size <= MOST_BYTES:
        return None
    block = Block(size)
    _live[block.address] = block
    return block.address


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _release(address):
    if address and not _live.pop(address).is_intact():
        overruns.append(address)


def live_block_count():
    return len(_live)


def fence_every_buffer(monkeypatch):
    """From here on, each temporary and result of a compiled program is a fenced block of its own."""
    addresses = (ctypes.cast(function, ctypes.c_void_p).value for function in (_allocate, _release))
    context = dict(zip((Context.ALLOCATE, Context.RELEASE), addresses))
    monkeypatch.setattr(pipeline, "make_plan", partial(pipeline.make_plan, share_memory=False))
    monkeypatch.setattr(CpuExecutable, "run", lambda self, *arguments: self.run_with(context, arguments))
