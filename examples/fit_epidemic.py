"""Fits the parameters of an epidemic to daily case counts, by differentiating a simulation that is plain Python."""

import numpy as np

import tensorweld as tw

DAYS, REGIONS = 120, 5
TRUTH = {"infection": 0.42, "recovery": 0.14, "travel": 0.03, "caution": 0.45}
GUESS = {"infection": 0.30, "recovery": 0.10, "travel": 0.10, "caution": 0.20}


def simulate(rates, first_cases):
    """The new cases of each day, as shares of each region on a ring. Everyone is careful on weekends."""
    infected = first_cases.copy()
    susceptible = 1 - infected
    regions = len(infected)
    cases = np.zeros((DAYS, regions))
    for day in range(DAYS):
        contact = rates["infection"]
        if day % 7 >= 5:
            contact *= 1 - rates["caution"]
        for here in range(regions):
            visitors = infected[here - 1] + infected[(here + 1) % regions] - 2 * infected[here]
            left = 1.0
            while left > 0:  # The steps are shorter where many are ill, so their number depends on the data.
                step = min(left, 0.5 / (1 + 10 * infected[here]))
                new = step * contact * susceptible[here] * (infected[here] + rates["travel"] * visitors)
                susceptible[here] -= new
                infected[here] += new - step * rates["recovery"] * infected[here]
                cases[day, here] += new
                left -= step
    return cases


def misfit(logarithms, first_cases, observed):
    """The rates are fitted as logarithms, which keeps them positive."""
    rates = {name: np.exp(each) for name, each in logarithms.items()}
    return np.mean((np.log(simulate(rates, first_cases) + 1e-6) - np.log(observed + 1e-6)) ** 2)


optimizer = tw.optim.adam(0.03)


@tw.jit
def improve(logarithms, state, first_cases, observed):
    loss, gradients = tw.value_and_grad(misfit)(logarithms, first_cases, observed)
    return *optimizer.update(logarithms, gradients, state), loss


def main():
    first_cases = np.zeros(REGIONS)
    first_cases[0] = 1e-4
    noise = np.random.default_rng(0).lognormal(sigma=0.05, size=(DAYS, REGIONS))
    observed = simulate(TRUTH, first_cases) * noise  # Without `jit`, this is ordinary Python.

    logarithms = {name: np.array(np.log(each)) for name, each in GUESS.items()}
    state = optimizer.init(logarithms)
    for step in range(501):
        logarithms, state, loss = improve(logarithms, state, first_cases, observed)
        if step % 100 == 0:
            print(f"step {step:3}: misfit {loss:.4f}")
    for name, truth in TRUTH.items():
        print(f"{name:9}  guessed {GUESS[name]:.3f}  fitted {np.exp(logarithms[name]):.3f}  true {truth:.3f}")
    print(f"compile_count = {improve.compile_count}")


if __name__ == "__main__":
    main()
