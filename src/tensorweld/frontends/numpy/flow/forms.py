"""What a variable may hold where paths meet, and the graph values that carry it there.

    3 and 3             Same(3)                        no values
    3 and x.shape[0]    Number(int)                    one int64
    (0, x) and (1, y)   Parts(Number(int), Array)      an int64 and an array
    None and 0.5        Options(Same(None), Same(0.5)) a tag, which says which

A form is never wider than the paths make it, so no number changes its type by meeting another.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tensorweld.frontends.numpy.flow.items import Refused
from tensorweld.frontends.numpy.flow.parts import Outline
from tensorweld.ir.dtypes import DType, float32, float64, int64
from tensorweld.ir.shapes.symbolic import Size

_BY_VALUE = (bool, int, float, complex, str, bytes, range, Refused, np.generic, np.dtype)


@dataclass(frozen=True, eq=False)
class Same:
    """One thing, which exists outside the region."""

    item: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Same) or type(self.item) is not type(other.item):
            return False
        is_value = issubclass(type(self.item), _BY_VALUE)
        return self.item is other.item or (is_value and repr(self.item) == repr(other.item))


@dataclass(frozen=True)
class Number:
    """A Python number if it `is_weak`, and else a NumPy scalar."""

    dtype: DType
    is_weak: bool
    is_natural: bool = False


@dataclass(frozen=True)
class Array:
    """A size is None where it differs between the paths. Forms with one `token` are one array."""

    dtype: DType
    shape: tuple[Size | None, ...]
    is_row_major: bool
    is_writable: bool
    token: Hashable = None


@dataclass(frozen=True)
class Parts:
    """A container or object that is made anew. With `is_linked`, it is a copy of an older one on some path."""

    outline: Outline
    forms: tuple[Form, ...]
    token: Hashable = None
    is_linked: bool = False


@dataclass(frozen=True)
class Listed:
    """A list of any length."""

    cls: type
    element: Form
    room: int = 0
    token: Hashable = None
    is_linked: bool = False


@dataclass(frozen=True)
class Options:
    forms: tuple[Form, ...]


Form: TypeAlias = Same | Number | Array | Parts | Listed | Options
NO_FORM: Form = Options(())


def options_of(form: Form) -> tuple[Form, ...]:
    return form.forms if isinstance(form, Options) else (form,)


def can_be_listed(form: Form) -> bool:
    """Whether any number of them can be stacked. An object that can change would lose its identity."""
    if isinstance(form, Array):
        return None not in form.shape and form.token is None
    if isinstance(form, Parts):
        return form.outline.is_immutable and all(map(can_be_listed, form.forms))
    return all(map(can_be_listed, form.forms)) if isinstance(form, Options) else not isinstance(form, Listed)


def holder_among(forms: Sequence[Form]) -> int | None:
    """The position of a NumPy scalar whose dtype all the others, as Python's numbers, would take on meeting it."""
    strong = [at for at, each in enumerate(forms) if isinstance(each, Number) and not each.is_weak]
    if len(forms) < 2 or len(strong) != 1:
        return None
    dtype = forms[strong[0]].dtype  # type: ignore[union-attr]
    kinds = "bif" if dtype in (float32, float64) else "bi" if dtype == int64 else ""

    def kind_of(form: Form) -> str:
        if isinstance(form, Same) and type(form.item) in (bool, int, float) and not 2**24 <= abs(form.item) < math.inf:
            return np.asarray(form.item).dtype.kind
        return form.dtype.kind if isinstance(form, Number) else "?"

    return strong[0] if all(kind_of(each) in kinds for each in forms) else None
