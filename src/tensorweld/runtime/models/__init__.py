"""A loaded model, whatever its file format."""
