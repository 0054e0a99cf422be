"""`np.linalg` and `np.fft`, and their counterparts in SciPy."""
