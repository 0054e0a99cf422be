"""Einsum equations with operands that fit them."""

import numpy as np
from hypothesis import strategies as st

_DTYPES = [
    "float32",
    "float64",
    "complex64",
    "complex128",
    "float16",
    "int32",
    "int8",
    "uint8",
    "int64",
    "bool",
]
_SIZES = [5, 4, 2, 17, 3, 1, 6, 0]
_MOST_PRODUCTS = 200_000  # NumPy's plain einsum computes every one of them.


def small_whole_numbers(shape, dtype, seed):
    """Their sums are exact in any order, so results can be compared for equality."""
    real, imag = np.random.default_rng(seed).integers(-2, 3, (2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def operands_for(equation, dtype=np.float32, default=5, **sizes):
    terms = equation.split("->")[0].split(",")
    return [
        small_whole_numbers([sizes.get(label, default) for label in term], dtype, seed)
        for seed, term in enumerate(terms)
    ]


def assert_matches_numpy(actual, equation, operands):
    dtype = np.result_type(*operands)
    wide = np.float32 if dtype == np.float16 else dtype
    with np.errstate(over="ignore"):
        expected = np.einsum(equation, *(operand.astype(wide) for operand in operands)).astype(dtype)
    np.testing.assert_array_equal(actual, expected, strict=True)


@st.composite
def einsum_calls(draw):
    """An equation and its operands, with ellipses, diagonals, broadcasting, scalars and mixed dtypes."""
    sizes, products = {}, 1
    for label in "abCde01":  # The digits are the axes of the ellipsis.
        sizes[label] = draw(st.sampled_from([size for size in _SIZES if size * products <= _MOST_PRODUCTS]))
        products *= max(sizes[label], 1)
    common_dtype = draw(st.sampled_from(_DTYPES[:3]))
    terms, operands = [], []
    for seed in range(draw(st.sampled_from([2, 3, 1, 4]))):
        labels = "".join(draw(st.permutations("abCde"))[: draw(st.sampled_from([3, 2, 4, 1, 0]))])
        labels += labels[: draw(st.sampled_from([0, 0, 0, 1, 2]))]
        dotted = draw(st.sampled_from([None, None, None, "01", "1", ""]))
        cut = draw(st.integers(0, len(labels)))
        terms.append(labels if dotted is None else f"{labels[:cut]}...{labels[cut:]}")
        stretched = draw(st.sampled_from("---------" + "".join(sizes)))
        axes = labels[:cut] + (dotted or "") + labels[cut:]
        dtype = draw(st.just(common_dtype) | st.sampled_from(_DTYPES))
        operands.append(small_whole_numbers([1 if label == stretched else sizes[label] for label in axes], dtype, seed))
    equation = ",".join(terms)
    if draw(st.integers(0, 3)):
        used = sorted(set(equation) - set(".,"))
        output = draw(st.permutations(used))[draw(st.integers(0, min(len(used), 3))) :]
        output.insert(draw(st.integers(0, len(output))), "..." if "..." in equation else "")
        equation += "->" + "".join(output)
    return equation, operands
