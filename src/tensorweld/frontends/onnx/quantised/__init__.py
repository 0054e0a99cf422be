"""Tensors that are stored as codes: the small types, linear quantisation, and products of both."""
