"""Factorisations and solvers, over the last two axes. Small matrices get generated kernels, and the rest LAPACK."""
