"""`jax.jit` on XLA's CPU back end, which starts one thread for each CPU that the process may use."""

import jax

from benchmarks.programs import in_jax
from benchmarks.rows import Gradients

jax.config.update("jax_platforms", "cpu")
# Every call is awaited at once, so handing it to another thread would only add a wake-up.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def prepare_gradients(row, inputs):
    function, key = jax.jit(jax.grad(row.function(in_jax))), jax.random.key(0)
    leaves = {name: jax.numpy.array(array) for name, array in inputs.items()}
    cotangent = leaves.pop("cotangent")
    return lambda: jax.block_until_ready(function(leaves, cotangent, key))


def prepare(row, inputs, threads):
    if isinstance(row, Gradients):
        return prepare_gradients(row, inputs)
    if any(array.dtype == "float64" for array in inputs.values()):  # No suite mixes precisions.
        jax.config.update("jax_enable_x64", True)
    function = jax.jit(row.function(in_jax))
    arguments = [jax.numpy.array(array) for array in inputs.values()]
    if row.takes_key:
        arguments.append(jax.random.key(0))
    return lambda: function(*arguments).block_until_ready()
