"""`np.fft` under the array API standard's name for its extension for Fourier transforms."""

import numpy as _np

from tensorweld.frontends.numpy.namespace import overrides_in as _overrides_in

globals().update(_functions := _overrides_in(_np.fft))
__all__ = list(_functions)
