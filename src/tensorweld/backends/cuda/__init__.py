"""The CUDA back end. `stages/` cuts a kernel into launches, `codegen/` writes each, and `runtime/` runs them."""
