"""`tw.load` and `tw.jit`, on ordinary NumPy arrays and with no sizes pinned."""

from functools import cache

import tensorweld as tw
from benchmarks.programs import in_tensorweld
from benchmarks.rows import Model


@cache
def load(path, threads):
    return tw.load(path, threads=threads)


def prepare(row, inputs, threads):
    if isinstance(row, Model):
        model = load(row.path, threads)
        return lambda: model.run(inputs)[0]
    function = tw.jit(row.function(in_tensorweld), threads=threads)
    arguments = list(inputs.values())
    if row.takes_key:
        arguments.append(tw.random.key(0))
    return lambda: function(*arguments)
