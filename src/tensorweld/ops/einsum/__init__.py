"""Einsum: its equations, the order of its steps, and each step."""
