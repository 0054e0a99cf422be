"""The kernel rows at a GPU's sizes. Run it as `python -m benchmarks.gpu`."""
