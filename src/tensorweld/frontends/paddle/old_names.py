"""The table that maps the legacy format's ops onto the translations of PIR's.

    old("reshape2", "reshape", shape="ShapeTensor Shape shape")

Each keyword is a parameter of the translation, with the slots and attributes that may supply it; the first that the
op has wins. Any other parameter, such as `out_size`, is looked for as `OutSizeTensor`, `OutSizeTensorList` and
`OutSize`, in any case, and last under its own name. So an op that kept its names needs no row. Its result is the
slot `Out`, `Output` or `Y`, unless `results` lists the slots in PIR's order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tensorweld.frontends.paddle.program import Variable
from tensorweld.frontends.paddle.table import OPERATORS, Operator
from tensorweld.support.errors import FileFormatError, UnsupportedError

_Slots: TypeAlias = Mapping[str, list[Variable]]

_USUAL_RESULTS = ("Out", "Output", "Y", "out", "output")
# Every op carries settings for back ends. These never change its results.
_HINTS = frozenset(
    "use_mkldnn use_onednn mkldnn_data_type use_quantizer use_addto exhaustive_search workspace_size_MB "
    "place_type x_data_format y_data_format deterministic is_test is_sparse is_distributed remote_prefetch "
    "trainer_id slot epmap height_sections table_names grad_inplace force_fp32_output Scale_in "
    "Scale_in_eltwise Scale_out Scale_weights Scale_x Scale_y out_threshold op_dist_id".split()
)
# These do, in programs that Paddle's own optimiser has fused, unless they are zero or empty.
_FUSIONS = ("fuse_", "fused_")


@dataclass(frozen=True)
class OldOp:
    """`adapt` may change the inputs and attributes, by their old names, before they are mapped."""

    new_name: str
    sources: Mapping[str, str] = field(default_factory=dict)
    result_slots: str = ""
    ignored: str = ""
    adapt: Callable[[dict[str, Any]], None] | None = None

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.new_name]

    def arguments(self, inputs: _Slots, outputs: _Slots, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """A row may also name an output as a source, if the op updates that variable."""
        named = {name for listed in self.sources.values() for name in listed.split()}
        given = {**attributes, **inputs, **{name: each for name, each in outputs.items() if name in named}}
        if self.adapt:
            self.adapt(given)
        arguments, understood = {}, set(self.ignored.split())
        for name in filter(self.operator.takes, self.operator.binder.parameters):
            offered = self._candidates(name, given)
            understood.update(offered)
            if offered and not name.startswith("_"):
                arguments[name] = given[offered[0]]
        if unknown := [name for name, item in given.items() if name not in understood and self._matters(name, item)]:
            raise UnsupportedError(f"the inputs or attributes {unknown} are not supported")
        return arguments

    def _candidates(self, parameter: str, given: Mapping[str, Any]) -> list[str]:
        if parameter in self.sources:
            return [name for name in self.sources[parameter].split() if name in given]
        spellings = [_plain(parameter) + suffix for suffix in ("tensor", "tensorlist", "")]
        found = [name for spelling in spellings for name in given if _plain(name) == spelling]
        return sorted(found, key=lambda name: not isinstance(given[name], list))

    def _matters(self, name: str, item: Any) -> bool:
        is_off = name.startswith(_FUSIONS) and not item
        return not (is_off or name in _HINTS or self.operator.ignores(name))

    def results(self, outputs: _Slots) -> list[list[Variable]]:
        slots = self.result_slots.split() or [name for name in _USUAL_RESULTS if name in outputs][:1]
        if outputs and not slots:
            raise FileFormatError(f"expected the result in a slot named Out, got {list(outputs)}")
        return [outputs.get(name, []) for name in slots]


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


OLD_OPS: dict[str, OldOp] = {}


def old(
    name: str,
    new_name: str | None = None,
    /,
    *,
    results: str = "",
    ignores: str = "",
    adapt: Callable[[dict[str, Any]], None] | None = None,
    **sources: str,
) -> None:
    assert name not in OLD_OPS, f"{name} is mapped twice"
    OLD_OPS[name] = OldOp(new_name or name, sources, results, ignores, adapt)


def old_op(name: str) -> OldOp | None:
    return OLD_OPS.get(name) or (OldOp(name) if name in OPERATORS else None)
