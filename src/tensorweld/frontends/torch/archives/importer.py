"""A `torch.export` archive as a source of graph IR."""

from __future__ import annotations

import contextlib
import operator
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from torch._export.serde.serialize import deserialize_scalar_type
from torch.fx import GraphModule

from tensorweld.frontends.common.operands import from_weight, size_of
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.common.refusals import refuse_operators
from tensorweld.frontends.torch.archives.contents import read_archive, variant
from tensorweld.frontends.torch.archives.expressions import symbol_name
from tensorweld.frontends.torch.archives.replaying import function_named, name_in, nodes_in
from tensorweld.frontends.torch.archives.tracing import Tracing, declared_sizes
from tensorweld.frontends.torch.nodes import calls_in, name_of, place_of
from tensorweld.frontends.torch.operators import translation_of
from tensorweld.frontends.torch.table import as_value
from tensorweld.frontends.torch.tensors import dtype_of
from tensorweld.frontends.torch.translator import CHECKS, Translator
from tensorweld.ir.dtypes import Array, bool_, float64, int64
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.runtime.models.demands import RANDOM_STATE
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.models.sources import Description, ModelSource
from tensorweld.support.errors import FileFormatError, TensorweldError, UnsupportedError

_NUMBERS = {"int": int64, "bool": bool_, "float": float64}


@contextlib.contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except TensorweldError:
        raise
    except (zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError, SyntaxError, AttributeError) as error:
        raise FileFormatError(f"the archive is damaged, or is not from torch.export.save: {error!r}") from error


class ArchiveSource(ModelSource):
    def __init__(self, files: ModelFiles) -> None:
        with _well_formed():
            self._archive = archive = read_archive(files)
            unknown: dict[str, list[str]] = {}
            for node in nodes_in(archive.graph):
                if function_named(node["target"]) is None:
                    unknown.setdefault(node["target"].removeprefix("torch.ops."), []).append(str(node.get("name")))
            refuse_operators(unknown)
            inputs, outputs = (list(map(variant, archive.signature[f"{each}_specs"])) for each in ("input", "output"))
            if others := sorted({kind for kind, _ in outputs} - {"user_output"}):
                raise UnsupportedError(f"a model that changes its inputs or its state is not supported: {others}")
            self.description = Description(
                files.path.name,
                [self._port(spec["arg"]) for kind, spec in inputs if kind == "user_input" and name_in(spec["arg"])],
                [self._port(spec["arg"]) for _, spec in outputs if "as_none" not in spec["arg"]],
            )

    def _port(self, argument: Mapping[str, Any]) -> Port:
        kind, name = variant(argument)[0], name_in(argument) or "constant"
        if kind != "as_tensor":
            return Port(name, _NUMBERS[kind.rpartition("_")[2]], ())
        sizes = declared_sizes(self._archive, name)
        shape = (each["as_int"] if "as_int" in each else symbol_name(each["as_expr"]["expr_str"]) for each in sizes)
        dtype = deserialize_scalar_type(self._archive.graph["tensor_values"][name]["dtype"])
        return Port(name, dtype_of(dtype), tuple(shape))

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Value]:
        archive = self._archive
        items: dict[str | None, Any] = {name: from_weight(data) for name, data in archive.weights.items()}
        sizes = {}
        for name in (port.name for port in self.description.inputs):
            is_tensor = name in archive.graph["tensor_values"]
            items[name] = inputs[name] if is_tensor else size_of(inputs[name], name)
            sizes[name] = list(inputs[name].shape) if is_tensor else [items[name]]
        with _well_formed():
            module = Tracing(archive, sizes).module()
        _refuse_untranslated(module)
        placeholders = module.graph.find_nodes(op="placeholder")
        arguments = [items.get(name_in(each)) for each in archive.graph["inputs"]]
        results = Translator(Keys(inputs.get(RANDOM_STATE)), placeholders).whole(module, arguments)
        pairs = zip((each for each in results if each is not None), self.description.outputs, strict=True)
        return [as_value(each, port.dtype) for each, port in pairs]


def _refuse_untranslated(module: GraphModule) -> None:
    users: dict[str, list[str]] = {}
    for node in calls_in(module.graph.nodes):
        if not (translation_of(node.target) or node.target is operator.getitem or name_of(node) in CHECKS):
            users.setdefault(name_of(node), []).append(place_of(node))
    refuse_operators(users)
