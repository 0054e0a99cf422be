"""From LLVM IR to code that is loaded into the process."""
