"""`jax.jit` on XLA's CPU back end, which starts one thread for each CPU that the process may use."""

import jax

from benchmarks.programs import in_jax

jax.config.update("jax_platforms", "cpu")
# Every call is awaited at once, so handing it to another thread would only add a wake-up.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def prepare(row, inputs, threads):
    function = jax.jit(row.function(in_jax))
    arguments = [jax.numpy.array(array) for array in inputs.values()]
    if row.takes_key:
        arguments.append(jax.random.key(0))
    return lambda: function(*arguments).block_until_ready()
