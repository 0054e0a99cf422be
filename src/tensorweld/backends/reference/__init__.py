"""The reference device: a NumPy interpreter of the graph IR, as it comes from a front end."""
