"""Replaces composites by primitives, and computes float16 and bfloat16 in float32."""

from __future__ import annotations

from tensorweld.ir.dtypes import float32, is_narrow
from tensorweld.ir.graph import Graph, Node, Value
from tensorweld.ir.op import REGISTRY
from tensorweld.ir.rewrite import Rule, rewrite
from tensorweld.ops.elementwise import astype


def _widen(node: Node) -> Value | None:
    """Each op rounds its own result, as in NumPy, so no value depends on what was fused."""
    if not any(is_narrow(operand.dtype) for operand in node.operands):
        return None
    operands = [
        astype(operand, float32) if is_narrow(operand.dtype) else operand for operand in node.operands
    ]
    return astype(node.result.builder.emit(node.op, operands, **node.attributes), node.result.dtype)


def _decompose(node: Node) -> Value | None:
    assert node.op.decompose is not None
    return node.op.decompose(*node.operands, **node.attributes)


_WIDEN = Rule(tuple(op for op in REGISTRY.values() if op.widens), _widen)
DECOMPOSITIONS = (_WIDEN, Rule(tuple(op for op in REGISTRY.values() if op.decompose), _decompose))


def expand_composites(graph: Graph) -> Graph:
    """Decomposes only the ops that have no NumPy reference of their own."""
    composites = tuple(op for op in REGISTRY.values() if op.decompose and not op.reference)
    if not any(node.op in composites for node in graph.walk()):
        return graph
    return rewrite(graph, [Rule(composites, _widen), Rule(composites, _decompose)])
