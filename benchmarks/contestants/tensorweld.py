"""`tw.load` and `tw.jit`, on ordinary NumPy arrays and with no sizes pinned, and `torch.compile` in strict mode.

Imports are where they are needed, since a new process's start is timed with this module.
"""

import time
from functools import cache, partial

import tensorweld as tw
from benchmarks.rows import Decoding, Gradients, Model, Module, Steps


@cache
def load(path, threads):
    return tw.load(path, threads=threads)


def forget_freed_memory():
    from tensorweld.backends.cpu.runtime.loaded import runtime

    runtime().trim()


_compile_times = []


def _timed(function):
    def call(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        _compile_times.append(time.perf_counter() - start)
        return result

    return call


def own_seconds():
    return sum(_compile_times)


@cache
def _torch_compile():
    import torch

    from tensorweld.compiler import pipeline
    from tensorweld.frontends.torch import backend

    backend.assemble, pipeline.build = _timed(backend.assemble), _timed(pipeline.build)
    return partial(torch.compile, backend="tensorweld", options={"strict": True})


def prepare(row, inputs, threads):
    if isinstance(row, Module):
        return row.bound(lambda function: _torch_compile()(function), inputs, threads)
    if isinstance(row, Model):
        model = load(row.path, threads)
        return lambda: model.run(inputs)[0]
    if isinstance(row, Decoding):
        from examples import chat

        model = chat.load(threads)
        return lambda: list(model.generate(row.prompt, row.new_tokens))
    from benchmarks.programs import in_tensorweld

    program = row.function(in_tensorweld)
    if isinstance(row, Steps):
        batches = [tuple(batch) for batch in inputs.pop("batches")]
        return row.stepper(program(inputs), batches)
    if isinstance(row, Gradients):
        cotangent = inputs.pop("cotangent")
        program, arguments = tw.grad(program), [inputs, cotangent]
    else:
        arguments = list(inputs.values())
    function = tw.jit(program, threads=threads)
    if row.takes_key:
        arguments.append(tw.random.key(0))
    return lambda: function(*arguments)
