"""Reads einsum equations, in both of NumPy's spellings, and makes everything in them explicit.

For operands of ranks 3 and 2, `...ij,jk` and `[..., 34, 35], [35, 36]` both become `Aij,jk->Aik`.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from tensorweld.support.errors import ArgumentError, ShapeError, UnsupportedError

# In the order of NumPy's numbered labels, which is also the order of an implicit output.
_LETTERS = ascii_uppercase + ascii_lowercase
_DOTS = "*"  # An ellipsis, as one character.


@dataclass(frozen=True)
class Equation:
    """The labels of each operand and of the output, as the user gave them."""

    text: str
    terms: tuple[str, ...]
    output: str | None
    is_numbered: bool = False

    def __str__(self) -> str:
        return f"einsum {self.text!r}"

    def name(self, label: str) -> str:
        """What the user calls a label. One that they did not write stands for an axis of the ellipsis."""
        if label not in "".join(self.terms) + (self.output or ""):
            return "an axis of '...'"
        return f"label {_LETTERS.index(label) if self.is_numbered else repr(label)}"

    def spell_out(self, shapes: Sequence[Sequence[Any]]) -> tuple[list[str], str]:
        """One letter for every axis of the operands, which have these shapes, and of the output."""
        if len(shapes) != len(self.terms):
            raise ArgumentError(f"{self} has terms for {len(self.terms)} operands, but got {len(shapes)}")
        dotted = [self._dotted_rank(position, shape) for position, shape in enumerate(shapes)]
        counts = Counter("".join(self.terms).replace(_DOTS, ""))
        implicit = _DOTS + "".join(sorted(label for label, count in counts.items() if count == 1))
        output = implicit if self.output is None else self.output
        for label in output.replace(_DOTS, ""):
            if label not in counts:
                raise ArgumentError(f"{self}: {self.name(label)} is in the output, but in no operand")
            if output.count(label) > 1:
                raise ArgumentError(f"{self}: {self.name(label)} is in the output more than once")
        most = max(dotted)
        if most and _DOTS not in output:
            position = dotted.index(most)
            raise ShapeError(
                f"{self}: the output needs a '...', since that stands for {most} of the axes of "
                f"operand {position}, of shape {tuple(shapes[position])}"
            )
        spare = "".join(letter for letter in _LETTERS if letter not in counts)[:most]
        if len(spare) < most:
            raise UnsupportedError(f"{self} has more than {len(_LETTERS)} labels, counting the axes of '...'")
        terms = [term.replace(_DOTS, spare[most - rank :]) for term, rank in zip(self.terms, dotted)]
        return terms, output.replace(_DOTS, spare)

    def _dotted_rank(self, position: int, shape: Sequence[Any]) -> int:
        term = self.terms[position]
        labels = term.replace(_DOTS, "")
        if len(labels) > len(shape) or (len(labels) < len(shape) and _DOTS not in term):
            written = [_LETTERS.index(label) for label in labels] if self.is_numbered else repr(labels)
            raise ShapeError(
                f"{self}: the labels {written} are for rank {len(labels)}, "
                f"but operand {position} has shape {tuple(shape)}"
            )
        return len(shape) - len(labels)


def parse(text: str) -> Equation:
    """Reads an equation such as `"ij,jk->ik"`."""
    inputs, *outputs = text.split("->")
    if len(outputs) > 1:
        raise ArgumentError(f"einsum {text!r} has more than one '->'")

    def read(term: str, owner: str) -> str:
        pieces = term.split("...")
        for character in "".join(pieces):
            if character == ".":
                raise ArgumentError(f"einsum {text!r}: {owner} has a '.' that is not part of a '...'")
            if character not in _LETTERS + " ":
                raise ArgumentError(f"einsum {text!r}: labels are letters, but {owner} has {character!r}")
        return _with_one_ellipsis(_DOTS.join(pieces).replace(" ", ""), text, owner)

    terms = tuple(read(term, f"operand {position}") for position, term in enumerate(inputs.split(",")))
    return Equation(text, terms, read(outputs[0], "the output") if outputs else None)


def from_sublists(sublists: Sequence[Sequence[Any]], output: Sequence[Any] | None) -> Equation:
    """Reads labels that are lists of numbers, such as `[0, 1], [1, 2]`."""
    text = ", ".join(map(str, sublists)) + ("" if output is None else f" -> {output}")
    text = text.replace("Ellipsis", "...")

    def read(sublist: Sequence[Any], owner: str) -> str:
        labels = ""
        for item in sublist:
            if item is Ellipsis:
                labels += _DOTS
            elif hasattr(item, "__index__") and (number := operator.index(item)) in range(len(_LETTERS)):
                labels += _LETTERS[number]
            else:
                expected = f"labels are '...' or integers from 0 to {len(_LETTERS) - 1}"
                raise ArgumentError(f"einsum {text!r}: {expected}, but {owner} has {item!r}")
        return _with_one_ellipsis(labels, text, owner)

    terms = tuple(read(sublist, f"operand {position}") for position, sublist in enumerate(sublists))
    return Equation(text, terms, None if output is None else read(output, "the output"), is_numbered=True)


def _with_one_ellipsis(labels: str, text: str, owner: str) -> str:
    if labels.count(_DOTS) > 1:
        raise ArgumentError(f"einsum {text!r}: {owner} has more than one '...'")
    return labels
