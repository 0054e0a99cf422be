"""From a graph to target-neutral kernels and the plan that launches them."""
