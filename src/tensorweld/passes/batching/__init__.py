"""Applies a region that was built for one example to many, for `tw.vmap`."""
