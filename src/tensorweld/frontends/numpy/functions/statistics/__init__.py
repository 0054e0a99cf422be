"""Functions that sum up, order or count the elements of arrays."""
