"""The exception classes, under the name by which programs import them."""

from tensorweld.onnx.errors import CLASSES

globals().update(CLASSES)
__all__ = list(CLASSES)
