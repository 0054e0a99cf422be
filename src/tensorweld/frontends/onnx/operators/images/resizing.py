"""Resize and Upsample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tensorweld.frontends.common.operands import as_float, choose, sizes_of
from tensorweld.frontends.common.scales import computed_size, scalars_of, scaled_size
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import Category, DType, float32, float64, is_a, limits
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise.extremes import clip
from tensorweld.library.images import resizing
from tensorweld.library.repeating import repeat_evenly
from tensorweld.ops import views
from tensorweld.ops.arithmetic import ceil, floor, maximum, minimum, rint
from tensorweld.ops.creation import from_array, uniform_value
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.images import sampling
from tensorweld.support.errors import ArgumentError, ShapeError, UnsupportedError


@dataclass(frozen=True)
class _Axis:
    """One axis to resize. The values are scalars."""

    number: int
    extent: Size
    size: Size
    scale: Value | None = None  # By default `size / extent`.
    region: tuple[Value, Value] | None = None

    def fixed_scale(self) -> float | None:
        if self.scale is not None:
            known = uniform_value(self.scale)
            return None if known is None else float(known)
        whole = symbolic.exact_quotient(self.size, self.extent)
        return whole if isinstance(whole, int) else None


@dataclass(frozen=True)
class _Ruler:
    """An axis as floats of one dtype. `place` counts the result's elements."""

    place: Value
    extent: Value
    size: Value
    scale: Value
    region: tuple[Value, ...]


def _ruler(x: Value, axis: _Axis, dtype: DType) -> _Ruler:
    extent, size = (sampling.float_size(x, each, dtype) for each in (axis.extent, axis.size))
    place = resizing.places(x, axis.number, axis.size, dtype)
    scale = size / extent if axis.scale is None else astype(axis.scale, dtype)
    return _Ruler(place, extent, size, scale, tuple(astype(end, dtype) for end in axis.region or ()))


def _half_pixel(ruler: _Ruler) -> Value:
    return (ruler.place + 0.5) / ruler.scale - 0.5


def _centred(ruler: _Ruler) -> Value:
    """What rounding the size down cuts off is shared between both ends."""
    offset = ruler.extent * 0.5 * (1 - ruler.size / (ruler.scale * ruler.extent))
    shift, place, scale = (astype(each, float64) for each in (offset, ruler.place, ruler.scale))
    return astype(shift + (place + 0.5) / scale - 0.5, offset.dtype)


def _cropped(ruler: _Ruler) -> Value:
    (start, end), last = ruler.region, ruler.extent - 1
    spread = start * last + ruler.place * (end - start) * last / (ruler.size - 1)
    return select(ruler.size > 1, spread, (start + end) * 0.5 * last)


_CROPPING = "tf_crop_and_resize"
_COORDINATES: dict[str, Callable[[_Ruler], Value]] = {
    "align_corners": lambda ruler: ruler.place * (ruler.extent - 1) / maximum(ruler.size - 1, 1),
    "asymmetric": lambda ruler: ruler.place / ruler.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _centred,
    "pytorch_half_pixel": lambda ruler: select(ruler.size > 1, _half_pixel(ruler), 0),
    _CROPPING: _cropped,
    "tf_half_pixel_for_nn": lambda ruler: (ruler.place + 0.5) / ruler.scale,
}
_TIE = 1e-6  # A coordinate this near to halfway is taken for a tie that rounding has moved.
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "ceil": ceil,
    "floor": floor,
    "round_prefer_ceil": lambda x: select(x - floor(x) < 0.5 - _TIE, floor(x), ceil(x)),
    "round_prefer_floor": lambda x: select(x - floor(x) > 0.5 + _TIE, ceil(x), floor(x)),
}
_BY_SCALE = "opset 10"  # It rounds up where an axis shrinks, and down elsewhere.
# With these and a whole scale, each element is simply repeated.
_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", _BY_SCALE),
    ("tf_half_pixel_for_nn", "floor"),
    *((mode, f"round_prefer_{side}") for mode in ("half_pixel", "pytorch_half_pixel") for side in ("floor", "ceil")),
}


def _by_sizes(x: Value, axes: Sequence[int], sizes: Sequence[Size], policy: str) -> list[_Axis]:
    if len(sizes) != len(axes):
        raise ShapeError(f"expected {len(axes)} sizes, got {len(sizes)}")
    for size in sizes:
        current_builder().require(at_least(size, 0), ShapeError, "expected sizes of at least 0, got ", tuple(sizes))
    if policy == "stretch":
        return [_Axis(axis, x.shape[axis], size) for axis, size in zip(axes, sizes)]
    combine = choose("keep_aspect_ratio_policy", policy, {"not_larger": minimum, "not_smaller": maximum})
    extents = [sampling.float_size(x, x.shape[axis], float32) for axis in axes]
    scale = reduce(combine, (sampling.float_size(x, size, float32) / each for size, each in zip(sizes, extents)))
    kept = [symbolic.maximum(computed_size(floor(each * scale + 0.5)), 0) for each in extents]
    return [_Axis(axis, x.shape[axis], size, scale) for axis, size in zip(axes, kept)]


