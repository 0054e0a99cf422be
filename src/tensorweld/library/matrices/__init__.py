"""Linear algebra on batches of matrices, which lie along the last two axes."""
