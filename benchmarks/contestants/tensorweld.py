"""`tw.load` and `tw.jit`, on ordinary NumPy arrays and with no sizes pinned."""

import ctypes
from functools import cache

import tensorweld as tw
from benchmarks.programs import in_tensorweld
from benchmarks.rows import Gradients, Model, Steps
from tensorweld.backends.cpu.runtime import allocator, runtime


@cache
def load(path, threads):
    return tw.load(path, threads=threads)


def forget_freed_memory():
    ctypes.CFUNCTYPE(None)(runtime().library[allocator.RESET])()


def prepare(row, inputs, threads):
    if isinstance(row, Model):
        model = load(row.path, threads)
        return lambda: model.run(inputs)[0]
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
