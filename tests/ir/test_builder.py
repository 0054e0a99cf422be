"""What the builder shares, drops, assumes and guards."""

import numpy as np
import pytest
from ir.graphs import op_names, ramps, run, vectors

from tensorweld.ir.dtypes import bool_, float32, int64
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.control import branch
from tensorweld.ops.creation import full, number
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import element_at, nonzero
from tensorweld.ops.views import concat, slice_axis
from tensorweld.support.errors import DTypeError, IndexingError, Location, ShapeError, TracingError


def test_equal_nodes_are_shared_and_dead_ones_dropped():
    builder, x = vectors(n=3)
    assert -x is -x
    assert number(0.0, float32) is not number(-0.0, float32)
    assert op_names(builder.finish([abs(x)])) == ["absolute"]


def test_symbols_get_names_of_their_own():
    builder, _ = vectors(n=3)
    names = [builder.new_symbol(name).name for name in ("n", "n", "batch size", "2d", "", "min")]
    assert len({"n", "min", *names}) == 8
    assert all(name.isidentifier() for name in names)


def test_errors_point_at_the_current_location_with_this_calls_sizes():
    builder, x, y = vectors(n=3, m=4)
    message = r"model.py:7: cannot broadcast shapes \(3,\) and \(4,\)"
    with pytest.raises(ShapeError, match=message), builder.at(Location("model.py:7")):
        x + y


@pytest.mark.parametrize("hint", [3, 1, None])
def test_sizes_that_meet_are_assumed_equal(hint):
    builder, x, y = vectors(n=hint, m=hint)
    graph = builder.finish([x + y])
    assert op_names(graph) == ["add"]
    assert run(graph, *ramps(2, 2)) == [[2, 4]]
    assert run(graph, *ramps(0, 0)) == [[]]
    assert run(graph, *ramps(2, 1)) is None


def test_a_size_that_arrives_as_one_is_stretched_and_guarded():
    builder, x, y = vectors(n=3, m=1)
    graph = builder.finish([x + y])
    assert run(graph, *ramps(2, 1)) == [[2, 3]]
    assert run(graph, *ramps(2, 2)) is None


def test_a_computed_size_may_be_the_one_that_is_stretched():
    builder, x, y = vectors(n=2, m=3)
    graph = builder.finish([slice_axis(x, 0, None, None, 2) + y])
    assert run(graph, *ramps(1, 2)) == [[2, 3]]
    assert run(graph, *ramps(4, 2)) is None


@pytest.mark.parametrize("hints", [(None, None), (5, 1), (5, 3)])
def test_a_slice_of_one_element_is_always_stretched(hints):
    builder, x, y = vectors(n=hints[0], m=hints[1])
    graph = builder.finish([slice_axis(x, 0, -1, None) + y])
    assert run(graph, *ramps(4, 2)) == [[5, 6]]
    assert run(graph, *ramps(4, 1)) == [[5]]
    assert run(graph, *ramps(0, 1)) is None


def test_an_equality_is_solved_for_a_parameters_size():
    builder, x, y, z = vectors(n=1, m=2, total=3)
    graph = builder.finish([concat(x, y, axis=0) + z])
    assert str(graph.params[2].type) == "f32[m + n]"
    assert run(graph, *ramps(2, 1, 3)) == [[2, 4, 4]]
    assert run(graph, *ramps(2, 1, 4)) is None


def test_decisions_and_pins_are_guarded_once():
    builder, x, y = vectors(n=5, m=4)
    for _ in range(2):
        assert builder.decide(at_least(x.shape[0], 3))
        builder.require(at_least(x.shape[0], 3), IndexingError, "another message")
    assert builder.pin(y.shape[0]) == 4
    graph = builder.finish([])
    assert op_names(graph) == ["check"]
    assert [run(graph, *ramps(*sizes)) for sizes in ((3, 4), (2, 4), (3, 5))] == [[], None, None]


def test_a_size_from_data_is_checked_while_running():
    builder, x, y = vectors(n=3, m=2)
    (found,) = nonzero(x)
    with pytest.raises(TracingError, match="depends on the data"):
        builder.pin(found.shape[0])
    graph = builder.finish([astype(found, float32) + y])
    assert run(graph, np.float32([0, 1, 1]), *ramps(2)) == [[2, 4]]
    assert run(graph, np.float32([0, 0, 1]), *ramps(2)) == [[3, 4]]
    with pytest.raises(ShapeError, match=r"\(3,\) and \(2,\)"):
        run(graph, *ramps(3, 2))


def test_a_size_from_data_does_not_hide_a_stretched_operand():
    builder, x, y = vectors(n=1, m=3)
    (found,) = nonzero(y)
    graph = builder.finish([select(x > 0, found, full((3,), 7, int64))])
    assert run(graph, *ramps(1, 3)) == [[0, 1, 2]]


# Regions


def flag_for(builder):
    return builder.parameter("flag", TensorType(bool_, ()))


def test_only_the_chosen_branch_runs():
    builder, x = vectors(n=3)
    graph = builder.finish(branch(flag_for(builder), lambda: [x * element_at(x, 0, 2)], lambda: [-x]))
    assert run(graph, *ramps(3), True) == [[3, 6, 9]]
    assert run(graph, *ramps(2), False) == [[-1, -2]]
    with pytest.raises(IndexingError, match="index 2 is out of range"):
        run(graph, *ramps(2), True)


def test_a_branchs_values_and_checks_stay_inside_it():
    builder, x = vectors(n=3)
    (inner,) = branch(flag_for(builder), lambda: [element_at(x, 0, 2)], lambda: [element_at(x, 0, 0)])
    graph = builder.finish([inner + element_at(x, 0, 2)])
    assert run(graph, *ramps(3), False) == [4]
    assert run(graph, *ramps(2), False) is None


def test_an_assumption_inside_a_branch_is_a_guard():
    builder, x, y = vectors(n=3, m=3)
    graph = builder.finish(branch(flag_for(builder), lambda: [x + y], lambda: [y]))
    assert run(graph, *ramps(2, 2), True) == [[2, 4]]
    assert run(graph, *ramps(2, 1), True) is None


def test_branches_nest():
    builder, x = vectors(n=3)
    flag = flag_for(builder)

    def inner():
        return branch(element_at(x, 0, 0) > 1, lambda: [x + 10], lambda: [x + 20])

    graph = builder.finish(branch(flag, inner, lambda: [x]))
    assert [run(graph, np.float32([first]), True) for first in (1, 2)] == [[[21]], [[12]]]


def test_branches_may_differ_only_in_their_sizes():
    builder, x, y = vectors(n=3, m=4)
    (either,) = branch(flag_for(builder), lambda: [x], lambda: [y])
    assert str(either.type) == "f32[size]"
    with pytest.raises(DTypeError, match="predicate"):
        branch(x, lambda: [x], lambda: [x])
