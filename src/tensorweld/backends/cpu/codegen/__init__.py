"""From a plan and its kernels to LLVM IR."""
