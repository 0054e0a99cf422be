"""What Paddle's ops over images share: the place of the channels, and how windows are padded."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.arguments import Axes
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import decided
from tensorweld.library.networks.norms import require_channels
from tensorweld.ops.images.sliding import Margins, Sliding, reach, require_window, same_margins, slide
from tensorweld.ops.views import move_axis
from tensorweld.support.errors import ShapeError, UnsupportedError

_ARE_CHANNELS_LAST = {
    **dict.fromkeys(["NCHW", "NCDHW", "NCL", "NCW", "NC", "AnyLayout"], False),
    **dict.fromkeys(["NHWC", "NDHWC", "NLC", "NWC"], True),
}


def channels_first(x: Value, data_format: str, rank: int | None = None) -> Value:
    require_channels(x)
    if rank not in (None, x.rank):
        raise ShapeError(f"expected a batch of images of rank {rank}, got {x.type}")
    return move_axis(x, -1, 1) if choose("data_format", data_format, _ARE_CHANNELS_LAST) else x


def in_format(x: Value, data_format: str) -> Value:
    """Undoes `channels_first`."""
    return move_axis(x, 1, -1) if _ARE_CHANNELS_LAST[data_format] else x


def read_margins(x: Value, taps: Sequence[Size], strides: Axes, paddings: Axes, algorithm: str = "EXPLICIT") -> Margins:
    """There is one padding for each axis, or a pair for each."""
    count = x.rank - 2
    require_window("a window", x, taps, strides, (1,) * count)
    if algorithm == "SAME":
        margins = same_margins(x, taps, strides, (1,) * count)
        return [(before, symbolic.maximum(after, 0)) for before, after in margins]
    if algorithm == "VALID":
        return [(0, 0)] * count
    if algorithm != "EXPLICIT":
        raise UnsupportedError(f"expected padding_algorithm to be EXPLICIT, SAME or VALID, got {algorithm!r}")
    if len(paddings) not in (count, 2 * count) or min(paddings) < 0:
        raise ShapeError(
            f"expected one or two paddings of at least 0 for each spatial axis of {x.type}, got {paddings}"
        )
    return list(zip(paddings, paddings) if len(paddings) == count else zip(paddings[::2], paddings[1::2]))


def place_windows(
    name: str, x: Value, taps: Sequence[Size], strides: Axes, dilations: Axes, margins: Margins, ceil_mode: bool = False
) -> Sliding:
    """Paddle's count rounds towards zero, so an image that is too small by less than a stride still has a window.

    In ceil mode the last window stays, even if it starts beyond the image.
    """
    require_window(name, x, taps, strides, dilations)
    widened = []
    for size, count, stride, dilation, (before, after) in zip(x.shape[2:], taps, strides, dilations, margins):
        after += (stride - 1) * ceil_mode
        room = before + size + after - reach(count, dilation)
        if stride > 1 and decided(at_least(room, 0), likely=True) is False:
            after += stride - 1
        widened.append((before, after))
    return slide(name, x, taps, strides, dilations, widened)
