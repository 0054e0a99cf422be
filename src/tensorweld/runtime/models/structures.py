"""Strings, sequences, maps and optionals at a model's boundary. A program has only tensors of numbers.

A string is a 64-bit hash of its text, which is enough to compare it and to look it up. A sequence is a tensor for each
element, so its length is part of the program. A map is a tensor of keys and one of values.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat
from operator import setitem
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, DType, int64
from tensorweld.runtime.models.ports import STRING, Port
from tensorweld.support.errors import ArgumentError, DTypeError
from tensorweld.support.hashing import digest_of


@lru_cache(maxsize=1 << 16)
def code_of(word: str) -> int:
    return int(digest_of(word.encode(errors="surrogatepass"))[:16], 16) - 2**63


def codes_of(words: Iterable[str]) -> Array:
    return np.fromiter(map(code_of, words), int64)


def encoded(name: str, item: Any, words: dict[int, str]) -> Array:
    """Adds the strings to `words`, since an output may hand them back."""
    array = np.asarray(item, object)
    texts = [each.decode() if isinstance(each, bytes) else each for each in array.flat]
    if wrong := [each for each in texts if not isinstance(each, str)]:
        raise DTypeError(f"expected {name} to hold strings, got {wrong[0]!r}")
    words.update(zip((codes := codes_of(texts)).tolist(), map(str, texts)))
    return codes.reshape(array.shape)


# Inputs


def element_name(name: str, position: int) -> str:
    return f"${name}[{position}]"


def keys_name(name: str) -> str:
    return f"${name}.keys"


def tensors_of(port: Port, item: Any) -> Iterator[tuple[Port, Any]]:
    """Those that stand for an input. Unless it is an empty optional, one has its name: for a sequence, an empty one."""
    plain = Port(port.name, port.dtype, (None,))
    match port.containers, item:
        case (), _:
            yield port, item
        case ("optional", *inner), _:
            yield from () if item is None else tensors_of(replace(port, containers=tuple(inner)), item)
        case ("sequence",), list() | tuple():
            yield plain, np.empty(0, port.dtype)
            yield from ((Port(element_name(port.name, at), port.dtype, None), each) for at, each in enumerate(item))
        case ("map",), Mapping():
            assert port.key_dtype is not None
            yield plain, list(item.values())
            yield Port(keys_name(port.name), port.key_dtype, (None,)), list(item)
        case _:
            wanted = "a dict" if port.containers == ("map",) else "a list of arrays"
            raise ArgumentError(f"expected {port.name} to be {wanted}, got a {type(item).__name__}")


# Outputs. Besides these, one may be a tensor, a list of tensors, or None.


@dataclass(frozen=True)
class Coded:
    """A tensor whose element type the IR lacks: strings as their hashes, or a small type as a byte for each element."""

    codes: Any
    dtype: DType


@dataclass(frozen=True)
class Maps:
    """A list that has a dict for each row."""

    keys: tuple[int | str, ...]
    rows: Any


def map_tensors(change: Callable[[Any], Any], output: Any) -> Any:
    match output:
        case None:
            return None
        case list():
            return [map_tensors(change, each) for each in output]
        case Coded(codes, dtype):
            return Coded(change(codes), dtype)
        case Maps(keys, rows):
            return Maps(keys, change(rows))
    return change(output)


def _dicts(keys: tuple[int | str, ...], rows: Array) -> list[dict[int | str, float]]:
    """Column by column, which makes no list for a row and so does not wake the garbage collector."""
    if len(rows) == 1:
        return [dict(zip(keys, rows.tolist()[0]))]
    dicts: list[Any] = [*map(dict.copy, repeat(dict.fromkeys(keys), len(rows)))]
    for key, column in zip(keys, rows.T.tolist()):
        deque(map(setitem, dicts, repeat(key), column), 0)
    return dicts


def assembled(form: Any, results: Any, words: Mapping[int, str]) -> Any:
    """`form` is an output that has positions among the results in place of its tensors."""
    kind = type(form)
    if kind is int:
        return results[form]
    if kind is Maps:
        return _dicts(form.keys, np.asarray(results[form.rows]))
    if kind is Coded and form.dtype == STRING:
        codes = np.asarray(results[form.codes])
        return np.fromiter(map(words.__getitem__, codes.ravel().tolist()), object, codes.size).reshape(codes.shape)
    if kind is Coded:
        return np.asarray(results[form.codes]).view(form.dtype)
    return None if form is None else [assembled(each, results, words) for each in form]
