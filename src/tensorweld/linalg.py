"""`np.linalg` under the array API standard's name for its extension for linear algebra."""

import numpy as _np

from tensorweld.frontends.numpy.namespace import overrides_in as _overrides_in

globals().update(_functions := _overrides_in(_np.linalg))
__all__ = list(_functions)
