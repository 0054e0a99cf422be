"""One generator serves every instruction set, and its objects need nothing but a few known symbols."""

import re
import struct
import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from backends.llvm.elementwise import undefined_symbols

import tensorweld as tw
from tensorweld.backends.cpu import target
from tensorweld.backends.cpu.codegen.program import Program
from tensorweld.backends.cpu.link.kernels import as_one_module
from tensorweld.backends.cpu.products import tiles
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.runtime.core import build_core
from tensorweld.backends.llvm.compiling import compile_assembly, compile_object
from tensorweld.system.c_library import SPELLINGS, CFunction

NAMES = ["avx512", "avx2", "baseline", "neon"]
ALLOWED = {"memset", "memcpy", "memmove", *["__chkstk"] * (sys.platform == "win32")}


def varied(x, ids, key):
    narrow = x.astype(ml_dtypes.bfloat16) * 3, np.exp(x.astype(np.float16)), x.astype(np.float64).astype(np.float16)
    math = np.sin(x) ** x % 3, np.rint(x) // 2, np.log(x.astype(np.float64)) @ x.T, abs(x * 1j + 1), ids**ids // ids
    return *narrow, *math, tw.nn.attention(x, x, x), np.sort(x[ids]), tw.nn.dropout(x, 0.5, key), x.astype(np.uint64)


@pytest.fixture(scope="module")
def plan():
    compiled = tw.jit(varied)
    compiled.explain(np.ones((5, 9), np.float32), np.arange(3), tw.random.key(0))
    return compiled._dispatcher.latest.executable.plan


@pytest.mark.parametrize("name", NAMES)
def test_programs_need_no_python_and_no_math_or_compiler_library(plan, name):
    description = target.describe(name)
    program = Program(plan, description)
    assert set(undefined_symbols(program.entry_module(), description)) <= {*ALLOWED, *program.kernels}
    routines = {}
    for symbol, chosen in program.kernels.items():
        module = as_one_module({symbol: chosen}, description)
        assert set(undefined_symbols(module, description)) <= {*ALLOWED, *module.libraries}
        routines |= module.libraries
    for routine in routines.values():
        assert set(undefined_symbols(routine.build(), description)) <= ALLOWED


@pytest.mark.parametrize(
    ("name", "instruction"), [("avx512", "%zmm"), ("avx2", "vfmadd231ps"), ("baseline", "mulps"), ("neon", "fmla")]
)
def test_tiles_and_runtime_assemble(plan, name, instruction):
    description = target.describe(name)
    called = as_one_module(Program(plan, description).kernels, description).libraries
    (tiles,) = (each for each in called.values() if "multiply_f32" in each.name)
    assert instruction in compile_assembly(str(tiles.build()), description)
    assert SPELLINGS[description.system][CFunction.WAIT].symbol in compile_assembly(
        str(build_core(description)), description
    )


def test_objects_for_macos_need_only_its_c_library(plan):
    description = replace(target.generic("neon", "arm64-apple-macosx11.0.0"), cpu="apple-m1", has_arm_dot=True)
    program = Program(plan, description)
    kernels = as_one_module(program.kernels, description)
    known = {
        *ALLOWED,
        "bzero",
        *program.kernels,
        *kernels.libraries,
        *(it.symbol for it in SPELLINGS["macos"].values()),
    }
    routines = (each.build() for each in kernels.libraries.values())
    for module in (build_core(description), program.entry_module(), kernels, *routines):
        assert undefined_in_mach_o(compile_object(str(module), description)) <= {f"_{each}" for each in known}


def undefined_in_mach_o(code):
    magic, _, _, _, commands = struct.unpack_from("<5I", code)
    assert magic == 0xFEEDFACF
    at = 32
    for _ in range(commands):
        kind, size, symbols, count, names = struct.unpack_from("<5I", code, at)
        if kind == 2:  # LC_SYMTAB
            entries = struct.iter_unpack("<IBBHQ", code[symbols : symbols + 16 * count])
            return {code[names + name :].partition(b"\0")[0].decode() for name, type, *_ in entries if type == 1}
        at += size
    raise AssertionError("the object has no symbols")


@pytest.mark.parametrize(
    ("dtypes", "instruction"), [("float32 float32 float32", r"fmla.*\.s\[3\]"), ("int32 uint8 int8", "sdot")]
)
def test_arms_tiles_use_its_own_products_without_spills(dtypes, instruction):
    description = replace(target.describe("neon"), cpu="neoverse-n1", features="", has_arm_dot=True)
    tile, module = tiles.Tile(description, Factors(*map(np.dtype, dtypes.split()))), description.new_module()
    tiles._tile_function(module, tile, tile.rows, tile.vectors)
    assembly = compile_assembly(str(module).replace("define internal", "define"), description)
    assert re.search(instruction, assembly) and not re.findall(r"st[rp]\s+q\d+.*\[sp", assembly)


def test_an_instruction_set_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("TENSORWELD_CPU", "sparc")
    with pytest.raises(tw.ArgumentError, match="TENSORWELD_CPU is 'sparc', but this machine runs only"):
        tw.jit(np.negative)(np.ones(3))


@pytest.mark.parametrize("right", ["float32", "float16", "bfloat16", "int8"])
@pytest.mark.parametrize(
    ("name", "cpu"),
    [("avx512", "icelake-server"), ("avx512", "znver4"), ("avx2", "skylake"), ("avx2", "znver3"), ("neon", "generic")],
)
def test_no_tile_spills_its_vectors(name, cpu, right):
    """A tile that does runs at half the speed, and LLVM decides it anew for each processor."""
    has_vnni, triple = name == "avx512", f"{'aarch64' if name == 'neon' else 'x86_64'}-unknown-linux-gnu"
    description = replace(target.generic(name, triple), cpu=cpu, features="+avx512vnni" * has_vnni, has_vnni=has_vnni)
    dtypes = ("int32", "uint8", right) if right == "int8" and has_vnni else ("float32", "float32", right)
    tile, module = tiles.Tile(description, Factors(*map(np.dtype, dtypes))), description.new_module()
    tiles._tile_function(module, tile, tile.rows, tile.vectors)
    assembly = compile_assembly(str(module).replace("define internal", "define"), description)
    assert f"tile{tile.rows}x{tile.vectors}:" in assembly
    assert not re.findall(r"mm\d+, -?\d*\(%rsp\)|st[rp]\s+q\d+.*\[sp", assembly)
