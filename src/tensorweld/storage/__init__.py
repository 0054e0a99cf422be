"""Files that tensorweld writes: their layout, how they are replaced, and the cache of them."""
