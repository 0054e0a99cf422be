"""What several front ends need to read another system's operators."""
