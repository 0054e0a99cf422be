"""tensorweld: a tensor compiler."""

from tensorweld.frontends.python.jit import jit

__all__ = ["jit"]
