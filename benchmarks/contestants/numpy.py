"""NumPy with its own OpenBLAS, on the functions that tensorweld compiles."""

from benchmarks.programs import in_tensorweld


def prepare(row, inputs, threads):
    function, arguments = row.function(in_tensorweld), list(inputs.values())
    return lambda: function(*arguments)
