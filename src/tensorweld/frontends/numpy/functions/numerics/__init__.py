"""Numerical methods on sampled functions: calculus, signals and polynomials."""
