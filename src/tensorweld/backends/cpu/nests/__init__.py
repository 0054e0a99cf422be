"""Generates the kernels that are whole loops of the program."""
