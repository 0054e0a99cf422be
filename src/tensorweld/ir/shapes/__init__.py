"""Sizes: their algebra, conditions on them, and the types of tensors."""
