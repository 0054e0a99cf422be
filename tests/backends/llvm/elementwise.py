"""Compiles a function of registers into a function of NumPy arrays."""

import ctypes
from functools import cache

import numpy as np

from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.target import describe
from tensorweld.backends.llvm.builder import I64, PTR, VOID, Type
from tensorweld.backends.llvm.compiling import compile_object

ALL_TARGETS = ("avx512", "avx2", "baseline", "neon")
LANE_COUNTS = (1, 4, 8, 16, 32, 64)


def element_type(dtype):
    dtype = np.dtype(dtype)
    return Type({"f": "float", "u": "uint"}[dtype.kind], 8 * dtype.itemsize)


def define_loop(module, name, emit, operand_type, arity):
    """Defines `name(count, result, *operands)`, and returns the dtype of its result."""
    fn = module.define(name, VOID, [I64] + [PTR] * (arity + 1), exported=True)
    count, output, *inputs = fn.params
    with fn.loop(0, count, operand_type.lanes) as i:
        result = emit(*(fn.load(operand_type, data.offset(i, operand_type.element)) for data in inputs))
        fn.store(result, output.offset(i, result.type.element))
    fn.ret()
    return np.dtype(f"{result.type.kind}{result.type.bits}")


@cache
def _compiled(emit, operand_type, arity, target):
    module = target.new_module()
    result_dtype = define_loop(module, "loop", emit, operand_type, arity)
    return Library(compile_object(str(module), target), ["loop"]), result_dtype


def evaluate(emit, operands, target_name, lanes=None):
    """`lanes` defaults to one machine register."""
    target, element, size = describe(target_name), element_type(operands[0].dtype), operands[0].size
    lanes = lanes or target.lanes(element)
    library, result_dtype = _compiled(emit, element.vector(lanes), len(operands), target)
    padded = [np.pad(operand, (0, -size % lanes)) for operand in operands]
    result = np.empty(padded[0].size, result_dtype)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(operands) + 1))
    signature(library["loop"])(result.size, *(array.ctypes.data for array in (result, *padded)))
    return result[:size]


def undefined_symbols(module, target):
    """Read from the symbol table of the module's 64-bit ELF object."""
    code = compile_object(str(module), target)
    assert code[:5] == b"\x7fELF\x02"
    section = np.dtype("u4,u4,u8,u8,u8,u8,u4,u4,u8,u8")
    start, count = int.from_bytes(code[40:48], "little"), int.from_bytes(code[60:62], "little")
    sections = np.frombuffer(code, section, count, start).tolist()
    ((offset, size, strings),) = [row[4:7] for row in sections if row[1] == 2]  # 2 is SHT_SYMTAB.
    names = code[sections[strings][4] :]
    symbols = np.frombuffer(code[offset : offset + size], "u4,u1,u1,u2,u8,u8").tolist()
    return [names[name : names.index(0, name)].decode() for name, _, _, home, *_ in symbols[1:] if home == 0]


def assert_same_floats(actual, expected, *operands):
    """Bit for bit, except that all NaNs count as equal."""
    bits = f"u{actual.itemsize}"
    differs = (actual.view(bits) != expected.view(bits)) & ~(np.isnan(actual) & np.isnan(expected))
    assert not differs.any(), [array[differs][:5] for array in (*operands, actual, expected)]
