"""The kernel IR: loops over scalar expressions."""
