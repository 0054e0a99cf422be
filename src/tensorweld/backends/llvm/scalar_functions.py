"""The kernel IR's scalar functions as LLVM IR, at any lane count. None of them can fault or give poison."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorweld.backends.llvm import math, narrow
from tensorweld.backends.llvm.builder import BOOL, F32, F64, I32, I64, U8, U16, U32, U64, Reg, Type, Variable
from tensorweld.ir.dtypes import DType, bfloat16, bool_, float16, is_narrow
from tensorweld.ir.kernel import philox


def register_type(dtype: DType) -> Type:
    """float16 and bfloat16 travel as their bits."""
    if dtype == bool_ or is_narrow(dtype):
        return BOOL if dtype == bool_ else U16
    return Type("float" if dtype.kind == "f" else "int" if dtype.kind == "i" else "uint", dtype.itemsize * 8)


def memory_type(dtype: DType) -> Type:
    return U8 if dtype == bool_ else register_type(dtype)


def _is_float(x: Reg) -> bool:
    return x.type.kind == "float"


def _extreme(pick: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Reg]:
    """`pick` gives its second operand for NaN, and NumPy gives NaN whichever it is."""
    return lambda a, b: a.fn.select(a.ne(a), a, pick(a, b)) if _is_float(a) else pick(a, b)


def _integer_division(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """The quotient and remainder. The hardware traps on a divisor of 0, and on -1 if the quotient overflows."""
    is_special = b.eq(0) | b.eq(-1) if b.type.kind == "int" else b.eq(0)
    safe = a.fn.select(is_special, 1, b)
    return a.fn.select(is_special, a * b, a // safe), a % safe


def floor_division(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """Python's `divmod` for signed integers."""
    quotient, rest = _integer_division(a, b)
    borrows = rest.ne(0) & (rest < 0).ne(b < 0)
    return quotient - borrows.to(a.type.element), a.fn.select(borrows, rest + b, rest)


def _shift(a: Reg, count: Reg, *, left: bool) -> Reg:
    """A count of the type's width or more shifts everything out, as in NumPy."""
    # In two steps, since LLVM turns a shift under a `select` into one that ignores the count's high half on a GPU.
    whole = a.fn.min(count.to(Type("uint", count.type.bits)), a.type.bits)
    first, second = (each.to(a.type.element) for each in (whole >> 1, whole - (whole >> 1)))
    return a << first << second if left else a >> first >> second


def _power(base: Reg, exponent: Reg) -> Reg:
    if _is_float(base):
        return math.FUNCTIONS["pow"](base, exponent)
    fn = base.fn
    result, square = Variable(fn.const(1, base.type)), Variable(base)
    bits = Variable(exponent.to(Type("uint", exponent.type.bits)))
    with fn.repeat(lambda: bits.get().ne(0).any()):
        result.set(fn.select((bits.get() & 1).ne(0), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return result.get()


def _intrinsic(name: str) -> Callable[..., Reg]:
    return lambda *operands: operands[0].fn.intrinsic(name, *operands)


_FUNCTIONS: dict[str, Callable[..., Reg]] = {
    **math.FUNCTIONS,
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
    "rint": _intrinsic("roundeven"),
    "add": lambda a, b: a | b if a.type.kind == "bool" else a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "term_of_dot": lambda a, b: a * b,  # A product that a sum may take unrounded, as a matmul does.
    "divide": lambda a, b: a / b,
    "truncating_divide": lambda a, b: _integer_division(a, b)[0],
    "fmod": lambda a, b: math.FUNCTIONS["fmod"](a, b) if _is_float(a) else _integer_division(a, b)[1],
    "pow": _power,
    "bits": lambda a: a.view(Type("uint", a.type.bits)),
    "from_bits": lambda a: a.view(Type("float", a.type.bits)),
    "negative": lambda a: -a,
    "absolute": abs,
    "maximum": _extreme(lambda a, b: a.fn.max(a, b)),
    "minimum": _extreme(lambda a, b: a.fn.min(a, b)),
    "fmax": lambda total, value: total.fn.max(value, total),  # A running total is never NaN.
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "equal": lambda a, b: a.eq(b),
    "not_equal": lambda a, b: a.ne(b),
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
    "bitwise_not": lambda a: ~a,
    "left_shift": lambda a, b: _shift(a, b, left=True),
    "right_shift": lambda a, b: _shift(a, b, left=False),
    "select": lambda condition, a, b: a.fn.select(condition, a, b),
    "unpredictable_select": lambda condition, a, b: a.fn.select(condition, a, b, is_predictable=False),
}


def apply(function: str, *operands: Reg) -> Reg:
    lanes = max(operand.lanes for operand in operands)
    return _FUNCTIONS[function](*(operand.splat(lanes) for operand in operands))


def convert(x: Reg, source: DType, target: DType) -> Reg:
    """NumPy's `astype`. A float that does not fit an integer type gives an unspecified value, as there."""
    if is_narrow(source):
        x = narrow.widen_float16(x) if source == float16 else narrow.widen_bfloat16(x)
    if is_narrow(target):
        wide = x if _is_float(x) else x.to(F32 if x.type.bits <= 16 or target == bfloat16 else F64)
        return narrow.narrow_to_bfloat16(wide) if target == bfloat16 else narrow.narrow_to_float16(wide)
    element = register_type(target)
    if not _is_float(x) or element.kind in ("float", "bool"):
        return x.to(element)
    # Through a signed type that is wide enough, so that small negative and large values wrap around.
    signed = _frozen(x.to(I64 if element in (U32, I64, U64) else I32)).to(element)
    return x.fn.select(x < 2.0**63, signed, _frozen(x.to(U64))) if element == U64 else signed


def _frozen(x: Reg) -> Reg:
    return x.fn.emit(x.type, f"freeze {x}")


def random_words(key: Sequence[Reg], stream: Reg, blocks: Reg) -> list[Reg]:
    """The four Philox words of each block. They ride in 64-bit lanes, where one instruction multiplies them."""

    def multiply(word: Reg, factor: int) -> tuple[Reg, Reg]:
        wide = (word & 0xFFFFFFFF) * factor
        return wide >> 32, wide

    blocks = blocks.to(U64)
    counter = (blocks, blocks >> 32, stream.to(U64), blocks.fn.const(0, U64))
    return [word.to(U32) for word in philox.block(counter, [word.to(U64) for word in key], multiply)]


def scattered_words(key: Sequence[Reg], stream: Reg, positions: Reg) -> Reg:
    """The words at any positions, at the price of a block each."""
    fn = positions.fn
    words = random_words(key, stream, positions >> 2)
    is_odd, is_late = (positions & 1).ne(0), (positions & 2).ne(0)
    return fn.select(is_late, fn.select(is_odd, words[3], words[2]), fn.select(is_odd, words[1], words[0]))
