"""Writes LLVM IR as text, with Python operators and structured control flow.

    module = Module()
    fn = module.define("scale", VOID, [PTR, I64])
    data, count = fn.params
    with fn.loop(0, count, 8) as i:
        address = data.offset(i, F32)
        fn.store(fn.load(F32.vector(8), address) * 2.0, address)
    fn.ret()

Python numbers and scalars that meet a vector are splatted, so the same code serves any lane count.
Arithmetic carries no fast-math flags, and integers wrap.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorweld.support.memo import cached_property
from tensorweld.system.c_library import System

_UNPREDICTABLE = ", !unpredictable !{}"  # Without it, x86 gets a jump in place of a conditional move that has to wait.


@dataclass(frozen=True)
class Type:
    """An LLVM type that, unlike LLVM's own, remembers whether an integer is signed."""

    kind: Literal["float", "bfloat", "int", "uint", "bool", "ptr", "void"]
    bits: int
    lanes: int = 1

    @cached_property
    def text(self) -> str:
        if self.lanes > 1:
            return f"<{self.lanes} x {self.element.text}>"
        if self.kind == "float":
            return {16: "half", 32: "float", 64: "double"}[self.bits]
        return self.kind if self.kind in ("ptr", "void", "bfloat") else f"i{self.bits}"

    @property
    def suffix(self) -> str:
        """The type as it appears in the name of an overloaded intrinsic."""
        element = {"float": f"f{self.bits}", "ptr": "p0"}.get(self.kind, f"i{self.bits}")
        return f"v{self.lanes}{element}" if self.lanes > 1 else element

    @property
    def element(self) -> Type:
        return self.vector(1)

    @property
    def bytes(self) -> int:
        return (self.bits * self.lanes + 7) // 8

    @property
    def alignment(self) -> int:
        return self.element.bytes

    def vector(self, lanes: int) -> Type:
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)


VOID, PTR, BOOL = Type("void", 0), Type("ptr", 64), Type("bool", 1)
I8, I32, I64 = (Type("int", bits) for bits in (8, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))

SCALAR_LOOPS = "; scalar loops"  # The first line of a module that has them.

Operand: TypeAlias = "Reg | int | float"


def _literal(value: float, type: Type) -> str:
    if type.kind == "float":
        rounded = float(np.float32(value)) if type.bits == 32 else float(value)
        return "0x" + struct.pack(">d", rounded).hex()
    if type.kind == "bool":
        return "true" if value else "false"
    if type.kind == "ptr":
        return "null"
    half = 1 << (type.bits - 1)
    return str((int(value) + half) % (2 * half) - half)


def _binary(
    float_op: str, int_op: str, uint_op: str, *, swap: bool = False, compares: bool = False
) -> Callable[[Reg, Operand], Reg]:
    def method(self: Reg, other: Operand) -> Reg:
        left, right = self.fn.unify(other, self) if swap else self.fn.unify(self, other)
        opcode = {"float": float_op, "int": int_op}.get(left.type.kind, uint_op)
        assert opcode, f"this operator is not defined for {left.type}"
        result = BOOL.vector(left.type.lanes) if compares else left.type
        return self.fn.emit(result, f"{opcode} {left}, {right.text}")

    return method


