"""Compiled functions and models: dispatch, variants, weights and the cache."""
