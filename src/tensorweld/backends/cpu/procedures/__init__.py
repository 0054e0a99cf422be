"""Whole algorithms that kernels call: each is compiled once for a dtype, and serves all sizes."""
