"""The graph IR, and the tools that build and rewrite it."""
