"""A compiled program as plain data: machine code and packed weights, which is what the disk cache holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tensorweld.backends.cpu import codegen, routines
from tensorweld.backends.cpu.entry import ENTRY
from tensorweld.backends.cpu.linker import Export, ObjectCode
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.cpu.weights import Weights, pack_weights
from tensorweld.backends.llvm.compiling import compile_assembly, compile_object
from tensorweld.ir.dtypes import Array, DType
from tensorweld.kernels.plan import Plan, Site

# A later program calls these and does not compile its equal kernels again.
_COMPILED_KERNELS: WeakValueDictionary[codegen.KernelKey, Export] = WeakValueDictionary()


class Result(NamedTuple):
    dtype: DType
    rank: int
    donated: int  # The argument that is this result, or -1.


@dataclass(frozen=True)
class Image:
    entry: Export
    constants: list[Array]
    results: list[Result]
    sites: list[Site]


def make_image(plan: Plan, target: Target, dump: Callable[[str, Callable[[], str]], None], *, borrows: bool) -> Image:
    generated = codegen.generate(plan, target, _COMPILED_KERNELS if borrows else None)
    dump("kernels.ll", lambda: generated.kernels_text)
    kernels = dict(generated.borrowed)
    if generated.own:
        called = tuple((each.name, routines.compiled(each)) for each in generated.routines)
        code = ObjectCode(compile_object(generated.kernels_text, target), tuple(generated.own), called)
        kernels |= {name: Export(code, name) for name in generated.own}
        _COMPILED_KERNELS.update({key: kernels[name] for name, key in generated.own.items()})
    dump("kernels.s", lambda: compile_assembly(generated.kernels_text, target))
    entry = ObjectCode(compile_object(generated.entry_text, target), (ENTRY,), tuple(kernels.items()))
    dump("entry.ll", lambda: generated.entry_text)

    packed = [each for each in generated.constants if isinstance(each, Weights)]
    pack_weights(packed, {each for each in generated.constants if not isinstance(each, Weights)})
    constants = [
        each.constant.layouts[each.panels] if isinstance(each, Weights) else np.ascontiguousarray(each.array)
        for each in generated.constants
    ]
    donated = plan.signature.donated
    results = [Result(type.dtype, type.rank, donated.get(at, -1)) for at, (_, type) in enumerate(plan.results)]
    return Image(Export(entry, ENTRY), constants, results, plan.sites)
