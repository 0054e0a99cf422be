"""Calls of LAPACK. It runs on one thread, and our pool shares out blocks whose sizes follow from the matrix alone."""
