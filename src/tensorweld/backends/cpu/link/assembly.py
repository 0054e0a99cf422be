"""From a plan to an image: compiles its kernels and its entry point, and packs its weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from tensorweld.backends.cpu.codegen import program as codegen
from tensorweld.backends.cpu.codegen.entry import ENTRY
from tensorweld.backends.cpu.link import routines
from tensorweld.backends.cpu.link.image import Image, Result
from tensorweld.backends.cpu.link.linker import Export, ObjectCode
from tensorweld.backends.cpu.products.weights import Weights, pack_weights
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.compiling import compile_assembly, compile_object
from tensorweld.ir.dtypes import Array
from tensorweld.plan.steps import Plan
from tensorweld.runtime.cache import records
from tensorweld.system.threads import meanwhile

Dump = Callable[[str, Callable[[], str]], None]

# A later program calls these and does not compile its equal kernels again.
_COMPILED_KERNELS: WeakValueDictionary[codegen.KernelKey, Export] = WeakValueDictionary()


def make_image(plan: Plan, target: Target, dump: Dump, *, borrows: bool, stores: bool) -> Image:
    """With `stores`, the weights go to the disk cache while LLVM works, and its entry will find them there."""
    generated = codegen.generate(plan, target, _COMPILED_KERNELS if borrows else None)
    with meanwhile(partial(_constant_arrays, generated, stores)) as constants:
        entry = _compile(generated, target, dump)
    donated = plan.signature.donated
    results = [Result(type.dtype, type.rank, donated.get(at, -1)) for at, (_, type) in enumerate(plan.results)]
    return Image(entry, constants.result(), results, plan.sites)


def _compile(generated: codegen.Generated, target: Target, dump: Dump) -> Export:
    dump("kernels.ll", lambda: generated.kernels_text)
    kernels = dict(generated.borrowed)
    if generated.own:
        called = tuple(
            (name, routines.compiled(each) if isinstance(each, routines.Routine) else each)
            for name, each in generated.called.items()
        )
        code = ObjectCode(compile_object(generated.kernels_text, target), tuple(generated.own), called)
        kernels |= {name: Export(code, name) for name in generated.own}
        _COMPILED_KERNELS.update({key: kernels[name] for name, key in generated.own.items()})
    dump("kernels.s", lambda: compile_assembly(generated.kernels_text, target))
    entry = ObjectCode(
        compile_object(generated.entry_text, target, hastily=generated.has_long_entry), (ENTRY,), tuple(kernels.items())
    )
    dump("entry.ll", lambda: generated.entry_text)
    return Export(entry, ENTRY)


def _constant_arrays(generated: codegen.Generated, stores: bool) -> list[Array]:
    packed = [each for each in generated.constants if isinstance(each, Weights)]
    pack_weights(packed, {each for each in generated.constants if not isinstance(each, Weights)})
    arrays = [
        each.constant.layouts[each.panels] if isinstance(each, Weights) else np.ascontiguousarray(each.array)
        for each in generated.constants
    ]
    if stores:
        records.store_ahead(arrays)
    return arrays
