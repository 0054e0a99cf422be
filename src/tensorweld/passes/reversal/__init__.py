"""The backward pass of a graph, loops included. `passes/autodiff.py` is its interface."""
