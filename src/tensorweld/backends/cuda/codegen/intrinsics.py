"""All that generated code knows of a GPU. The simulator defines each of these for the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from tensorweld.backends.cuda.operations import WARP
from tensorweld.backends.llvm.builder import (
    BOOL,
    I32,
    I64,
    PTR,
    U16,
    U32,
    U64,
    VOID,
    Function,
    Reg,
    Type,
    Variable,
    joined,
)

PREFIX = "llvm.nvvm."
THREAD, BLOCK, BLOCK_COUNT = (f"read.ptx.sreg.{name}.x" for name in ("tid", "ctaid", "nctaid"))
BLOCK_BARRIER, WARP_BARRIER = "barrier.cta.sync.aligned.all", "bar.warp.sync"
ShuffleMode = Literal["bfly", "up", "idx"]
TO_BFLOAT16_PAIR = "ff2bf16x2.rn"
_BFLOAT16_PAIR = Type("bfloat", 16, 2)
SHARED = "shared"

_ORDERING = 'syncscope("device") monotonic'


def register(fn: Function, name: str) -> Reg:
    return fn.call(PREFIX + name, U32)


def shared_memory(fn: Function) -> Reg:
    fn.module.add_global(SHARED, "external addrspace(3) global [0 x i8], align 16")
    return fn.emit(PTR, f"addrspacecast ptr addrspace(3) @{SHARED} to ptr")


def block_barrier(fn: Function) -> None:
    fn.call(PREFIX + BLOCK_BARRIER, VOID, fn.const(0, I32))


def warp_barrier(members: Reg) -> None:
    members.fn.call(PREFIX + WARP_BARRIER, VOID, members)


def shuffle_name(mode: ShuffleMode) -> str:
    return f"shfl.sync.{mode}.i32"


def shuffle(mode: ShuffleMode, value: Reg, operand: int, members: Reg, width: int) -> Reg:
    """Another thread's value, within each run of `width` lanes. One that has no such neighbour keeps its own."""
    fn, bits = value.fn, value.type.bits
    bounds = fn.const((WARP - width) << 8 | (0 if mode == "up" else WARP - 1), U32)

    def moved(word: Reg) -> Reg:
        return fn.call(PREFIX + shuffle_name(mode), U32, members, word.to(U32), fn.const(operand, U32), bounds)

    raw = value.view(unsigned := Type("uint", bits))
    result = moved(raw) if bits <= 32 else moved(raw >> 32).to(U64) << 32 | moved(raw).to(U64)
    return result.to(unsigned).view(value.type)


def to_bfloat16(x: Reg) -> Reg:
    """The bits of these float32 lanes, rounded to nearest even. The instruction takes the upper lane first."""
    fn, lanes = x.fn, [x.lane(at) for at in range(max(x.lanes, 2))]
    pairs = (fn.call(PREFIX + TO_BFLOAT16_PAIR, _BFLOAT16_PAIR, *each) for each in zip(lanes[1::2], lanes[::2]))
    bits = joined([each.view(U16) for each in pairs])
    return bits if x.lanes > 1 else bits.lane(0)


def atomic(operation: Literal["add", "fadd", "xchg", "max", "min", "umax", "umin"], address: Reg, value: Reg) -> Reg:
    return value.fn.emit(value.type, f"atomicrmw {operation} {address}, {value} {_ORDERING}")


def atomic_update(address: Reg, type: Type, update: Callable[[Reg], Reg]) -> None:
    """Any other update, tried until no other thread comes between its read and its write."""
    fn, bits = address.fn, Type("uint", type.bits)
    seen, is_pending = Variable(fn.load(bits, address)), Variable(fn.const(True, BOOL))
    with fn.repeat(is_pending.get):
        old = seen.get()
        new = update(old.view(type)).view(bits)
        with fn.when(new.ne(old)):
            outcome = fn.emit(VOID, f"cmpxchg {address}, {old}, {new} {_ORDERING} monotonic")
            seen.set(fn.emit(bits, f"extractvalue {{{bits.text}, i1}} {outcome.text}, 0"))
        is_pending.set(seen.get().ne(old))


def report(record: Reg, *values: Reg) -> None:
    """Fills the error record: a flag, and then these. Of several threads that fail, the first wins."""
    fn = record.fn
    with fn.when(atomic("xchg", record, fn.const(1, I64)).eq(0)):
        for position, value in enumerate(values, 1):
            fn.set_word(record, position, value)


def fresh_word(record: Reg, position: int) -> Reg:
    """As the host or another thread has left it by now."""
    return record.fn.emit(I64, f"load volatile i64, {record.offset(position, I64)}, align 8")
