"""A model as a shared library that runs without Python."""