def _given(operand: Value | None) -> Value | None:
    """Opset 11 has no way to leave an input out but an empty tensor."""
    return None if operand is None or current_builder().pin(operand.type.element_count) == 0 else operand


def _read_axes(
    x: Value, axes: Sequence[int], scales: Value | None, sizes: Value | None, policy: str, region: Value | None
) -> list[_Axis]:
    if scales is not None and sizes is None:
        found = [
            _Axis(axis, x.shape[axis], scaled_size(x, axis, scale), scale)
            for axis, scale in zip(axes, scalars_of(scales, len(axes), "scales"))
        ]
    elif sizes is not None and scales is None:
        found = _by_sizes(x, axes, sizes_of(sizes, "size"), policy)
    else:
        raise ArgumentError(f"expected either scales or sizes, got {'neither' if sizes is None else 'both'}")
    if region is None:
        return found
    ends = scalars_of(region, 2 * len(axes), "ends in roi")
    return [replace(axis, region=pair) for axis, pair in zip(found, zip(ends, ends[len(axes) :]))]


def _is_unchanged(axis: _Axis) -> bool:
    is_whole = axis.region is None or tuple(map(uniform_value, axis.region)) == (0, 1)
    return axis.fixed_scale() == 1 and is_whole


def _nearest(x: Value, axis: _Axis, transformation: str, rounding: str) -> Value:
    scale = axis.fixed_scale()
    if scale is not None and scale == int(scale) and (transformation, rounding) in _REPEATING:
        return repeat_evenly(x, int(scale), axis.number)
    # In float32, so that a coordinate that is all but a tie falls as it does in ONNX Runtime.
    ruler = _ruler(x, axis, float32)
    coordinate = _COORDINATES[transformation](ruler)
    if rounding == _BY_SCALE:
        return sampling.pick(x, axis.number, select(ruler.scale < 1, ceil(coordinate), floor(coordinate)))
    return sampling.pick(x, axis.number, choose("nearest_mode", rounding, _ROUNDINGS)(coordinate))


def _filtered(
    x: Value, axis: _Axis, transformation: str, kernel: sampling.Filter, antialias: bool, exclude_outside: bool
) -> Value:
    ruler = _ruler(x, axis, float64)
    coordinate = _COORDINATES[transformation](ruler)
    widening = None
    if antialias:
        # The size is the extent times the scale, rounded up by at most a half.
        most = symbolic.maximum(symbolic.ceil_div(2 * axis.extent, symbolic.maximum(2 * axis.size - 1, 1)), 1)
        widening = resizing.Widening(1 / ruler.scale, most)
    return resizing.resampled(x, axis.number, coordinate, kernel, widening, excludes_outside=exclude_outside)


def _rounded_to(x: Value, dtype: DType) -> Value:
    if is_a(x.dtype, Category.FLOAT) and is_a(dtype, Category.INTEGER):
        x = clip(rint(x), *limits(dtype))
    return astype(x, dtype)


@operator("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str,
    opset: int,
    antialias: int = 0,
    axes: tuple[int, ...] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = _BY_SCALE,
) -> Value:
    """The defaults are for opset 10, which has none of these attributes, and takes the scales second."""
    roi, scales = (None, roi) if opset < 11 else (roi, scales)
    transformation = coordinate_transformation_mode
    kernels = {"linear": sampling.LINEAR, "cubic": sampling.cubic(cubic_coeff_a)}
    if mode != "nearest" and mode not in kernels:
        raise UnsupportedError(f"expected mode to be one of {['nearest', *kernels]}, got {mode!r}")
    locate = choose("coordinate_transformation_mode", transformation, _COORDINATES)
    region = _given(roi) if transformation == _CROPPING else None
    if transformation == _CROPPING and region is None:
        raise ArgumentError(f"expected a roi for {_CROPPING}, got none")
    chosen = views.normalize_axes(range(x.rank) if axes is None else axes, x.rank)
    found = _read_axes(x, chosen, _given(scales), _given(sizes), keep_aspect_ratio_policy, region)
    changed = [axis for axis in found if not _is_unchanged(axis)]
    result = x if mode == "nearest" or not changed else as_float(x)
    # The last axis goes first: its gathers are the slow ones, and most resizes enlarge.
    for axis in sorted(changed, key=lambda axis: -axis.number):
        if mode != "nearest":
            result = _filtered(result, axis, transformation, kernels[mode], bool(antialias), bool(exclude_outside))
        else:
            result = _nearest(result, axis, transformation, nearest_mode)
    for axis in changed if region is not None else ():
        ruler = _ruler(x, axis, float32)
        result = select((locate(ruler) < 0) | (locate(ruler) > ruler.extent - 1), extrapolation_value, result)
    return _rounded_to(result, x.dtype)


@operator("Upsample")
def upsample(x: Value, scales: Value | tuple[float, ...], *, mode: str) -> Value:
    factors = scales if isinstance(scales, Value) else from_array(np.array(scales, float32))
    return resize(x, factors, mode=mode, opset=10)
