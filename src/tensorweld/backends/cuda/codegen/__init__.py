"""Writes a scheduled stage as LLVM IR, which serves a GPU and the simulator alike."""
