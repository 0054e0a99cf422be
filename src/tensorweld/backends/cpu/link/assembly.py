"""From a plan to an image: compiles its kernels and its entry point, and packs its weights."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cache, partial

from tensorweld.backends.cpu.codegen.entry import ENTRY
from tensorweld.backends.cpu.codegen.program import Program
from tensorweld.backends.cpu.codegen.schedule import Schedule, schedule
from tensorweld.backends.cpu.link import kernels, routines
from tensorweld.backends.cpu.link.image import Code, Result
from tensorweld.backends.cpu.link.linker import Export, ObjectCode
from tensorweld.backends.cpu.products.factors import Factors
from tensorweld.backends.cpu.products.tiles import Tile
from tensorweld.backends.cpu.runtime.loaded import runtime
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.compiling import compile_assembly, compile_object, set_up
from tensorweld.backends.protocol import Dump, Image, Weights
from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.graph.op import Kind
from tensorweld.plan.steps import Plan
from tensorweld.system.threads import meanwhile


def compiling_common_code(graph: Graph, target: Target) -> AbstractContextManager[object]:
    """Another core compiles the code that most large programs call."""
    tile = Tile(target, Factors.plain(float32))
    multiplies = any(node.op.kind is Kind.CONTRACTION and node.result.dtype == float32 for node in graph.nodes)
    set_up(target)
    return meanwhile(lambda: (multiplies and routines.compiled(tile.routine), runtime()))


def make_image(plan: Plan, target: Target, weights: Weights, dump: Dump) -> tuple[Image, list[Constant]]:
    """Also gives the constants that the image's weights are. They are packed while LLVM works."""
    program = Program(plan, target)
    with meanwhile(partial(weights.arrays, program.constants)) as arrays:
        entry = _compile(program, target, dump)
    donated = plan.signature.donated
    results = [Result(type.dtype, type.rank, donated.get(at, -1)) for at, (_, type) in enumerate(plan.results)]
    return Image(Code(entry, results), arrays.result(), plan.sites), program.constants


def _compile(program: Program, target: Target, dump: Dump) -> Export:
    kernels_text = cache(lambda: str(kernels.as_one_module(program.kernels, target)))
    dump("kernels.ll", kernels_text)
    called = kernels.compiled(program.kernels, target)
    dump("kernels.s", lambda: compile_assembly(kernels_text(), target))
    text = str(program.entry_module())
    entry = ObjectCode(compile_object(text, target, hastily=program.has_long_entry), (ENTRY,), tuple(called.items()))
    dump("entry.ll", lambda: text)
    return Export(entry, ENTRY)


def listings(plan: Plan, target: Target) -> list[dict[str, str]]:
    @cache
    def listing(chosen: Schedule) -> dict[str, str]:
        text = str(kernels.as_one_module({"kernel": chosen}, target))
        return {"Kernel IR": str(chosen.kernel), "LLVM IR": text, "Assembly": compile_assembly(text, target)}

    return [listing(schedule(launch, target, plan)[0]) for launch in plan.launches]
