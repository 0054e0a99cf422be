"""The Python front end: tracing of NumPy code."""

import tensorweld.frontends.numpy.namespace  # noqa: F401  (A stand-in's operators and methods are defined there.)
