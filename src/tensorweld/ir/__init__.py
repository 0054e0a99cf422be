"""The languages of the compiler: sizes, types, graphs, and the loops that kernels are made of."""
