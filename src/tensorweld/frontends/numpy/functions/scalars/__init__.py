"""Python's own numbers: their arithmetic, their conversions and the `math` module."""
