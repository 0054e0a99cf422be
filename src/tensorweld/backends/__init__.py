"""Back ends, each with its runtime."""
