"""The CUDA back end. `stages/` cuts a kernel into launches, `codegen/` writes each, and `runtime/` runs them."""

from tensorweld.backends.cuda.runtime import open_device
from tensorweld.support.errors import DeviceError


def is_available() -> bool:
    """Whether there is a GPU, with the driver and the packages to use it."""
    try:
        open_device("cuda")
    except DeviceError:
        return False
    return True
