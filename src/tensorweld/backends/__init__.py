"""Back ends, each with its runtime."""

MOST_THREADS = 256
