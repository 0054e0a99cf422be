"""Branches that are not worth their steps."""

import numpy as np
import pytest
from ops.running import run
from passes.texts import assert_keeps, assert_rewrites

import tensorweld as tw
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.shapes.conditions import less
from tensorweld.ops.control import branch
from tensorweld.ops.creation import from_size, number
from tensorweld.ops.views import concat
from tensorweld.passes.simplify import simplify

HEAD = "fn(%p: bool[], %a: i64[], %b: i64[], %x: f32[n])"


def test_cheap_scalar_sides_become_selects():
    assert_rewrites(
        simplify,
        f"""{HEAD} {{
          %c, %d = cond %p {{ %s = add %a, %b; return %s, %a }} {{ %n = size size=n; return %n, %a }}
          return %c, %d
        }}""",
        f"{HEAD} {{ %s = add %a, %b; %n = size size=n; %c = select %p, %s, %n; return %c, %a }}",
    )


@pytest.mark.parametrize(
    "side",
    [
        "%s = check_index %a, extent=3, wraps=True",
        "%s = size size=n*n",
        "%i = cast %x, dtype=i64; %t = reduce_sum %i, axes=(0,); %s = reshape %t, shape=()",
        '%s = python_call label="f", number=0, types=(i64[],)',
    ],
)
def test_a_side_that_may_fail_or_take_long_stays(side):
    assert_keeps(simplify, f"{HEAD} {{ %c = cond %p {{ {side}; return %s }} {{ return %b }}; return %c }}")


def test_a_known_side_takes_the_branchs_place():
    assert_rewrites(
        simplify,
        f"""{HEAD} {{
          %no = literal value=bool(False)
          %y = cond %no {{ return %x }} {{ %z = add %x, %x; return %z }}
          return %y
        }}""",
        f"{HEAD} {{ %z = add %x, %x; return %z }}",
    )


def test_a_known_side_gives_its_sizes(device):
    def program(x):
        (y,) = branch(number(True, bool_), lambda: [concat(x, x, axis=0)], lambda: [x])
        return [y * 2, from_size(y.shape[0])]

    assert [each.tolist() for each in run(program, [np.arange(2)], device)] == [[0, 2, 0, 2], 4]


def test_a_check_still_raises_once_its_branch_is_gone(device):
    def in_the_side(x, _):
        return branch(
            number(True, bool_),
            lambda: current_builder().require(less(x.shape[0], 2), tw.IndexingError, "too long") or [x],
            lambda: [x],
        )

    def after_it(x, count):
        builder = current_builder()
        first = builder.define_size(count, "first")
        second = builder.define_size(branch(from_size(first) > 0, lambda: [count], lambda: [count])[0], "next")
        builder.require(less(second, 2), tw.IndexingError, "too long")
        return [x]

    for program in (in_the_side, after_it):
        with pytest.raises(tw.IndexingError, match="too long"):
            run(program, [np.ones(3), np.array(3)], device)
