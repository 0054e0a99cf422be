"""What every back end with kernels does with a guard."""

import numpy as np
import pytest

from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.ir.text.parser import parse_graph
from tensorweld.runtime.dispatch import Dispatcher

TEXT = """fn(%x: f64[n], %k: i64[]) {
  define_size %k, symbol=k
  check condition=k*k - 4 >= 0, error="ShapeError", message=()
  return %x
}"""


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_a_guard_whose_arithmetic_overflows_has_failed(device):
    dispatcher, x = Dispatcher(lambda *_: Traced("test", parse_graph(TEXT)), Options(device)), np.ones(2)
    variant, _ = dispatcher.prepare(None, [x, 3])
    assert variant.run(x, 2**31) is not None
    assert variant.run(x, 2**40) is None
