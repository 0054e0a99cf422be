"""What `tw.nn`, `tw.random` and the optimizers are made of. NumPy has no counterpart of these."""
