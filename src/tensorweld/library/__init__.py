"""Formulas over ops, which every front end shares. None of them is an op, so passes need no rules for them."""
