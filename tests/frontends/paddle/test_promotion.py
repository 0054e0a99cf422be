"""Every row of Paddle's table of `lhs + rhs`."""

import csv

import numpy as np
import pytest
from frontends.paddle.recordings import FOLDER
from ir.graphs import new_builder

import tensorweld as tw
from tensorweld.frontends.paddle.promotion import complex_promotion, paddle_promotion
from tensorweld.ir.shapes.types import TensorType
from tensorweld.library import promotion
from tensorweld.ops.arithmetic import add
from tensorweld.ops.contractions import matmul

with (FOLDER / "promotion.csv").open() as file:
    ROWS = [(row["kind"], row["lhs"], row["rhs"], row["result"]) for row in csv.DictReader(file)]


def operand(builder, dtype, shape, is_weak=False):
    return promotion.Operand(builder.parameter(None, TensorType(np.dtype(dtype), shape)), is_weak)


@pytest.mark.parametrize(("kind", "lhs", "rhs", "result"), ROWS)
def test_addition(kind, lhs, rhs, result):
    builder = new_builder()
    operands = [operand(builder, lhs, (3,)), operand(builder, rhs, (3,) * (kind == "tensor-tensor"), "scalar" in kind)]
    for ordered in (operands, operands[::-1]):
        if result == "error":
            with pytest.raises(tw.DTypeError, match="Paddle does not promote"):
                promotion.call(add, ordered, paddle_promotion)
        else:
            assert promotion.call(add, ordered, paddle_promotion).dtype == result


@pytest.mark.parametrize(
    ("lhs", "rhs", "result"),
    [("int32", "int64", "int64"), ("float16", "bfloat16", "float32"), ("float64", "int8", "float64")],
)
def test_two_scalar_tensors_widen(lhs, rhs, result):
    builder = new_builder()
    assert paddle_promotion(add, [operand(builder, lhs, ()), operand(builder, rhs, ())]) == result


def test_a_product_promotes_only_to_complex():
    builder = new_builder()
    single, double, complex64 = (operand(builder, each, (2, 2)) for each in ("float32", "float64", "complex64"))
    assert promotion.call(matmul, [single, complex64], complex_promotion).dtype == np.complex64
    assert promotion.call(matmul, [complex64, double], complex_promotion).dtype == np.complex128
    with pytest.raises(tw.DTypeError, match="float32 and float64"):
        promotion.call(matmul, [single, double], complex_promotion)
