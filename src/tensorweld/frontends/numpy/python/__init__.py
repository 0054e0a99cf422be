"""Runs the syntax tree of the user's function on stand-ins. `docs/internals/python.md` gives a tour.

Statements, expressions, objects and calls all lead to each other, so these modules import each other by name.
"""
