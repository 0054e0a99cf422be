"""The page that `explain --html` writes."""
