"""From LLVM IR to PTX, which the driver compiles for the GPU at hand."""

from __future__ import annotations

from tensorweld.backends.llvm.compiling import Machine, compile_assembly

# Each is the oldest of a family. PTX for it runs on every later GPU.
_ARCHITECTURES = (90, 80, 75)


def compile_ptx(text: str, capability: int) -> str:
    """`capability` is 90 for compute capability 9.0."""
    architecture = next(each for each in _ARCHITECTURES if each <= capability)
    return compile_assembly(text, Machine("nvptx64-nvidia-cuda", f"sm_{architecture}", "+ptx80"))
