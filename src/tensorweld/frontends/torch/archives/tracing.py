"""Has PyTorch trace an archive's graph down to the ops that we translate, as it does for `torch.compile`.

The sizes are those of one call, or else the export's own. What tracing assumes of them becomes guards, and a call
that fails those is traced anew.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
from torch._dynamo.source import ConstantSource
from torch._export.serde.serialize import deserialize_scalar_type
from torch._functorch.aot_autograd import aot_export_module
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.fx.traceback import preserve_node_meta

from tensorweld.frontends.torch.archives.contents import Archive, variant
from tensorweld.frontends.torch.archives.expressions import computed, symbol_name
from tensorweld.frontends.torch.archives.replaying import decoded, name_in, replayed
from tensorweld.frontends.torch.decompositions import decompositions
from tensorweld.frontends.torch.symbols import Symbols
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import require_between
from tensorweld.support.errors import ShapeError, TensorweldError, UnsupportedError

_LARGEST = 2**62


def declared_sizes(archive: Archive, name: str) -> list[Any]:
    """Of a tensor, or the one that an integer is."""
    tensor = archive.graph["tensor_values"].get(name)
    return list(tensor["sizes"]) if tensor else [archive.graph["sym_int_values"][name]]


def _hint(size: Mapping[str, Any]) -> int:
    return int(size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"])


class _Replay(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, graph: Any) -> None:
        super().__init__()
        self._graph = graph

    def forward(self, *arguments: Any) -> Any:
        with preserve_node_meta():
            return replayed(self._graph, *arguments)


class Tracing:
    """`sizes` are ours for each of the user's inputs."""

    def __init__(self, archive: Archive, sizes: Mapping[str, list[Size]]) -> None:
        self._archive, self._builder = archive, current_builder()
        self._environment, self._symbols = ShapeEnv(), Symbols(self._builder)
        self._hints: dict[Any, int] = {}
        self._named: dict[str, Any] = {}
        self._require_declared(sizes)
        self._shapes = {
            name: list(map(self._their_size, ours, declared_sizes(archive, name))) for name, ours in sizes.items()
        }

    def _require_declared(self, sizes: Mapping[str, list[Size]]) -> None:
        """The export may rely on the ranges of its sizes, and on those with one name being equal."""
        ranges = self._archive.program["range_constraints"]
        first: dict[str, Size] = {}
        for name, ours in sizes.items():
            for axis, (size, declared) in enumerate(zip(ours, declared_sizes(self._archive, name))):
                if "as_expr" in declared and (symbol := symbol_name(declared["as_expr"]["expr_str"])):
                    message = f"expected size {axis} of {name} to be "
                    other = first.setdefault(symbol, size)
                    self._builder.require(equal(size, other), ShapeError, message, other, f" like {symbol}, got ", size)
                    low, high = (ranges.get(symbol, {}).get(end) for end in ("min_val", "max_val"))
                    # The export writes 2 where the user set no lower end, and PyTorch then accepts 0 and 1 too.
                    low = low if (low or 0) > 2 else 0
                    self._builder.require(at_least(size, low), ShapeError, f"{message}at least {low}, got ", size)
                    if high is not None and high < _LARGEST:
                        require_between(size, 0, high, ShapeError, f"{message}at most {high}, got ", size)

    def _their_size(self, size: Size, declared: Mapping[str, Any]) -> Any:
        size = self._builder.resolve(size)
        known = next((theirs for theirs, ours in self._named.values() if ours == size), None)
        if known is None:
            hint = self._builder.with_hints(size)
            hint = hint if isinstance(hint, int) else max(_hint(declared), 2)
            if isinstance(size, int) or hint < 2:
                known = self._builder.pin(size)
            else:
                source = ConstantSource(f"size{len(self._hints)}")
                symbol = self._environment.create_symbol(hint, source, DimDynamic.DYNAMIC)
                known = self._environment.create_symintnode(symbol, hint=hint)
                self._hints[symbol], self._symbols.known[symbol] = hint, size
        if "as_expr" in declared:
            self._named.setdefault(declared["as_expr"]["expr_str"], (known, size))
        return known

    def module(self) -> GraphModule:
        """It takes all the graph's inputs, and gives the user's outputs."""
        with FakeTensorMode(shape_env=self._environment, allow_fallback_kernels=False):
            arguments = list(map(self._argument, self._archive.graph["inputs"]))
        self._require_guards(arguments)
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad(), torch.backends.mkldnn.flags(enabled=False):
                module, signature = aot_export_module(
                    _Replay(self._archive.graph), arguments, decompositions=decompositions(), trace_joint=False
                )
        except TensorweldError:
            raise
        except Exception as error:
            raise UnsupportedError(f"PyTorch cannot trace the graph: {str(error).strip().splitlines()[0]}") from error
        if signature.user_inputs_to_mutate:
            inputs = dict(zip(signature.user_inputs, map(name_in, self._archive.graph["inputs"])))
            written = [inputs[each] for each in signature.user_inputs_to_mutate.values()]
            raise UnsupportedError(f"a model that changes its inputs or its state is not supported: {written}")
        for guard in self._environment.guards:
            self._symbols.guard(guard.expr, self._hints)
        return _without_tokens(module, len(signature.input_tokens))

    def _argument(self, argument: Mapping[str, Any]) -> Any:
        if (name := name_in(argument)) is None:
            return decoded(argument, {})
        if (meta := self._archive.graph["tensor_values"].get(name)) is None:
            return self._shapes[name][0]
        shape = self._shapes[name] if name in self._shapes else self._archive.weights[name].shape
        # A view in the graph may need the order that the axes had in memory.
        order = sorted(range(len(shape)), key=lambda axis: -_hint(meta["strides"][axis]))
        is_dense = all(map(_hint, meta["strides"]))
        dtype = deserialize_scalar_type(meta["dtype"])
        return torch.empty_permuted(shape, order if is_dense else sorted(order), dtype=dtype)

    def _require_guards(self, arguments: list[Any]) -> None:
        """Asking whether one holds makes it a guard of this trace."""
        names = {symbol: theirs for source, (theirs, _) in self._named.items() if (symbol := symbol_name(source))}
        for name, shape in self._shapes.items():
            for size, declared in zip(shape, declared_sizes(self._archive, name)):
                if "as_expr" in declared:
                    self._require_derived(name, size, declared["as_expr"]["expr_str"], names)
        kinds = (variant(each)[0] for each in self._archive.signature["input_specs"])
        users = [each for each, kind in zip(arguments, kinds) if kind in ("user_input", "constant_input")]
        call = self._archive.program["graph_module"]["module_call_graph"][0]["signature"]
        positional, keywords = _nested(json.loads(call["in_spec"])[1], iter(users)).values()
        named = dict(zip(call["forward_arg_names"] or (), positional.values())) | keywords
        for name, each in list(named.items()):
            starred = re.fullmatch(r"(.+)_(\d+)", name)  # As the export names what `*args` takes.
            if starred and isinstance(group := named.setdefault(starred[1], {}), dict):
                group.setdefault(int(starred[2]), each)
        scope = {"args": positional, "kwargs": keywords, "flat_args": users} | named
        for guard in self._archive.program.get("guards_code") or ():
            if not computed(guard, {"L": scope}):
                raise ShapeError(f"the model was exported only for inputs with {guard}")

    def _require_derived(self, name: str, size: Any, source: str, names: dict[str, Any]) -> None:
        """Such as `2 * batch`. If no input has the symbol itself as a size, this one defines it."""
        try:
            wanted = computed(source, names)
        except KeyError as missing:
            start, second = (computed(source, names | {missing.args[0]: each}) for each in (0, 1))
            names[missing.args[0]] = (size - start) // (second - start)
            wanted = computed(source, names)
        if size != wanted:
            raise ShapeError(
                f"expected a size of {name} to be {int(wanted)}, as the export derives it, got {int(size)}"
            )


def _without_tokens(module: GraphModule, count: int) -> GraphModule:
    """Tokens keep checks in order, which ours stay in anyway."""
    graph = module.graph
    graph.output_node().args = (cast(Any, graph.output_node().args[0])[count:],)
    for node in reversed(graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects)):
        for user in list(node.users):
            graph.erase_node(user)
        node.target, node.args = node.args[1], node.args[2:]
    for node in graph.find_nodes(op="placeholder")[:count]:
        graph.erase_node(node)
    return module


def _nested(spec: Mapping[str, Any], leaves: Iterator[Any]) -> Any:
    """The arguments as the user passes them, with a dict for every container."""
    if spec["type"] is None:
        return next(leaves)
    children = [_nested(each, leaves) for each in spec["children_spec"]]
    has_keys = spec["type"] in ("builtins.dict", "collections.OrderedDict")
    return dict(zip(json.loads(spec["context"]), children) if has_keys else enumerate(children))
