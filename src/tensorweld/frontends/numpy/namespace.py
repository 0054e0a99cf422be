"""The array API standard's namespace, with tensorweld's additions. `tensorweld` itself exports all of it."""

from math import e, inf, nan, pi
from types import ModuleType
from typing import Any

from ml_dtypes import bfloat16
from numpy import (
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    newaxis,
    uint8,
    uint16,
    uint32,
    uint64,
)

from tensorweld.frontends.numpy.functions import overrides, products  # noqa: F401
from tensorweld.frontends.numpy.functions.arrays import creation, indexing, joining, padding, shaping
from tensorweld.frontends.numpy.functions.arrays.creation import *  # noqa: F403
from tensorweld.frontends.numpy.functions.arrays.indexing import *  # noqa: F403
from tensorweld.frontends.numpy.functions.arrays.joining import *  # noqa: F403
from tensorweld.frontends.numpy.functions.arrays.padding import *  # noqa: F403
from tensorweld.frontends.numpy.functions.arrays.shaping import *  # noqa: F403
from tensorweld.frontends.numpy.functions.elementwise import ufuncs
from tensorweld.frontends.numpy.functions.elementwise.ufuncs import *  # noqa: F403
from tensorweld.frontends.numpy.functions.networks import sparse
from tensorweld.frontends.numpy.functions.networks.sparse import *  # noqa: F403
from tensorweld.frontends.numpy.functions.products import *  # noqa: F403
from tensorweld.frontends.numpy.functions.statistics import quantiles, reductions, sorting
from tensorweld.frontends.numpy.functions.statistics.quantiles import *  # noqa: F403
from tensorweld.frontends.numpy.functions.statistics.reductions import *  # noqa: F403
from tensorweld.frontends.numpy.functions.statistics.sorting import *  # noqa: F403
from tensorweld.frontends.numpy.inspection import finfo, iinfo
from tensorweld.frontends.numpy.stand_in import OVERRIDES

# fmt: off
__all__ = [
    "bfloat16", "bool", "complex64", "complex128", "e", "finfo", "float16", "float32", "float64", "iinfo",
    "inf", "int8", "int16", "int32", "int64", "isdtype", "nan", "newaxis", "pi", "uint8", "uint16", "uint32",
    "uint64",
]
# fmt: on
__all__ += creation.__all__
__all__ += ufuncs.__all__
__all__ += indexing.__all__
__all__ += joining.__all__
__all__ += padding.__all__
__all__ += quantiles.__all__
__all__ += products.__all__
__all__ += shaping.__all__
__all__ += sorting.__all__
__all__ += sparse.__all__
__all__ += reductions.__all__


def overrides_in(module: ModuleType) -> dict[str, Any]:
    """Our functions for those of a module of NumPy's, by name."""
    return {name: OVERRIDES[it] for name in module.__all__ if (it := getattr(module, name)) in OVERRIDES}
