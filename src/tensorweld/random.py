"""Random numbers that depend only on a key and on each element's position."""

from tensorweld.frontends.numpy.functions.networks.randomness import bernoulli, key, normal, randint, split, uniform

__all__ = ["bernoulli", "key", "normal", "randint", "split", "uniform"]
