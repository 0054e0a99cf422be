"""Formulas for tensors of shape (batch, channels, *spatial)."""
