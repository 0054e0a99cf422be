"""A call's inputs: read from the files that the user names, or generated from the model's ports."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tensorweld.cli.files import archive_key, from_stored, read_arrays
from tensorweld.cli.terminal import shape_text
from tensorweld.ir.dtypes import Array
from tensorweld.ir.shapes.symbolic import Size, evaluate, free
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.shape_pins import Dimension, ShapesArgument
from tensorweld.support.errors import AllocationError, ArgumentError

_BATCH, _IMAGE_SIDE, _LENGTH = 1, 224, 32
_CHANNEL_COUNTS = (1, 3)
_ATTENTION_WORDS = re.compile(r"(?<![a-z])(past|cache|kv|seq|attention|attn)")


def split_name(text: str, names: Iterable[str]) -> tuple[str | None, Path]:
    """`NAME=FILE` or `FILE`. Either part may have an `=` of its own."""
    name = max((each for each in names if text.startswith(f"{each}=")), key=len, default=None)
    return name, Path(text if name is None else text[len(name) + 1 :])


def read_inputs(texts: Sequence[str], required: Sequence[Port], optional: Sequence[Port]) -> dict[str, Array]:
    ports = {port.name: port for port in (*required, *optional)}
    names, by_key = [port.name for port in required], {archive_key(name): name for name in ports}
    inputs: dict[str, Array] = {}
    for text in texts:
        name, path = split_name(text, ports)
        if os.path.exists(text) and not os.path.exists(path):  # Such as `x=1.npy`, beside an input `x`.
            name, path = None, Path(text)
        if name is None and "=" in text and not path.exists():
            unknown = text.partition("=")[0]
            raise ArgumentError(f"there is no file {text}, and the model has no input {unknown!r}: expected {names}")
        found = read_arrays(path)
        if not isinstance(found, dict):
            name = name or (path.stem if path.stem in ports else names[0] if len(names) == 1 else None)
            if name is None:
                raise ArgumentError(f"say which input {path} is, as NAME={path}: the inputs are {names}")
            found = {name: found}
        elif name is not None:
            if name not in found and len(found) != 1:
                raise ArgumentError(f"expected {path} to have one array, or one named {name!r}, got {list(found)}")
            found = {name: found[name] if name in found else found.popitem()[1]}
        for key, array in found.items():
            if (port := ports.get(key) or ports.get(by_key.get(key, key))) is None:
                raise ArgumentError(f"{path} has the array {key!r}, but the inputs are {names}")
            if port.name in inputs:
                raise ArgumentError(f"the input {port.name!r} is given twice")
            # Converted here, so that no timed call has to.
            native = np.asarray(array, array.dtype.newbyteorder("="), order="C")
            inputs[port.name] = from_stored(native, port.dtype)
    return inputs


def _assignments(option: str, texts: Sequence[str]) -> dict[str, str]:
    if faulty := [text for text in texts if "=" not in text]:
        raise ArgumentError(f"expected {option} as NAME=VALUE, got {faulty[0]!r}")
    return {name: value for name, _, value in (text.rpartition("=") for text in texts)}


def _size(option: str, text: str) -> int:
    if not text.strip().isdecimal() or len(text) > 18:
        raise ArgumentError(f"expected the sizes in {option} to be whole numbers of up to 18 digits, got {text!r}")
    return int(text)


def _items(text: str) -> list[str]:
    return text.removesuffix(",").split(",") if text else []


def parse_pins(texts: Sequence[str]) -> ShapesArgument:
    """`batch=1` is a size, and `x=1,_,768` or `x=8,` a shape."""
    pins: dict[str, Sequence[Dimension] | int] = {}
    for name, value in _assignments("--pin", texts).items():
        shape = [None if each.strip() == "_" else _size("--pin", each) for each in _items(value)]
        pins[name] = shape if "," in value or not value else _size("--pin", value)
    return pins or None


def choose_shapes(
    ports: Sequence[Port],
    formulas: Mapping[str, Size],
    given: Mapping[str, Array],
    size_texts: Sequence[str],
    shape_texts: Sequence[str],
) -> dict[str, tuple[int, ...]]:
    """For the inputs that are not given. A size that several inputs share follows the first that has it.

    `formulas` has the sizes that follow from others, as a mask's length may from those of a cache and a prompt.
    """
    sizes = {name: _size("--size", value) for name, value in _assignments("--size", size_texts).items()}
    shapes = {
        name: tuple(_size("--shape", each) for each in _items(value))
        for name, value in _assignments("--shape", shape_texts).items()
    }
    missing = {port.name: port for port in ports if port.name not in given}
    if unknown := [name for name in shapes if name not in missing]:
        raise ArgumentError(f"--shape names {unknown[0]!r}, but the inputs to generate are {list(missing)}")
    named = dict.fromkeys(size for port in missing.values() for size in port.shape or () if isinstance(size, str))
    if unknown := [name for name in sizes if name not in named]:
        raise ArgumentError(f"--size names {unknown[0]!r}, but the generated inputs' free sizes are {list(named)}")
    known = shapes | {name: array.shape for name, array in given.items()}
    for port in ports:
        for size, actual in zip(port.shape or (), known.get(port.name, ())):
            if isinstance(size, str):
                sizes.setdefault(size, actual)
    sizes = {str(formula): sizes[name] for name, formula in formulas.items() if name in sizes} | sizes
    open_ports = [port for name, port in missing.items() if name not in shapes]
    for port in open_ports:
        pairs = _usual_sizes(port, ports)
        sizes = {size: usual for size, usual in pairs if isinstance(size, str) and size not in formulas} | sizes
    for name, formula in formulas.items():
        sizes.setdefault(name, evaluate(formula, {each: sizes.get(each.name, _LENGTH) for each in free(formula)}))
    for port in open_ports:
        pairs = _usual_sizes(port, ports)
        shapes[port.name] = tuple(sizes[size] if isinstance(size, str) else usual for size, usual in pairs)
    return {name: shapes[name] for name in missing}


def _usual_sizes(port: Port, ports: Sequence[Port]) -> list[tuple[Dimension, int]]:
    if port.shape is None:
        raise ArgumentError(f"the rank of {port.name!r} is open; give it with --shape {port.name}=N,N")
    usual = [_BATCH, *[_IMAGE_SIDE if _is_image(port, ports) else _LENGTH] * len(port.shape)]
    return [(size, size if isinstance(size, int) else default) for size, default in zip(port.shape, usual)]


def _is_image(port: Port, ports: Sequence[Port]) -> bool:
    """Attention's caches and masks have four axes too, and may have as many heads as an image has channels."""
    shape = port.shape or ()
    if len(shape) != 4 or not (shape[1] in _CHANNEL_COUNTS or shape[3] in _CHANNEL_COUNTS):
        return False
    height, width = shape[2:] if shape[1] in _CHANNEL_COUNTS else shape[1:3]
    named = [size for size in (height, width) if isinstance(size, str)]
    lengths = {each.shape[1] for each in ports if each.shape and len(each.shape) == 2}
    has_features_last = isinstance(width, int) and not isinstance(height, int)
    is_named_for_attention = any(_ATTENTION_WORDS.search(name.lower()) for name in (port.name, *named))
    return not (has_features_last or is_named_for_attention or lengths.intersection(named))


def generate(port: Port, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Masks hide nothing, a lone integer is 1, and other integers are 0 or 1, which suits nearly any table."""
    if math.prod(max(size, 1) for size in shape) * 16 >= 2**63:
        raise AllocationError(f"cannot generate {port.name!r} with the shape {shape_text(shape)}")
    is_whole = port.dtype.kind == "b" or "int" in port.dtype.name
    if "mask" in port.name.lower() or (is_whole and not shape):
        return np.ones(shape, port.dtype)
    if is_whole:
        return random.integers(2, size=shape, dtype=np.uint8).astype(port.dtype)
    real = random.standard_normal(shape)
    return np.asarray(real + 1j * random.standard_normal(shape) if port.dtype.kind == "c" else real, port.dtype)
