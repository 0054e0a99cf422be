"""The losses of `looped_losses.py`, with `jax.lax.scan`."""

import jax
import jax.numpy as jnp


def garch(params, returns):
    floor, reaction, persistence = params[0] / 10, params[1] / 5, params[2]

    def step(state, each):
        variance, total = state
        total += jnp.log(variance) + each * each / variance
        return (floor + reaction * each * each + persistence * variance, total), None

    return jax.lax.scan(step, (returns.var(), 0.0), returns)[0][1] / len(returns)


def soft_warping(x, y):
    """It carries one row, since JAX would store the whole table for each element."""

    def fill_row(before, x_i):
        def fill(left, inputs):
            corner, above, y_j = inputs
            least = jnp.minimum(jnp.minimum(corner, above), left)
            weight = jnp.exp(least - corner) + jnp.exp(least - above) + jnp.exp(least - left)
            value = (x_i - y_j) ** 2 + least - jnp.log(weight)
            return value, value

        row = jax.lax.scan(fill, 1e9, (before[:-1], before[1:], y))[1]
        return jnp.concatenate([jnp.full(1, 1e9), row]), None

    return jax.lax.scan(fill_row, jnp.full(len(y) + 1, 1e9).at[0].set(0), x)[0][-1]


def burgers(start, target, *, steps):
    def step(u, _):
        return u.at[1:-1].add(0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.1 * u[1:-1] * (u[2:] - u[:-2])), None

    return jnp.sum((jax.lax.scan(step, start, length=steps)[0] - target) ** 2)
