"""The rows. Each one's arrays are several times the size of the GPU's cache, but for the one that times a call."""

from benchmarks import kernel_rows
from benchmarks.gpu.transformer import Transformer
from benchmarks.kernel_rows import floats

FUSED_ROWS = [
    kernel_rows.rms_norm(65536, 768),
    kernel_rows.dropout_norm(65536, 768),
    kernel_rows.masked_softmax(16, 12, 512),
    kernel_rows.rotary(32, 2048, 12, 64),
    kernel_rows.swiglu(32768, 1536),
]

EINSUM_ROWS = [
    kernel_rows.attention_scores(16, 512, 12, 64),
    kernel_rows.bilinear(2048, 384, 320, 192),
    kernel_rows.change_of_basis(64),
]

EXTRA_ROWS = [
    kernel_rows.total("column", floats(16384, 4096), axis=0),
    kernel_rows.total("whole-array", floats(16384, 4096, low=0), axis=None),
    kernel_rows.add_transposed(8192),
    kernel_rows.total("short-axis", floats(20_000_000, 3), axis=-1),
    kernel_rows.softmax("short-axis", 12_000_000, 4),
    kernel_rows.softmax("long-axis", 2, 24_000_000),
    kernel_rows.rms_norm(2, 24_000_000, title="long-axis RMS norm"),
    kernel_rows.odd_layer_norm(65521, 771),
    kernel_rows.softmax("odd", 127, 101, 101, 37),
    kernel_rows.complex_multiply_add(32768, 768),
    kernel_rows.complex_abs(32768, 768),
    kernel_rows.matmul(4096, 3072, 4096),
    kernel_rows.matmul(2057, 3083, 1531, title="odd matmul"),
]

CALL_ROW = kernel_rows.rms_norm(1, 768)
TRANSFORMER_ROWS = [Transformer(trains, layers=6, width=768, batch=16, length=512) for trains in (False, True)]

# The most informative come first, since a run may be cut short.
ROWS = [*FUSED_ROWS, *TRANSFORMER_ROWS, CALL_ROW, *EXTRA_ROWS, *EINSUM_ROWS]

REHEARSAL_ROWS = [
    kernel_rows.dropout_norm(64, 768),
    kernel_rows.matmul(40, 30, 20),
    *(Transformer(trains, layers=1, width=64, batch=2, length=8) for trains in (False, True)),
]
