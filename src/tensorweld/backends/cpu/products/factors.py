"""How a register tile holds and multiplies its operands: floats, narrow weights, or groups of bytes.

A tile always sums 32- or 64-bit lanes. Bytes go through it in *groups* of neighbours along the depth, which one
instruction multiplies and adds into a lane. Without VNNI the groups are pairs widened to 16 bits, because the
instruction that takes bytes there saturates, unless the weights are too small for that. Arm's `sdot`
takes groups of four too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import F32, I8, I32, Reg, Type, joined
from tensorweld.backends.llvm.scalar_functions import convert, register_type
from tensorweld.ir.dtypes import SHORT_NAMES, DType, as_dtype, bfloat16, int8, int16, int32, is_narrow, uint8
from tensorweld.ir.graph.constant import Constant, by_contents
from tensorweld.ir.kernel.loops import Product
from tensorweld.ir.kernel.scalar import Branch, Expr, apply, cast, uncast

_MOST_SMALL_WEIGHT = 64  # Two products of this and a byte fit 16 bits. Quantisers' `reduce_range` keeps to it.


@dataclass(frozen=True)
class Factors:
    """The dtypes of the sums, and of the two operands as they are packed."""

    total: DType
    left: DType
    right: DType

    def __str__(self) -> str:
        return "_".join(SHORT_NAMES[each] for each in (self.total, self.left, self.right))

    @classmethod
    def plain(cls, dtype: DType) -> Factors:
        return cls(dtype, dtype, dtype)

    @classmethod
    def of(cls, product: Product, target: Target, *, has_weights: bool) -> Factors | None:
        """None if tiles cannot do this product. Only weights, which are packed once, are worth keeping narrow."""
        total, left, right = product.local.dtype, uncast(product.left).dtype, uncast(product.right).dtype
        if total.kind == "f":
            return cls(total, total, right if has_weights and is_narrow(right) and total.itemsize == 4 else total)
        if total != int32 or left not in (int8, uint8, int16) or right not in (int8, uint8):
            return None
        if target.has_arm_dot and left != int16 and right == int8:
            return cls(total, left, right)
        return cls(total, uint8 if target.has_vnni and (left, right) == (uint8, int8) else int16, right)

    def for_weights(self, product: Product, target: Target, weights: Constant) -> Factors:
        """Groups of four bytes, where these weights cannot make x86's instruction for them saturate."""
        if self.group != 2 or not target.is_x86 or (uncast(product.left).dtype, weights.dtype) != (uint8, int8):
            return self
        return replace(self, left=uint8) if self.right == int8 and _are_small(weights) else self

    @property
    def group(self) -> int:
        return self.total.itemsize // self.left.itemsize

    @property
    def parts(self) -> int:
        """The two halves of a row of bfloat16 take turns in memory, so that a shift or a mask widens each."""
        return 2 if self.right == bfloat16 != self.total else 1

    @property
    def right_word(self) -> DType:
        """What a panel holds for one column and one group."""
        return self.right if self.group == 1 else as_dtype(f"u{self.group}")

    def packed_left(self, product: Product, target: Target) -> Expr:
        def packed(left: Expr) -> Expr:
            value = cast(left, self.left)
            return apply("bitwise_xor", value, 128) if self.lacks_an_offset(target) else value

        left = product.left if self.group == 1 else uncast(product.left)
        if isinstance(left, Branch):  # A convolution's padding stays outermost, where packing looks for it.
            return Branch(left.boundary, packed(left.below), packed(left.above))
        return packed(left)

    def stored_right(self, product: Product) -> Expr:
        return product.right if self.right == self.total else uncast(product.right)

    def load_right(self, row: Reg, part: int, vectors: int, lanes: int) -> Reg:
        """One of the `vectors` of a panel's row, in the form in which it is multiplied."""
        fn, word = row.fn, register_type(self.right_word)
        if self.parts == 2:
            is_upper, place = divmod(part, vectors // 2)
            pairs = fn.load(I32.vector(lanes), row.offset(place * lanes, I32))
            return (pairs & -(1 << 16) if is_upper else pairs << 16).view(F32)
        words = fn.load(word.vector(lanes), row.offset(part * lanes, word))
        if self.group == 1:
            return words if self.right == self.total else convert(words, self.right, self.total)
        values = words.view(register_type(self.right))
        return values.to(register_type(int16)) if self.group == 2 else values

    def lacks_an_offset(self, target: Target) -> bool:
        """Arm's instruction takes only signed bytes, so unsigned ones are packed less 128, and tiles add the rest."""
        return target.has_arm_dot and self.left == uint8

    def multiply_add(self, target: Target, left: Reg, right: Reg, total: Reg) -> Reg:
        """`left` has the same group in each lane."""
        if self.group == 1:
            return left.fn.muladd(left, right, total)
        if target.has_arm_dot and self.group == 4:
            return _arm_dot(left, right, total)
        left = left.view(register_type(self.left))
        lanes = min(total.lanes, target.integer_dot_bits(self.group if target.has_vnni else 2) // 32)
        if not lanes:
            products = left.to(I32) * right.to(I32)
            terms = (products.shuffle(range(at, products.lanes, self.group)) for at in range(self.group))
            return sum(terms, total)
        parts = zip(*(_in_parts(each, total.lanes // lanes) for each in (left, right, total)))
        return joined([_x86_dot(*each, has_vnni=target.has_vnni) for each in parts])


@by_contents
def _are_small(weights: Constant) -> bool:
    return bool(-_MOST_SMALL_WEIGHT <= (array := weights.array).min() <= array.max() <= _MOST_SMALL_WEIGHT)


def _in_parts(vector: Reg, count: int) -> list[Reg]:
    lanes = vector.lanes // count
    return [vector] if count == 1 else [vector.shuffle(range(at, at + lanes)) for at in range(0, vector.lanes, lanes)]


def x86_pair_sums(unsigned: Reg, signed: Reg) -> Reg:
    """The products of bytes, added in pairs. A sum that does not fit 16 bits saturates."""
    name = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}[signed.lanes]
    return signed.fn.call(f"llvm.x86.{name}", register_type(int16).vector(signed.lanes // 2), unsigned, signed)


def x86_widened_sums(left: Reg, right: Reg | None = None) -> Reg:
    """Numbers of 16 bits, or their products, added in pairs."""
    name = {8: "sse2.pmadd.wd", 16: "avx2.pmadd.wd", 32: "avx512.pmaddw.d.512"}[left.lanes]
    factor = left.fn.const(1, left.type) if right is None else right
    return left.fn.call(f"llvm.x86.{name}", I32.vector(left.lanes // 2), left, factor)


def _arm_dot(left: Reg, right: Reg, total: Reg) -> Reg:
    return left.fn.call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, left.view(I8), right)


def _x86_dot(left: Reg, right: Reg, total: Reg, *, has_vnni: bool) -> Reg:
    if left.type.element != Type("uint", 8):
        return total + x86_widened_sums(left, right)
    if has_vnni:
        return left.fn.call(f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", total.type, total, left, right)
    return total + x86_widened_sums(x86_pair_sums(left, right))
