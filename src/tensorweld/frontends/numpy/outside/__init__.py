"""The caller's side of a call: what the function reads of it, changes in it, and asks Python to do."""
