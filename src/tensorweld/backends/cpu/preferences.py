"""The algorithms that pay on a CPU. The thresholds were chosen on the benchmark's ResNet-50 and PP-OCR rows."""

from __future__ import annotations

from functools import partial

from tensorweld.backends.cpu.convolution.prices import prices
from tensorweld.backends.cpu.procedures.blocks.choosing import with_packed_blocks
from tensorweld.backends.cpu.target import Target
from tensorweld.passes.algorithms import Preferences
from tensorweld.passes.convolutions import ConvolutionPreferences

# With fewer channels, Winograd's transforms cost what is saved. With more, images tend to be too small to pay for
# reading four times the weights.
_FEWEST_CHANNELS, _MOST_WEIGHTS = 48, 256 * 256


def preferences(target: Target) -> Preferences:
    convolutions = ConvolutionPreferences(
        prices(target),
        winograd=lambda filters, channels: (
            min(filters, channels) >= _FEWEST_CHANNELS and filters * channels <= _MOST_WEIGHTS
        ),
        # Intel's processors need about a hundred cycles for a product with one, which made a model three times as slow.
        avoids_subnormals=True,
    )
    return Preferences(convolutions, has_procedures=True, block_products=partial(with_packed_blocks, target))
