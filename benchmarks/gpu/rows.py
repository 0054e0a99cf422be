"""The rows. Each one's arrays are several times the size of the GPU's cache, but for the one that times a call."""

from benchmarks.checks import expected_dropout_norm
from benchmarks.rows import Array, Kernel
from benchmarks.suites import complexes, einsum, floats, integers, kernel

TOKENS, WIDTH = 65536, 768

FUSED_ROWS = [
    kernel(f"RMS norm {TOKENS}x{WIDTH}", "rms_norm", x=floats(TOKENS, WIDTH), weight=floats(WIDTH)),
    Kernel(
        name=f"dropout + residual + layer norm {TOKENS}x{WIDTH}",
        program="dropout_norm",
        inputs={
            "x": floats(TOKENS, WIDTH, low=8, high=9),
            "residual": floats(TOKENS, WIDTH),
            "weight": floats(WIDTH, low=0.5, high=1.5),
            "bias": floats(WIDTH),
        },
        constants={"p": 0.1},
        takes_key=True,
        expected=expected_dropout_norm,
    ),
    kernel(
        "scaled, masked softmax 16x12x512x512",
        "masked_softmax",
        scores=floats(16, 12, 512, 512, low=-30, high=30),
        mask=Array((16, 1, 512, 512), "bool"),
    ),
    kernel(
        "rotary embedding 32x2048x12x64",
        "rotary",
        x=floats(32, 2048, 12, 64),
        cos=floats(4096, 32),
        sin=floats(4096, 32),
        positions=integers(32, 2048, low=0, high=4096),
    ),
    kernel("SwiGLU 32768x1536", "swiglu", gate=floats(32768, 1536, low=-4, high=4), up=floats(32768, 1536)),
]

EINSUM_ROWS = [
    einsum("bqhd,bkhd->bhqk", b=16, q=512, k=512, h=12, d=64, flops=2 * 16 * 12 * 512 * 512 * 64),
    einsum("bi,oij,bj->bo", b=2048, i=384, j=320, o=192, flops=2 * 2048 * 192 * 320 * (384 + 1)),
    einsum("pqrs,pi,qj,rk,sl->ijkl", **dict.fromkeys("pqrsijkl", 64), flops=4 * 2 * 64**5),
]

EXTRA_ROWS = [
    kernel("RMS norm 1x768", "rms_norm", x=floats(1, 768), weight=floats(768)),
    kernel("column sum 16384x4096", "total", x=floats(16384, 4096), axis=0),
    kernel("whole-array sum 16384x4096", "total", x=floats(16384, 4096, low=0), axis=None),
    kernel("transposed read `x + y.T` 8192x8192", "add_transposed", x=floats(8192, 8192), y=floats(8192, 8192)),
    kernel("short-axis sum 20000000x3", "total", x=floats(20_000_000, 3), axis=-1),
    kernel("short-axis softmax 12000000x4", "softmax", x=floats(12_000_000, 4)),
    kernel("long-axis softmax 2x24000000", "softmax", x=floats(2, 24_000_000)),
    kernel("long-axis RMS norm 2x24000000", "rms_norm", x=floats(2, 24_000_000), weight=floats(24_000_000)),
    kernel("odd layer norm 65521x771", "layer_norm", x=floats(65521, 771), weight=floats(771), bias=floats(771)),
    kernel("odd softmax 127x101x101x37", "softmax", x=floats(127, 101, 101, 37)),
    kernel(
        "complex64 multiply-add 32768x768",
        "multiply_add",
        x=complexes(32768, 768),
        y=complexes(32768, 768),
        z=complexes(32768, 768),
    ),
    kernel("complex64 abs 32768x768", "magnitude", x=complexes(32768, 768)),
    kernel("matmul 4096x3072x4096", "matmul", x=floats(4096, 3072), y=floats(3072, 4096), flops=2 * 4096**2 * 3072),
    kernel(
        "odd matmul 2057x3083x1531", "matmul", x=floats(2057, 3083), y=floats(3083, 1531), flops=2 * 2057 * 3083 * 1531
    ),
]

GROUPS = {"Fused kernels": FUSED_ROWS, "Einsum": EINSUM_ROWS, "Awkward shapes, complex numbers and matmul": EXTRA_ROWS}
