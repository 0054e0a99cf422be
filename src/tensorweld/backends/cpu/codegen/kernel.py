"""Generates one kernel: `void kernel(context, words)`, where the words are its buffers and then its sizes."""

from __future__ import annotations

from typing import Any

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.schedule import Schedule
from tensorweld.backends.cpu.codegen.scope import CONTEXT, Scope
from tensorweld.backends.cpu.codegen.statements import Generator
from tensorweld.backends.cpu.codegen.streaming import generate_streaming
from tensorweld.backends.cpu.codegen.transposing import crosswise_loads, generate_transposing
from tensorweld.backends.cpu.convolution.planes import generate_convolution
from tensorweld.backends.cpu.convolution.windows import Windows
from tensorweld.backends.cpu.nests.statements import generate_nest
from tensorweld.backends.cpu.products.attention import generate_attention
from tensorweld.backends.cpu.products.matmul import generate_contraction
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import I64, PTR, VOID, Module, Reg
from tensorweld.ir.kernel.loops import Attention, Contraction, Convolution, Loop
from tensorweld.ir.kernel.scalar import Buffer


def generate_kernel(module: Module, name: str, schedule: Schedule, target: Target) -> None:
    kernel = schedule.kernel
    fn = module.define(name, VOID, [PTR, PTR], exported=True)
    (context, words), function_count = fn.params, len(module.functions)
    values: dict[Any, Reg] = {CONTEXT: context}
    for position, item in enumerate((*kernel.buffers, *kernel.sizes)):
        values[item] = fn.word(words, position, PTR if isinstance(item, Buffer) else I64)
    scope, scratch = Scope(fn, target, values), dict(kernel.scratch)
    if schedule.is_nest:
        generate_nest(scope, kernel.body)
        return fn.ret()
    if scratch and len(kernel.body) > 1:  # There is no loop over rows for it to be private to.
        byte_counts = [scope.first_index(size * buffer.dtype.itemsize) for buffer, size in scratch.items()]
        tasks.reserve(scope, byte_counts, scope.first_index(1))
        values.update(zip(scratch, tasks.workspace(scope, byte_counts, 0)))
    generator = Generator(True, schedule.forks_inside, scratch if len(kernel.body) == 1 else {}, schedule.forks_twice)
    for statement in kernel.body:
        if isinstance(statement, Contraction):
            assert schedule.factors is not None
            generate_contraction(scope, statement, schedule.factors, schedule.weights, flushes=schedule.flushes)
        elif isinstance(statement, Convolution):
            generate_convolution(scope, statement, flushes=schedule.flushes)
        elif isinstance(statement, Attention):
            generate_attention(scope, statement)
        elif isinstance(statement, Loop) and schedule.streamed_column is not None:
            generate_streaming(scope, statement, schedule.streamed_column)
        elif isinstance(statement, Loop) and not scratch and (crosswise := crosswise_loads(statement)):
            generate_transposing(scope, statement, *crosswise)
        elif not scratch and not schedule.forks_inside and (windows := Windows.of(statement, target)):
            windows.generate(scope)
        else:
            generator.run(scope, (statement,))
    fn.ret()
    fn.is_setup = not fn.has_loops and len(module.functions) > function_count  # All that it does is start tasks.
