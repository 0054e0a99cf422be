"""Makes the rows of single kernels, which the CPU and the GPU each measure at sizes of their own."""

from benchmarks.checks import expected_dropout_norm
from benchmarks.rows import Array, Kernel


def floats(*shape: int, low: float = -1, high: float = 1) -> Array:
    return Array(shape, "float32", low, high)


def integers(*shape: int, low: int, high: int) -> Array:
    return Array(shape, "int64", low, high)


def complexes(*shape: int) -> Array:
    return Array(shape, "complex64")


def sized(title: str, *shape: int) -> str:
    return f"{title} {'x'.join(map(str, shape))}"


def kernel(name: str, program: str, *, flops: int = 0, **arguments: object) -> Kernel:
    """Arrays among `arguments` are the program's inputs, in order. The rest are compile-time constants."""
    inputs = {key: value for key, value in arguments.items() if isinstance(value, Array)}
    constants = {key: value for key, value in arguments.items() if key not in inputs}
    return Kernel(name=name, program=program, inputs=inputs, constants=constants, flops=flops)


def rms_norm(rows: int, width: int, title: str = "RMS norm") -> Kernel:
    return kernel(sized(title, rows, width), "rms_norm", x=floats(rows, width), weight=floats(width))


def dropout_norm(rows: int, width: int) -> Kernel:
    return Kernel(
        name=sized("dropout + residual + layer norm", rows, width),
        program="dropout_norm",
        inputs={
            "x": floats(rows, width, low=8, high=9),  # Far from the residual, so the mask shows in the result.
            "residual": floats(rows, width),
            "weight": floats(width, low=0.5, high=1.5),
            "bias": floats(width),
        },
        constants={"p": 0.1},
        takes_key=True,
        expected=expected_dropout_norm,
    )


def masked_softmax(batch: int, heads: int, length: int) -> Kernel:
    scores, mask = floats(batch, heads, length, length, low=-30, high=30), Array((batch, 1, length, length), "bool")
    return kernel(sized("scaled, masked softmax", *scores.shape), "masked_softmax", scores=scores, mask=mask)


def rotary(batch: int, length: int, heads: int, width: int) -> Kernel:
    x, table = floats(batch, length, heads, width), floats(2 * length, width // 2)
    positions = integers(batch, length, low=0, high=2 * length)
    return kernel(sized("rotary embedding", *x.shape), "rotary", x=x, cos=table, sin=table, positions=positions)


def swiglu(*shape: int) -> Kernel:
    return kernel(sized("SwiGLU", *shape), "swiglu", gate=floats(*shape, low=-4, high=4), up=floats(*shape))


def einsum(equation: str, *, flops: int, **sizes: int) -> Kernel:
    """`flops` is for the cheapest order of contraction."""
    terms = equation.split("->")[0].split(",")
    operands = {term: floats(*(sizes[label] for label in term)) for term in terms}
    distinct = set(sizes.values())
    listed = f"all {distinct.pop()}" if len(distinct) == 1 else " ".join(f"{k}={v}" for k, v in sizes.items())
    return kernel(f"einsum `{equation}` {listed}", "einsum", flops=flops, equation=equation, **operands)


def attention_scores(batch: int, length: int, heads: int, width: int) -> Kernel:
    flops = 2 * batch * heads * length * length * width
    return einsum("bqhd,bkhd->bhqk", b=batch, q=length, k=length, h=heads, d=width, flops=flops)


def bilinear(batch: int, left: int, right: int, outputs: int) -> Kernel:
    flops = 2 * batch * outputs * right * (left + 1)
    return einsum("bi,oij,bj->bo", b=batch, i=left, j=right, o=outputs, flops=flops)


def change_of_basis(side: int) -> Kernel:
    return einsum("pqrs,pi,qj,rk,sl->ijkl", **dict.fromkeys("pqrsijkl", side), flops=4 * 2 * side**5)


def total(title: str, x: Array, axis: int | None) -> Kernel:
    return kernel(sized(f"{title} sum", *x.shape), "total", x=x, axis=axis)


def softmax(title: str, *shape: int) -> Kernel:
    return kernel(sized(f"{title} softmax", *shape), "softmax", x=floats(*shape))


def add_transposed(side: int) -> Kernel:
    x = floats(side, side)
    return kernel(sized("transposed read `x + y.T`", *x.shape), "add_transposed", x=x, y=x)


def odd_layer_norm(rows: int, width: int) -> Kernel:
    x, vector = floats(rows, width), floats(width)
    return kernel(sized("odd layer norm", *x.shape), "layer_norm", x=x, weight=vector, bias=vector)


def complex_multiply_add(*shape: int) -> Kernel:
    return kernel(sized("complex64 multiply-add", *shape), "multiply_add", **dict.fromkeys("xyz", complexes(*shape)))


def complex_abs(*shape: int) -> Kernel:
    return kernel(sized("complex64 abs", *shape), "magnitude", x=complexes(*shape))


def matmul(rows: int, depth: int, columns: int, title: str = "matmul") -> Kernel:
    x, y = floats(rows, depth), floats(depth, columns)
    return kernel(sized(title, rows, depth, columns), "matmul", x=x, y=y, flops=2 * rows * depth * columns)
