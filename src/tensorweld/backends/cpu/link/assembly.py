"""From a plan to an image: compiles its kernels and its entry point, and packs its weights."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cache, partial
from weakref import WeakValueDictionary

from tensorweld.backends.cpu.codegen import program as codegen
from tensorweld.backends.cpu.codegen.entry import ENTRY
from tensorweld.backends.cpu.codegen.kernel import generate_kernel
from tensorweld.backends.cpu.codegen.schedule import Schedule, schedule
from tensorweld.backends.cpu.link import routines
from tensorweld.backends.cpu.link.image import Code, Result
from tensorweld.backends.cpu.link.linker import Export, ObjectCode
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.tiles import Tile
from tensorweld.backends.cpu.runtime.loaded import runtime
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.compiling import compile_assembly, compile_object
from tensorweld.backends.protocol import Dump, Image, Weights
from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.graph.op import Kind
from tensorweld.plan.steps import Plan
from tensorweld.system.threads import meanwhile

# A later program calls these and does not compile its equal kernels again.
_COMPILED_KERNELS: WeakValueDictionary[codegen.KernelKey, Export] = WeakValueDictionary()


def compiling_common_code(graph: Graph, target: Target) -> AbstractContextManager[object]:
    """Another core compiles the code that most large programs call."""
    tile = Tile(target, Factors.plain(float32))
    multiplies = any(node.op.kind is Kind.CONTRACTION and node.result.dtype == float32 for node in graph.nodes)
    return meanwhile(lambda: (multiplies and routines.compiled(tile.routine), runtime()))


def make_image(plan: Plan, target: Target, weights: Weights, dump: Dump) -> tuple[Image, list[Constant]]:
    """Also gives the constants that the image's weights are. They are packed while LLVM works."""
    generated = codegen.generate(plan, target, None if dump.is_on else _COMPILED_KERNELS)
    with meanwhile(partial(weights.arrays, generated.constants)) as arrays:
        entry = _compile(generated, target, dump)
    donated = plan.signature.donated
    results = [Result(type.dtype, type.rank, donated.get(at, -1)) for at, (_, type) in enumerate(plan.results)]
    return Image(Code(entry, results), arrays.result(), plan.sites), generated.constants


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


def listings(plan: Plan, target: Target) -> list[dict[str, str]]:
    @cache
    def listing(chosen: Schedule) -> dict[str, str]:
        generate_kernel(module := target.new_module(), "kernel", chosen, target)
        text = str(module)
        return {"Kernel IR": str(chosen.kernel), "LLVM IR": text, "Assembly": compile_assembly(text, target)}

    return [listing(schedule(launch, target, plan.hints)[0]) for launch in plan.launches]
