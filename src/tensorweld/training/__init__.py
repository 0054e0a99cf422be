"""What surrounds a gradient: optimizers, saved parameters, and exchanges between processes."""