class Reg:
    """An SSA value or a constant. `//` and `%` truncate, as the hardware does."""

    __slots__ = ("fn", "text", "type")

    def __init__(self, fn: Function, type: Type, text: str) -> None:
        self.fn = fn
        self.type = type
        self.text = text

    def __str__(self) -> str:
        return f"{self.type.text} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a Reg has no value at compile time")

    __add__ = __radd__ = _binary("fadd", "add", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul", "mul")
    __sub__ = _binary("fsub", "sub", "sub")
    __rsub__ = _binary("fsub", "sub", "sub", swap=True)
    __truediv__ = _binary("fdiv", "", "")
    __rtruediv__ = _binary("fdiv", "", "", swap=True)
    __floordiv__ = _binary("", "sdiv", "udiv")
    __rfloordiv__ = _binary("", "sdiv", "udiv", swap=True)
    __mod__ = _binary("", "srem", "urem")
    __and__ = __rand__ = _binary("", "and", "and")
    __or__ = __ror__ = _binary("", "or", "or")
    __xor__ = __rxor__ = _binary("", "xor", "xor")
    __lshift__ = _binary("", "shl", "shl")
    __rshift__ = _binary("", "ashr", "lshr")
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult", compares=True)
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule", compares=True)
    __gt__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt", compares=True)
    __ge__ = _binary("fcmp oge", "icmp sge", "icmp uge", compares=True)
    eq = _binary("fcmp oeq", "icmp eq", "icmp eq", compares=True)
    ne = _binary("fcmp une", "icmp ne", "icmp ne", compares=True)

    def __neg__(self) -> Reg:
        return self.fn.emit(self.type, f"fneg {self}") if self.type.kind == "float" else 0 - self

    def __invert__(self) -> Reg:
        return self ^ -1

    def __abs__(self) -> Reg:
        if self.type.kind == "float":
            return self.fn.intrinsic("fabs", self)
        return self.fn.select(self < 0, -self, self)

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def to(self, element: Type) -> Reg:
        """Converts each lane's value, as a C cast does. An out-of-range float gives poison."""
        source, target = self.type, element.vector(self.lanes)
        if source.text == target.text:
            return Reg(self.fn, target, self.text)
        if target.kind == "bool":
            return self.ne(0)
        if "ptr" in (source.kind, target.kind):
            opcode = "ptrtoint" if source.kind == "ptr" else "inttoptr"
        elif source.kind == target.kind == "float":
            opcode = "fpext" if target.bits > source.bits else "fptrunc"
        elif source.kind == "float":
            opcode = "fptosi" if target.kind == "int" else "fptoui"
        elif target.kind == "float":
            opcode = "sitofp" if source.kind == "int" else "uitofp"
        elif target.bits < source.bits:
            opcode = "trunc"
        else:
            opcode = "sext" if source.kind == "int" else "zext"
        return self.fn.emit(target, f"{opcode} {self} to {target.text}")

    def view(self, element: Type) -> Reg:
        """The same bits as lanes of another type."""
        target = element.vector(self.type.bits * self.lanes // element.bits)
        return self.fn.emit(target, f"bitcast {self} to {target.text}")

    def splat(self, lanes: int) -> Reg:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"cannot splat {self.type} to {lanes} lanes"
        vector = self.type.vector(lanes)
        if self.text[0] not in "%@":
            return Reg(self.fn, vector, f"splat ({self})")
        first = self.fn.emit(vector, f"insertelement {vector.text} poison, {self}, i32 0")
        mask = f"<{lanes} x i32> zeroinitializer"
        return self.fn.emit(vector, f"shufflevector {first}, {vector.text} poison, {mask}")

    def lane(self, position: Reg | int) -> Reg:
        if self.lanes == 1:
            return self
        return self.fn.emit(self.type.element, f"extractelement {self}, {self.fn.coerce(position, I64)}")

    def shuffle(self, positions: Sequence[int], other: Reg | None = None) -> Reg:
        """Picks lanes from this vector followed by `other`."""
        if len(positions) == 1 and other is None:
            return self.lane(positions[0])
        second = f"{self.type.text} poison" if other is None else str(other)
        mask = self.fn.vector(positions, I32)
        return self.fn.emit(self.type.vector(len(positions)), f"shufflevector {self}, {second}, {mask}")

    def any(self) -> Reg:
        return self if self.lanes == 1 else self.view(Type("uint", self.lanes)).ne(0)

    def offset(self, count: Reg | int, element: Type) -> Reg:
        """This pointer advanced by `count` elements; a vector of counts gives a vector of pointers."""
        steps = self.fn.coerce(count, I64)
        pointers = PTR.vector(max(steps.lanes, self.lanes))
        return self.fn.emit(pointers, f"getelementptr {element.text}, {self}, {steps}")


def ceil_div(dividend: Reg, divisor: Reg | int) -> Reg:
    """For a dividend that is not negative and a positive divisor."""
    return ((dividend + divisor - 1).to(U64) // dividend.fn.coerce(divisor, I64).to(U64)).to(I64)


def round_up(count: Reg, multiple: Reg | int) -> Reg:
    return ceil_div(count, multiple) * multiple


def joined(vectors: Sequence[Reg]) -> Reg:
    """One vector of all these lanes, in order. The vectors have one type."""
    if len(vectors) == 1:
        return vectors[0]
    half = (len(vectors) + 1) // 2
    front, back = joined(vectors[:half]), joined(vectors[half:])
    padded = back if back.lanes == front.lanes else back.shuffle([at % back.lanes for at in range(front.lanes)])
    return front.shuffle(range(front.lanes + back.lanes), padded)


def packed(scalars: Sequence[Reg]) -> Reg:
    """One vector of these lanes."""
    if len(scalars) == 1:
        return scalars[0]
    fn, type = scalars[0].fn, scalars[0].type.vector(len(scalars))
    vector = Reg(fn, type, "poison")
    for position, scalar in enumerate(scalars):
        vector = fn.emit(type, f"insertelement {vector}, {scalar}, i32 {position}")
    return vector


def interleaved(vectors: Sequence[Reg]) -> Reg:
    """The first lane of each vector, then the second of each, and so on."""
    lanes = vectors[0].lanes
    return joined(vectors).shuffle([each * lanes + lane for lane in range(lanes) for each in range(len(vectors))])


class Variable:
    """A mutable value. LLVM turns it into SSA form."""

    def __init__(self, initial: Reg) -> None:
        self._fn = initial.fn
        self.type = initial.type
        self._slot = self._fn.stack(self.type)
        self.set(initial)

    def get(self) -> Reg:
        return self._fn.emit(self.type, f"load {self.type.text}, {self._slot}")

    def set(self, value: Operand) -> None:
        self._fn.write(f"store {self._fn.coerce(value, self.type).splat(self.type.lanes)}, {self._slot}")


class Function:
    """A function being written. Instructions go to the end of its current block."""

    def __init__(self, module: Module, name: str, result: Type, params: Sequence[Type], header: str) -> None:
        self.module = module
        self.name = name
        self.result = result
        self.params = [Reg(self, type, f"%arg{position}") for position, type in enumerate(params)]
        self._header = header
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self._name_count = 0
        self.is_setup = False  # It runs so seldom that LLVM should spend no time on it.
        self.has_loops = False

    def __str__(self) -> str:
        attributes = " noinline optnone" * self.is_setup
        return "\n".join([f"{self._header}{attributes} {{", *self._stack_slots, *self._lines, "  unreachable", "}"])

    def write(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def emit(self, type: Type, instruction: str) -> Reg:
        name = self._fresh("%v")
        self._lines.append(f"  {name} = {instruction}")
        return Reg(self, type, name)

    def _fresh(self, prefix: str) -> str:
        self._name_count += 1
        return f"{prefix}{self._name_count}"

    # Values

    def const(self, value: float, type: Type) -> Reg:
        return Reg(self, type.element, _literal(value, type)).splat(type.lanes)

    def vector(self, values: Sequence[float], element: Type) -> Reg:
        items = ", ".join(f"{element.text} {_literal(value, element)}" for value in values)
        return Reg(self, element.vector(len(values)), f"<{items}>")

    def address(self, name: str) -> Reg:
        """A pointer to one of the module's functions or globals."""
        return Reg(self, PTR, f"@{name}")

    def coerce(self, value: Operand, type: Type) -> Reg:
        return value if isinstance(value, Reg) else self.const(value, type)

    def unify(self, *operands: Operand) -> list[Reg]:
        """Gives numbers the type of the registers among them, and everything the same lanes."""
        registers = [operand for operand in operands if isinstance(operand, Reg)]
        lanes = max(register.lanes for register in registers)
        return [self.coerce(operand, registers[0].type.element).splat(lanes) for operand in operands]

    def select(self, condition: Reg, if_true: Operand, if_false: Operand, *, is_predictable: bool = True) -> Reg:
        first, second = self.unify(if_true, if_false)
        lanes = max(condition.lanes, first.lanes)
        first, second = first.splat(lanes), second.splat(lanes)
        hint = "" if is_predictable else _UNPREDICTABLE
        return self.emit(first.type, f"select {condition}, {first}, {second}{hint}")

    def min(self, left: Operand, right: Operand) -> Reg:
        """One instruction on most targets; gives `right` if either is NaN."""
        first, second = self.unify(left, right)
        return self.select(first < second, first, second)

    def max(self, left: Operand, right: Operand) -> Reg:
        """One instruction on most targets; gives `right` if either is NaN."""
        first, second = self.unify(left, right)
        return self.select(first > second, first, second)

    def muladd(self, left: Operand, right: Operand, addend: Operand) -> Reg:
        """`left * right + addend`, rounded once if `module.has_fma` and twice otherwise."""
        first, second, third = self.unify(left, right, addend)
        return self.intrinsic("fma", first, second, third) if self.module.has_fma else first * second + third

    def intrinsic(self, name: str, *operands: Operand) -> Reg:
        """Calls an intrinsic whose operands and result share one type, such as `sqrt`."""
        arguments = self.unify(*operands)
        return self.call(f"llvm.{name}.{arguments[0].type.suffix}", arguments[0].type, *arguments)

    def call(self, callee: str | Reg, result: Type, *arguments: Reg) -> Reg:
        """Calls a pointer or a name. A name that the module does not define is left to the linker."""
        if isinstance(callee, str):
            self.module.declare(callee, result.text, [argument.type for argument in arguments])
            callee = self.address(callee)
        instruction = f"call {result.text} {callee.text}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.emit(result, instruction)
        self.write(instruction)
        return Reg(self, VOID, "")

    def with_overflow(self, operation: Literal["sadd", "smul"], left: Reg, right: Reg) -> tuple[Reg, Reg]:
        """The wrapped result, and whether it overflowed."""
        left, right = self.unify(left, right)
        flags = BOOL.vector(left.lanes)
        name, pair = f"llvm.{operation}.with.overflow.{left.type.suffix}", f"{{{left.type.text}, {flags.text}}}"
        self.module.declare(name, pair, [left.type, right.type])
        both = f"{pair} {self.emit(VOID, f'call {pair} @{name}({left}, {right})').text}"
        return self.emit(left.type, f"extractvalue {both}, 0"), self.emit(flags, f"extractvalue {both}, 1")

    # Memory

    def stack(self, type: Type, count: Reg | int = 1) -> Reg:
        if isinstance(count, Reg):
            return self.emit(PTR, f"alloca {type.text}, {count}")
        name = self._fresh("%slot")
        self._stack_slots.append(f"  {name} = alloca {type.text}, i32 {count}")
        return Reg(self, PTR, name)

    def function_variable(self, initial: float, type: Type) -> Variable:
        """A variable that is set once, on entry, and so keeps its value from one pass of a loop to the next."""
        lines, self._lines = self._lines, self._stack_slots
        variable = Variable(self.const(initial, type))
        self._lines = lines
        return variable

    def load(self, type: Type, address: Reg, mask: Reg | None = None, *, alignment: int = 0) -> Reg:
        """Gathers if `address` is a vector. Lanes outside `mask` are not read, and hold zero."""
        if mask is None and address.lanes == 1:
            return self.emit(type, f"load {type.text}, {address}, align {alignment or type.alignment}")
        name = f"llvm.masked.{'gather' if address.lanes > 1 else 'load'}.{type.suffix}.{address.type.suffix}"
        return self.call(name, type, address, self._mask(mask, type), self.const(0, type))

    def store(self, value: Reg, address: Reg, mask: Reg | None = None, *, alignment: int = 0) -> None:
        """Scatters, in lane order, if `address` is a vector. Lanes outside `mask` are not written."""
        if mask is None and address.lanes == 1:
            self.write(f"store {value}, {address}, align {alignment or value.type.alignment}")
            return
        kind = "scatter" if address.lanes > 1 else "store"
        name = f"llvm.masked.{kind}.{value.type.suffix}.{address.type.suffix}"
        self.call(name, VOID, value, address, self._mask(mask, value.type))

    def word(self, record: Reg, position: Reg | int, type: Type = I64) -> Reg:
        """Loads from an array of 64-bit words."""
        return self.load(type, record.offset(position, I64))

    def set_word(self, record: Reg, position: Reg | int, value: Operand) -> None:
        self.store(self.coerce(value, I64), record.offset(position, I64))

    def fill(self, address: Reg, byte: int, byte_count: Reg) -> None:
        self.call("llvm.memset.p0.i64", VOID, address, self.const(byte, I8), byte_count, self.const(False, BOOL))

    def copy(self, target: Reg, source: Reg, byte_count: Reg) -> None:
        self.call("llvm.memcpy.p0.p0.i64", VOID, target, source, byte_count, self.const(False, BOOL))

    def _mask(self, mask: Reg | None, type: Type) -> Reg:
        return self.const(True, BOOL.vector(type.lanes)) if mask is None else mask

    def prefetch(self, address: Reg, locality: int) -> None:
        """Hints a read. `locality` 3 asks for the first-level cache and 2 for the second."""
        self.call("llvm.prefetch.p0", VOID, address, *(self.const(flag, I32) for flag in (0, locality, 1)))

    def compute_here(self, value: Reg) -> None:
        """Keeps LLVM from putting off the value's computation, or regrouping it. It takes no instruction."""
        self.module.declare("llvm.fake.use", "void", None)
        self.write(f"call void (...) @llvm.fake.use({value})")

    def atomic_load(self, address: Reg) -> Reg:
        return self.emit(I64, f"load atomic i64, {address} seq_cst, align 8")

    def atomic_store(self, value: Operand, address: Reg) -> None:
        self.write(f"store atomic {self.coerce(value, I64)}, {address} seq_cst, align 8")

    def atomic(self, operation: Literal["add", "xchg"], address: Reg, value: Operand) -> Reg:
        """Updates a 64-bit word and returns what it held."""
        return self.emit(I64, f"atomicrmw {operation} {address}, {self.coerce(value, I64)} seq_cst")

    # Control flow

    def ret(self, value: Operand | None = None) -> None:
        self.write("ret void" if value is None else f"ret {self.coerce(value, self.result)}")
        self._start(self._fresh("after_return"))

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    @contextmanager
    def when(self, condition: Reg, *, rarely: bool = False) -> Iterator[None]:
        then, after = self._fresh("then"), self._fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rarely else ""
        self.write(f"br {condition}, label %{then}, label %{after}{weights}")
        self._start(then)
        yield
        self.write(f"br label %{after}")
        self._start(after)

    @contextmanager
    def escapable(self) -> Iterator[Callable[[], None]]:
        """Gives a function that jumps to the end of the block."""
        end = self._fresh("escape")

        def escape() -> None:
            self.write(f"br label %{end}")
            self._start(self._fresh("after_escape"))

        yield escape
        self.write(f"br label %{end}")
        self._start(end)

    def only_if(self, condition: Reg | None) -> AbstractContextManager[None]:
        """Like `when`, for a condition that may be known to hold."""
        return nullcontext() if condition is None else self.when(condition)

    def either(
        self,
        condition: Reg,
        if_true: Callable[[], object],
        if_false: Callable[[], object],
        *,
        is_predictable: bool = True,
    ) -> None:
        then, otherwise, after = self._fresh("then"), self._fresh("else"), self._fresh("after")
        self.write(f"br {condition}, label %{then}, label %{otherwise}{'' if is_predictable else _UNPREDICTABLE}")
        for label, body in ((then, if_true), (otherwise, if_false)):
            self._start(label)
            body()
            self.write(f"br label %{after}")
        self._start(after)

    def choose(self, condition: Reg, type: Type, if_true: Callable[[], Reg], if_false: Callable[[], Reg]) -> Reg:
        """Like `select` on a scalar condition, but runs only the chosen side."""
        result = Variable(self.const(0, type))
        self.either(condition, lambda: result.set(if_true()), lambda: result.set(if_false()))
        return result.get()

    @contextmanager
    def repeat(self, condition: Callable[[], Reg]) -> Iterator[None]:
        """A while loop."""
        self.has_loops = True
        head, body, after = self._fresh("head"), self._fresh("body"), self._fresh("after")
        self.write(f"br label %{head}")
        self._start(head)
        self.write(f"br {condition()}, label %{body}, label %{after}")
        self._start(body)
        yield
        self.write(f"br label %{head}")
        self._start(after)

    @contextmanager
    def loop(self, start: Reg | int, stop: Reg | int, step: Reg | int = 1) -> Iterator[Reg]:
        """Counts upwards like `range`, in 64 bits."""
        counter = Variable(self.coerce(start, I64))
        with self.repeat(lambda: counter.get() < stop):
            position = counter.get()
            yield position
            counter.set(self.emit(I64, f"add nsw {position}, {self.coerce(step, I64).text}"))


class Module:
    """A set of functions and globals. Names come from the compiler, never from users."""

    def __init__(self, *, has_fma: bool = True, has_f16_conversion: bool = False, system: System = "linux") -> None:
        self.system = system
        self.has_fma = has_fma
        self.has_f16_conversion = has_f16_conversion
        self.has_scalar_loops = False  # The generator leaves it to LLVM to optimise those.
        self.to_bfloat16: Callable[[Reg], Reg] | None = None  # From float32, where an instruction does it.
        self.functions: dict[str, Function] = {}
        self.libraries: dict[str, Any] = {}  # What provides each external name that the process does not.
        self._globals: dict[str, str] = {}
        self._declarations: dict[str, str] = {}

    def __str__(self) -> str:
        external = [line for name, line in self._declarations.items() if name not in self.functions]
        marks = [SCALAR_LOOPS] * self.has_scalar_loops
        return "\n".join([*marks, *self._globals.values(), *external, *map(str, self.functions.values())]) + "\n"

    def define(
        self, name: str, result: Type, params: Sequence[Type], *, exported: bool = False, apart: Collection[int] = ()
    ) -> Function:
        """The parameters that are `apart` point to memory that nothing else both points to and writes."""
        assert name not in self.functions, f"{name} is already defined"
        listed = ", ".join(f"{type.text}{' noalias' * (at in apart)} %arg{at}" for at, type in enumerate(params))
        linkage = "" if exported else "internal "
        header = f'define {linkage}{result.text} @{name}({listed}) nounwind "min-legal-vector-width"="512"'
        self.functions[name] = Function(self, name, result, params, header)
        return self.functions[name]

    def define_kernel(self, name: str, params: Sequence[tuple[Type, str]], threads: int) -> Function:
        """A GPU's entry point, for blocks of `threads`. Each parameter comes with its attributes."""
        listed = ", ".join(f"{type.text} {promise} %arg{position}" for position, (type, promise) in enumerate(params))
        # Unless it is told that one block at a time will do, the assembler spills registers to fit more.
        header = f'define ptx_kernel void @{name}({listed}) nounwind "nvvm.maxntid"="{threads}" "nvvm.minctasm"="1"'
        self.functions[name] = Function(self, name, VOID, [type for type, _ in params], header)
        return self.functions[name]

    def add_global(self, name: str, definition: str) -> str:
        self._globals[name] = f"@{name} = {definition}"
        return name

    def declare(self, name: str, result: str, params: Sequence[Type] | None) -> None:
        """Without `params`, it takes any."""
        if name not in self._declarations:
            listed = "..." if params is None else ", ".join(type.text for type in params)
            self._declarations[name] = f"declare {result} @{name}({listed})"

    def table(self, name: str, element: Type, values: Sequence[float]) -> str:
        """Defines a read-only array, once, and returns its name."""
        if name not in self._globals:
            items = ", ".join(f"{element.text} {_literal(value, element)}" for value in values)
            self._globals[name] = f"@{name} = private constant [{len(values)} x {element.text}] [{items}]"
        return name

    def zeroed(self, name: str, size: int) -> str:
        """Defines `size` writable bytes that start a cache line, and returns their name."""
        return self.add_global(name, f"global [{size} x i8] zeroinitializer, align 128")
