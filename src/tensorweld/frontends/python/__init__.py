"""The Python front end: tracing of NumPy code."""
