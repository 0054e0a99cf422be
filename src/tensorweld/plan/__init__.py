"""What happens around the kernels in one run: the steps, their order, and their memory."""
