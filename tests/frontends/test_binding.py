"""This module's annotations are objects, where those of the front ends are text."""

from typing import Annotated, Optional

import pytest

from tensorweld.frontends.common.binding import Binder, by_type
from tensorweld.frontends.paddle.operators import OPERATORS
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.support.errors import ArgumentError

Count = int
Doubled = Annotated[int, "doubled"]
CONVERTERS = by_type({int: int, Doubled: lambda text: 2 * int(text), Size: len, Shape: tuple})


def converted(annotation, argument):
    def function(x): ...

    function.__annotations__["x"] = annotation
    return Binder(function, CONVERTERS).converted("x", argument)


@pytest.mark.parametrize("annotation", [int, "int", "Count", int | None, "None | Count", Optional[int]])  # noqa: UP045
def test_a_type_is_found_however_it_is_spelled(annotation):
    assert converted(annotation, "21") == 21


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [(Doubled, 42), ("Doubled | None", 42), (Size, 2), ("Size | None", 2), (Shape, ("2", "1")), (float, "21")],
)
def test_each_type_has_its_own_conversion(annotation, expected):
    assert converted(annotation, "21") == expected


def test_none_passes_only_where_it_is_allowed():
    assert converted(int | None, None) is None
    with pytest.raises(TypeError):
        converted(int, None)


def test_defaults_and_variadic_arguments_are_converted():
    def function(plain, *numbers: int, last: Doubled = "4"): ...

    binder = Binder(function, CONVERTERS)
    bound = binder.bind("function", ["1", "2", "3"], {})
    assert (bound.args, bound.kwargs) == (("1", 2, 3), {"last": 8})
    with pytest.raises(ArgumentError, match="function takes plain, numbers, last: missing"):
        binder.bind("function", [], {})


def test_an_annotation_is_read_only_when_it_is_needed():
    def function(x: int, y: "Undefined"): ...  # noqa: F821

    binder = Binder(function, CONVERTERS)
    assert binder.converted("x", "1") == 1
    with pytest.raises(ArgumentError, match="annotation of y in function"):
        binder.converted("y", 1)


def test_every_argument_of_a_paddle_op_has_a_reader():
    for operator in OPERATORS.values():
        for name in filter(operator.takes, operator.binder.parameters):
            assert name.startswith("_") or operator.binder.converter(name), f"{name} of {operator.name}"
