"""Operators that prepare features, and the one that turns scores into dicts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.onnx.containers import Coded, Map
from tensorweld.frontends.onnx.operators.learning.domain import as_rows, labels_of, learning
from tensorweld.frontends.onnx.table import constant_item
from tensorweld.ir.dtypes import Array, Category, float32, float64, int64, is_a
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import minimum, product
from tensorweld.library.forests import keys_of, ordered_keys
from tensorweld.library.guards import require_none
from tensorweld.library.networks.encodings import one_hot
from tensorweld.library.padding import pad_axis
from tensorweld.ops import indexing, logic, views
from tensorweld.ops.creation import from_array, full
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.ops.sorting import argsort, search_sorted
from tensorweld.ops.transcendental import sqrt
from tensorweld.runtime.models.ports import STRING
from tensorweld.runtime.models.structures import Maps, codes_of
from tensorweld.support.errors import ArgumentError, DTypeError, FileFormatError, UnsupportedError

Floats = Sequence[float]
Integers = Sequence[int]
Words = Sequence[str]
_NAN_KEY = 2**63 - 1


def _per_feature(x: Value, numbers: Sequence[Any]) -> Value:
    return views.broadcast_to(from_array(np.array(numbers, x.dtype)), x.shape)


@learning("Scaler")
def scaler(x: Value, *, offset: Floats = (0,), scale: Floats = (1,)) -> Value:
    x = x if x.dtype == float64 else astype(x, float32)
    return astype((x - _per_feature(x, offset)) * _per_feature(x, scale), float32)


_NORMS: dict[str, Callable[[Value, list[int]], Value]] = {
    "MAX": lambda x, axes: reduce_max(x, axes=axes),
    "L1": lambda x, axes: reduce_sum(abs(x), axes=axes),
    "L2": lambda x, axes: sqrt(reduce_sum(x * x, axes=axes)),
}


@learning("Normalizer")
def normalizer(x: Value, *, norm: str) -> Value:
    size = choose("norm", norm, _NORMS)(x := astype(x, float32), [x.rank - 1])
    return x / select(logic.equal(size, 0), 1, size)


@learning("Binarizer")
def binarizer(x: Value, *, threshold: float) -> Value:
    return astype(astype(x, float64) > threshold, x.dtype)


@learning("Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Integers = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Value:
    is_float = is_a(x.dtype, Category.FLOAT)
    old, new = (
        (replaced_value_float, imputed_value_floats) if is_float else (replaced_value_int64, imputed_value_int64s)
    )
    return select(logic.isnan(x) if np.isnan(old) else logic.equal(x, old), _per_feature(x, new), x)


@learning("ArrayFeatureExtractor")
def extractor(x: Value, indices: Value) -> Value:
    return indexing.take(views.expand_dims(x, range(2 - x.rank)), views.flatten(indices), -1, wraps=False)


@learning("FeatureVectorizer")
def side_by_side(*parts: Value, inputdimensions: Integers = ()) -> Value:
    """Each part is cut to its width, or filled up with zeros."""
    if len(parts) != len(inputdimensions) or min(inputdimensions) < 0:
        raise FileFormatError(f"expected a width for each of {len(parts)} inputs, got {inputdimensions}")
    columns = []
    for part, width in zip(parts, inputdimensions):
        rows = as_rows(part if part.rank < 3 else views.reshape(part, shape=(part.shape[0], product(part.shape[1:]))))
        kept = minimum(rows.shape[1], width)
        columns.append(
            views.respell(pad_axis(views.narrow(rows, 1, 0, kept), 1, 0, width - kept), (rows.shape[0], width))
        )
    return views.concat(*columns, axis=1)


# Tables


def _positions(x: Value | Coded, keys: Array) -> Value:
    """Where each element is among the keys, or else their number. NaN finds NaN, and of equal keys the last counts."""
    if (x.dtype == STRING) != (keys.dtype == STRING):
        raise DTypeError(f"cannot look up {'strings' if x.dtype == STRING else 'numbers'} in this operator's table")
    if isinstance(x, Coded):
        x, keys = x.codes, codes_of(keys)
    elif keys.dtype.kind == "f":
        x, keys = (
            ordered_keys(astype(x, float64), _NAN_KEY),
            np.where(np.isnan(keys), _NAN_KEY, keys_of(keys.astype(float64))),
        )
    distinct, from_the_end = np.unique(keys[::-1].astype(int64), return_index=True)
    wanted = views.flatten(astype(x, int64))
    place = search_sorted(from_array(distinct), wanted, right=False)
    nearest, position = (
        indexing.take(from_array(np.append(each, len(keys))), place, 0)
        for each in (distinct, len(keys) - 1 - from_the_end)
    )
    return views.reshape(select(logic.equal(nearest, wanted), position, len(keys)), shape=x.shape)


def _mapped(x: Value | Coded, keys: Array, values: Array, default: Any) -> Value | Coded:
    if len(keys) != len(values):
        raise FileFormatError(f"expected a value for each of {len(keys)} keys, got {len(values)}")
    table = constant_item(Constant(np.append(values, np.array([default], values.dtype))))
    found = indexing.take(table.codes if isinstance(table, Coded) else table, _positions(x, keys), 0)
    return Coded(found, table.dtype) if isinstance(table, Coded) else found


@learning("CategoryMapper")
def category_mapper(
    x: Value | Coded, *, cats_int64s: Integers = (), cats_strings: Words = (), default_int64: int, default_string: str
) -> Value | Coded:
    numbers, words = np.array(cats_int64s, int64), np.array(cats_strings, object)
    return (
        _mapped(x, words, numbers, default_int64) if x.dtype == STRING else _mapped(x, numbers, words, default_string)
    )


_LISTED = {"int64s": int64, "floats": float32, "strings": STRING}


def _column(role: str, attributes: dict[str, Any]) -> Array:
    found = [
        np.array(attributes[key], dtype) for kind, dtype in _LISTED.items() if (key := f"{role}_{kind}") in attributes
    ]
    found += [attributes[key].array.ravel() for key in (f"{role}_tensor",) if key in attributes]
    if len(found) != 1:
        raise FileFormatError(f"expected one attribute with the {role}, got {len(found)}")
    return found[0]


@learning("LabelEncoder")
def label_encoder(x: Value | Coded, *, default_int64: int, default_string: str, **attributes: Any) -> Value | Coded:
    if (words := attributes.get("classes_strings")) is not None:
        defaults: Any = {"default_int64": default_int64, "default_string": default_string}
        return category_mapper(x, cats_int64s=range(len(words)), cats_strings=words, **defaults)
    values = _column("values", attributes)
    default = {"O": default_string, "f": attributes.get("default_float")}.get(values.dtype.kind, default_int64)
    if "default_tensor" in attributes:
        default = attributes["default_tensor"].array.item(0)
    return _mapped(x, _column("keys", attributes), values, default)


def _categories(integers: Integers, words: Words) -> Array:
    return np.array(labels_of(integers, words), int64 if integers else object)


@learning("OneHotEncoder")
def one_hot_encoder(x: Value | Coded, *, cats_int64s: Integers = (), cats_strings: Words = (), zeros: int) -> Value:
    found = _positions(x, categories := _categories(cats_int64s, cats_strings))
    if not zeros:
        require_none(logic.equal(found, len(categories)), ArgumentError, "an input is not among the categories")
    return astype(one_hot(found, len(categories), -1), float32)


# Maps


def _spread(values: Value | Coded, places: Value, count: int, filler: float) -> Value:
    """One row. What has the place `count` is dropped."""
    if isinstance(values, Coded):
        raise UnsupportedError("a map whose values are strings is not supported")
    checked = indexing.check_index(places, extent=count + 1)
    row = indexing.scatter(full((count + 1,), filler, values.dtype), values, checked, mode="set")
    return views.expand_dims(views.narrow(row, 0, 0, count), [0])


@learning("DictVectorizer")
def dict_vectorizer(x: Map, *, int64_vocabulary: Integers = (), string_vocabulary: Words = ()) -> Value:
    vocabulary = _categories(int64_vocabulary, string_vocabulary)
    places = _positions(Coded(x.keys, STRING) if string_vocabulary else x.keys, vocabulary)
    return _spread(x.values, places, len(vocabulary), 0)


@learning("CastMap")
def cast_map(x: Map, *, cast_to: str, map_form: str, max_map: int) -> Value:
    if isinstance(x.values, Coded) or cast_to == "TO_STRING":
        raise UnsupportedError("a cast of a map from or to strings is not supported")
    values = astype(x.values, choose("cast_to", cast_to, {"TO_FLOAT": float32, "TO_INT64": int64}))
    if choose("map_form", map_form, {"DENSE": True, "SPARSE": False}):
        return views.expand_dims(indexing.take(values, argsort(x.keys), 0), [0])
    return _spread(values, select((x.keys >= 0) & (x.keys < max_map), x.keys, max_map), max_map, 0)


@learning("ZipMap")
def zip_map(x: Value, *, classlabels_int64s: Integers = (), classlabels_strings: Words = ()) -> Maps:
    """As in ONNX Runtime, each dict has its keys in ascending order."""
    labels, rows = labels_of(classlabels_int64s, classlabels_strings), as_rows(x)
    rows = views.conform(
        rows, (rows.shape[0], len(labels)), f"expected {len(labels)} scores in a row, got ", rows.shape[1]
    )
    order = sorted(range(len(labels)), key=labels.__getitem__)
    ordered = rows if order == sorted(order) else indexing.take(rows, from_array(np.array(order)), 1)
    return Maps(tuple(sorted(labels)), ordered)
