"""What the LLVM-based back ends share: the IR builder, scalar operations and math."""
