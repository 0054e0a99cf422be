"""`np.linalg` under the array API standard's name for its extension for linear algebra."""

import numpy as _np

from tensorweld.frontends.numpy.functions.algebra import linalg as _own
from tensorweld.frontends.numpy.namespace import overrides_in as _overrides_in

globals().update(_functions := _overrides_in(_np.linalg) | {"eig": _own.complex_eig, "eigvals": _own.complex_eigvals})
__all__ = list(_functions)
