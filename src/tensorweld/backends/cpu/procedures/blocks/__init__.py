"""Products with weights of a few bits, which stay packed."""
