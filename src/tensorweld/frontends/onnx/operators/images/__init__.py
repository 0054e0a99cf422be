"""Operators over batches of images."""
