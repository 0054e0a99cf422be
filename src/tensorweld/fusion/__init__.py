"""From a graph of primitives to kernels. `grouping.py` decides what each computes, and `building.py` writes it."""
