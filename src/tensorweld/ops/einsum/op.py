"""Einsum, as a composite of matrix products and sums.

In the IR its equation is explicit, and all axes with one label have one size. It stays one node until it is
compiled, because the best order of its steps depends on the sizes.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import Contract, Form
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import logic
from tensorweld.ops.arithmetic import make_complex
from tensorweld.ops.creation import positions, uniform_value
from tensorweld.ops.einsum.equation import Equation, parse
from tensorweld.ops.einsum.order import Step, choose_order
from tensorweld.ops.einsum.terms import Term, contract
from tensorweld.ops.elementwise import astype, conjugate, select, shared_dtype
from tensorweld.ops.views import broadcast_to, reshape
from tensorweld.support.errors import ShapeError


def _split(equation: str) -> tuple[list[str], str]:
    inputs, output = equation.split("->")
    return inputs.split(","), output


def _is_explicit(equation: Any) -> bool:
    if not isinstance(equation, str) or not re.fullmatch("[A-Za-z,]*->[A-Za-z]*", equation):
        return False
    terms, output = _split(equation)
    return len(set(output) & set("".join(terms))) == len(output)


def _infer(*operands: TensorType, equation: str) -> TensorType:
    terms, output = _split(equation)
    sizes = {label: size for term, operand in zip(terms, operands) for label, size in zip(term, operand.shape)}
    if [tuple(map(sizes.get, term)) for term in terms] != [operand.shape for operand in operands]:
        raise ShapeError(f"einsum {equation!r} does not fit {', '.join(map(str, operands))}")
    return TensorType(shared_dtype("einsum", operands), tuple(sizes[label] for label in output))


def _label_sizes(equation: Equation, terms: Sequence[str], operands: Sequence[Value]) -> dict[str, Size]:
    """Sizes broadcast between operands, but not along a diagonal."""
    builder = current_builder()
    sizes: dict[str, Size] = {}
    owners: dict[str, int] = {}  # The operand that gave each label its size.
    for position, (term, operand) in enumerate(zip(terms, operands)):
        for axis, label in enumerate(term):
            size, known = operand.shape[axis], sizes.get(label, 1)
            subject = f"{equation}: {equation.name(label)} has size "
            here = (size, f" in operand {position}, of shape ", operand.shape)
            if (first := term.index(label)) < axis:
                message = (subject, operand.shape[first], " and also size ", *here)
                builder.require(equal(operand.shape[first], size), ShapeError, *message)
                continue
            owner = owners.get(label, position)
            there = (known, f" in operand {owner}, of shape ", operands[owner].shape)
            sizes[label] = builder.broadcast_sizes(known, size, subject, *there, ", but size ", *here)
            if builder.with_hints(known) == 1:
                owners[label] = position
    return {label: builder.resolve(size) for label, size in sizes.items()}


def _build(op: Op, *operands: Value, equation: str | Equation) -> Value:
    """NumPy's grammar and broadcasting."""
    builder = current_builder()
    written = parse(equation) if isinstance(equation, str) else equation
    terms, output = written.spell_out([builder.with_hints(operand.shape) for operand in operands])
    sizes = _label_sizes(written, terms, operands)
    fitted = []
    for term in map(Term, operands, terms):
        # Dropping an axis that would be stretched saves multiplying the same elements again and again.
        stretched = [label for label in term.labels if term.count(label) == 1 != sizes[label]]
        kept = term.summed_over(stretched)
        fitted.append(Term(broadcast_to(kept.value, [sizes[label] for label in kept.labels]), kept.labels))
    explicit = ",".join(term.labels for term in fitted) + "->" + output
    return builder.emit(op, [term.value for term in fitted], equation=explicit)


def _real_if_promoted(x: Value) -> Value:
    """By now, a real operand that was cast to complex is a pair whose imaginary part is zero."""
    if x.node and x.op is make_complex and uniform_value(x.node.operands[1]) == 0:
        return x.node.operands[0]
    return x


def _summed_next(terms: Sequence[Term], steps: Sequence[Step]) -> str:
    """What the next new term will be summed over, ordered as in its partner if that exists already."""
    for step in steps:
        if len(terms) in (step.first, step.second):
            order = terms[step.first].labels if step.first < len(terms) else sorted(step.summed)
            return "".join(label for label in order if label in step.summed)
    return ""


def _decompose(*operands: Value, equation: str) -> Value:
    labels, output = _split(equation)
    terms = [Term(_real_if_promoted(x), own).untransposed().diagonal() for x, own in zip(operands, labels)]
    sizes = {label: term.count(label) for term in terms for label in term.labels}

    # A label of size 1, or one that only a single operand has, takes no part in any product.
    uses = Counter("".join(term.labels for term in terms) + output)
    idle = {label for label, size in sizes.items() if size == 1 or uses[label] == 1}
    terms = [term.summed_over(idle) for term in terms]
    wanted = "".join(label for label in output if label not in idle)

    steps = choose_order([term.labels for term in terms], wanted, sizes, current_builder().graph.hints)
    for step in steps:
        result = contract(
            terms[step.first],
            terms[step.second],
            step.summed,
            output=wanted if step is steps[-1] else None,
            summed_next=_summed_next(terms, steps),
        )
        terms.append(result)
    return astype(terms[-1].arranged(output), operands[0].dtype)


def _reference(*operands: Array, equation: str) -> Any:
    return np.einsum(equation, *operands, optimize=len(operands) > 1)


def _derivative(gradient: Value, _: Value, *operands: Value, equation: str) -> list[Value]:
    """For each operand, the einsum of the gradient with the others, laid on that operand's diagonal."""
    terms, output = _split(equation)
    shares = []
    for position, (own, operand) in enumerate(zip(terms, operands)):
        others = [each for each in range(len(terms)) if each != position]
        inputs = [output, *(terms[each] for each in others)]
        kept = "".join(label for label in dict.fromkeys(own) if label in "".join(inputs))
        factors = [gradient, *(conjugate(operands[each]) for each in others)]
        share = current_builder().emit(einsum, factors, equation=f"{','.join(inputs)}->{kept}")
        firsts = [
            size if label in kept and own.index(label) == axis else 1
            for axis, (label, size) in enumerate(zip(own, operand.shape))
        ]
        share = broadcast_to(reshape(share, shape=tuple(firsts)), operand.shape)
        for axis, label in enumerate(own):
            if (first := own.index(label)) < axis:
                counts = (positions(share.shape, each) for each in (first, axis))
                share = select(logic.equal(*counts), share, 0)
        shares.append(share)
    return shares


einsum: Op = Op(
    name="einsum",
    kind=Kind.COMPOSITE,
    contract=Contract(1, {"equation": Form("an explicit equation", _is_explicit)}, is_variadic=True),
    infer=_infer,
    reference=_reference,
    decompose=_decompose,
    derivative=_derivative,
    build=_build,
    promotes=slice(None),
    widens=True,
)
