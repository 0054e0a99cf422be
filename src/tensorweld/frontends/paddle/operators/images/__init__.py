"""Ops over batches of images."""
