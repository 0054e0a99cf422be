"""The weight store holds each constant once."""

import gc
import weakref

import numpy as np

import tensorweld as tw
from tensorweld.ir.graph.constant import Constant
from tensorweld.ops.memory_order import Reordered
from tensorweld.runtime.weights import WeightStore

MATRIX = np.arange(200 * 300, dtype=np.float32).reshape(200, 300) % 11


def transposed(constant):
    return constant.derived(Reordered(constant.dtype, constant.shape[::-1], (), (1, 0)))


def test_a_constant_is_named_by_its_dtype_shape_and_bytes():
    assert Constant(MATRIX).digest == Constant(np.asfortranarray(MATRIX)).digest
    others = MATRIX, MATRIX + 1, MATRIX.reshape(300, 200), MATRIX.view(np.int32)
    assert len({Constant(each).digest for each in others} | {transposed(Constant(MATRIX)).digest}) == 5


def test_a_form_replaces_the_original_and_goes_with_its_last_user():
    store, constant = WeightStore(), Constant(MATRIX.copy())
    original = weakref.ref(constant.array)
    form = weakref.ref(store.arrays([transposed(constant)])[0])
    assert original() is None
    np.testing.assert_array_equal(form(), MATRIX.T)
    np.testing.assert_array_equal(constant.array, MATRIX)
    del constant
    assert form() is None


def test_a_constant_that_is_also_read_plainly_is_not_rebuilt():
    store, constant = WeightStore(), Constant(MATRIX.copy())
    _, plain = store.arrays([transposed(constant), constant])
    assert constant.array is plain


def test_programs_with_equal_weights_share_their_packed_form():
    x = np.ones((9, 200), np.float32)
    one, other = tw.constant([MATRIX, MATRIX])
    functions = [tw.jit(lambda x: x @ one * 2), tw.jit(lambda x: x @ other * 3)]
    for function in functions:
        function(x)
    first, second = (each._dispatcher.latest.executable.image.weights[0] for each in functions)
    assert first is second
    del functions[0], first, second
    gc.collect()
    np.testing.assert_array_equal(functions[0](x), x @ MATRIX * 3)
