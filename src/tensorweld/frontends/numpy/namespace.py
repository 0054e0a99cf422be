"""The array API standard's namespace, with tensorweld's additions. `tensorweld` itself exports all of it."""

from math import e, inf, nan, pi

from ml_dtypes import bfloat16, finfo
from numpy import (
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    iinfo,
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

from tensorweld.frontends.numpy.functions import (
    creation,
    elementwise,
    grids,  # noqa: F401
    indexing,
    joining,
    operators,  # noqa: F401  (It has no names, only overrides.)
    products,
    shaping,
    sorting,
    sparse,
    statistics,
)
from tensorweld.frontends.numpy.functions.creation import *  # noqa: F403
from tensorweld.frontends.numpy.functions.elementwise import *  # noqa: F403
from tensorweld.frontends.numpy.functions.indexing import *  # noqa: F403
from tensorweld.frontends.numpy.functions.joining import *  # noqa: F403
from tensorweld.frontends.numpy.functions.products import *  # noqa: F403
from tensorweld.frontends.numpy.functions.shaping import *  # noqa: F403
from tensorweld.frontends.numpy.functions.sorting import *  # noqa: F403
from tensorweld.frontends.numpy.functions.sparse import *  # noqa: F403
from tensorweld.frontends.numpy.functions.statistics import *  # noqa: F403

# fmt: off
__all__ = [
    "bfloat16", "bool", "complex64", "complex128", "e", "finfo", "float16", "float32", "float64", "iinfo",
    "inf", "int8", "int16", "int32", "int64", "isdtype", "nan", "newaxis", "pi", "uint8", "uint16", "uint32",
    "uint64",
]
# fmt: on
__all__ += creation.__all__
__all__ += elementwise.__all__
__all__ += indexing.__all__
__all__ += joining.__all__
__all__ += products.__all__
__all__ += shaping.__all__
__all__ += sorting.__all__
__all__ += sparse.__all__
__all__ += statistics.__all__
