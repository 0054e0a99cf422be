"""Leaves only primitives over real dtypes.

Composites give way to their decompositions, float16 and bfloat16 are computed in float32, and complex values
become pairs. A split value stands in the graph as `complex(real, imag)`, which each consumer takes apart
again, so such a node survives only where a complex value has to be stored.
"""

from __future__ import annotations

from tensorweld.ir.dtypes import Category, is_a, is_narrow, part_dtype
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import REGISTRY, Graph, Node, Value
from tensorweld.ir.graph.rewrite import Replacement, Rule, rewrite
from tensorweld.ops.arithmetic import imag, make_complex, real
from tensorweld.ops.creation import literal, number
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.indexing import scatter
from tensorweld.ops.linalg.choosing import can_do_without_lapack
from tensorweld.ops.parts import Parts
from tensorweld.passes.simplify import SIMPLIFICATIONS
from tensorweld.support.errors import DTypeError


def _widen(node: Node) -> Value | None:
    """Each op rounds its own result, as in NumPy, so no value depends on what was fused."""
    if not any(is_narrow(operand.dtype) for operand in node.operands):
        return None
    operands = list(map(widened, node.operands))
    return astype(current_builder().emit(node.op, operands, **node.attributes), node.result.dtype)


def _decompose(node: Node) -> Replacement:
    assert node.op.decompose is not None
    with current_builder().within_composite(node.op):
        regions = {"regions": node.regions} if node.regions else {}
        replacement: Replacement = node.op.decompose(*node.operands, **node.attributes, **regions)
        return replacement


def _is_complex(value: Value) -> bool:
    return is_a(value.dtype, Category.COMPLEX)


def _parts(z: Value) -> Parts:
    return Parts(*z.node.operands) if z.node and z.op is make_complex else Parts(real(z), imag(z))


def _split(node: Node) -> Value | None:
    if node.op.keeps_complex or not any(map(_is_complex, (*node.operands, *node.results))):
        return None
    if node.op is literal:
        value, dtype = node.attributes["value"], part_dtype(node.result.dtype)
        return make_complex(*(number(part, dtype) for part in (value.real, value.imag)))
    reads_stored = node.op in (real, imag) and node.operands[0].op is not make_complex
    # An update of a stored array stays whole, so that it can be made in place.
    updates_stored = node.op is scatter and node.attributes["mode"] in ("set", "add")
    updates_stored = updates_stored and node.operands[0].op is not make_complex
    if reads_stored or updates_stored or (node.op.on_parts is None and node.op.decompose):
        return None
    if node.op.on_parts is None:
        raise DTypeError(f"{node.op} does not take complex numbers")
    operands = [_parts(operand) if _is_complex(operand) else operand for operand in node.operands]
    result: Value | Parts = node.op.on_parts(node.op, *operands, **node.attributes)
    return make_complex(*result) if isinstance(result, Parts) else result


def decompose(graph: Graph, *, has_procedures: bool = True) -> Graph:
    def lowered(node: Node) -> Replacement:
        return _decompose(node) if has_procedures or not can_do_without_lapack(node) else None

    ops = REGISTRY.values()
    rules = (
        Rule(tuple(op for op in ops if op.widens), _widen),
        Rule(tuple(op for op in ops if (op.lower or op.decompose) and op is not make_complex), _split),
        Rule(tuple(op for op in ops if op.decompose), lowered),
    )
    return rewrite(graph, (*rules, *SIMPLIFICATIONS))


def expand_composites(graph: Graph) -> Graph:
    """Decomposes only the ops that have no NumPy reference of their own."""
    composites = tuple(op for op in REGISTRY.values() if op.decompose and not op.reference)
    if not any(node.op in composites for node in graph.walk()):
        return graph
    return rewrite(graph, [Rule(tuple(op for op in composites if op.widens), _widen), Rule(composites, _decompose)])
