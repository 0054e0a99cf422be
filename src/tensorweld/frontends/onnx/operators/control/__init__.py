"""Operators that have subgraphs, and the sequences that those pass around."""
