"""Reads a saved program back into graph IR."""
