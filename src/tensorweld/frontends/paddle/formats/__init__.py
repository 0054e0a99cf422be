"""The readers of Paddle's files."""
