"""tensorweld: a tensor compiler."""

from tensorweld.frontends.loading import load
from tensorweld.frontends.model import Model
from tensorweld.frontends.python.jit import jit

__all__ = ["Model", "jit", "load"]
