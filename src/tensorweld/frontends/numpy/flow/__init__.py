"""Turns a choice between two ways, or a repetition, into a region of the graph, along with all that it changes."""
