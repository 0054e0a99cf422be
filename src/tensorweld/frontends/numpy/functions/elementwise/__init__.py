"""Functions of each element alone: ufuncs, their methods and the operators that stand for them."""
