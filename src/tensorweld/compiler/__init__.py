"""The pipeline, and the compiled programs that it makes."""
