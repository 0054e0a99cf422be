"""Imports the modules that only override NumPy's functions, and give `tensorweld` no names."""

# ruff: noqa: F401
from tensorweld.frontends.numpy.functions.algebra import fft, linalg, scipys
from tensorweld.frontends.numpy.functions.arrays import editing, grids, index_arrays, memory, putting
from tensorweld.frontends.numpy.functions.elementwise import choosing, methods, operators, representation, special
from tensorweld.frontends.numpy.functions.numerics import calculus, polynomials, signals
from tensorweld.frontends.numpy.functions.statistics import correlation, histograms, sets
