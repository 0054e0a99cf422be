"""A program's loops, branches and returns to Python, as `explain()` words them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops.control import cond
from tensorweld.ops.effects import python_call, unwind
from tensorweld.plan.steps import CallHost, Fork, Launch, Nest, Plan, Repeat, Step, Unwind
from tensorweld.support.errors import Location

_INDENT = "    "


def _at(location: Location | None) -> str:
    return f" at {location}" if location and location.text else ""


@dataclass
class Structure:
    loops: list[str] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)

    @classmethod
    def of_graph(cls, graph: Graph) -> Structure:
        found = cls()
        for node in graph.walk():
            if node.op is cond:
                found._add_branch(node.location)
            elif node.regions:
                found._add_loop(node.location, node.attributes.get("limit", node.attributes.get("length")))
            elif node.op is python_call:
                found._add_effect(node.location, node.attributes["label"])
        return found

    def _add_loop(self, location: Location | None, limit: Size | None, way: str = "") -> str:
        count = "" if limit is None else f", at most {limit} times"
        self.loops.append(f"loop{_at(location)}{count}{f' ({way})' if way else ''}")
        return self.loops[-1]

    def _add_branch(self, location: Location | None) -> str:
        self.branches.append(f"branch{_at(location)}")
        return self.branches[-1]

    def _add_effect(self, location: Location | None, label: str) -> str:
        self.effects.append(f"return to Python for {label}{_at(location)}")
        return self.effects[-1]

    def outline(self, plan: Plan, kernels: Mapping[Launch, Sequence[str]]) -> list[str]:
        """Each kernel's lines, nested under its loops and branches. Those are noted on the way."""
        self._sites = plan.sites
        lines = list(self._lines(plan, kernels, ""))
        if count := sum(site.op_name == unwind.name for site in plan.sites):
            hidden = sum(len(step.bodies[0].launches) for step in plan.walk() if isinstance(step, Unwind))
            places = "1 place" if count == 1 else f"{count} places"
            rest = f"; {hidden} of the kernels, not shown, can run only then" if hidden else ""
            lines += ["", f"on an error in {places}, the state goes back to Python{rest}"]
        return lines

    def _within_nest(self, steps: Sequence[Step], ways: Mapping[Repeat, str], indent: str) -> Iterator[str]:
        for step in steps:
            if isinstance(step, CallHost):
                site = self._sites[step.site]
                native = site.call and site.call.native
                lines = [f"call {native}{_at(site.location)}"] if native else self._host_call(step)
                yield from (indent + each for each in lines)
            elif isinstance(step, Fork | Repeat):
                yield indent + (
                    self._add_loop(step.location, step.limit, ways[step])
                    if isinstance(step, Repeat)
                    else self._add_branch(step.location)
                )
                yield from self._within_nest(
                    [each for body in step.bodies for each in body.steps], ways, indent + _INDENT
                )

    def _host_call(self, step: CallHost) -> list[str]:
        site = self._sites[step.site]
        return (
            [self._add_effect(site.location, site.call.label)] if site.call and site.op_name == python_call.name else []
        )

    def _lines(self, plan: Plan, kernels: Mapping[Launch, Sequence[str]], indent: str) -> Iterator[str]:
        for step in plan.steps:
            if isinstance(step, Launch):
                yield from ("", *(indent + line for line in kernels[step]))
                if isinstance(step, Nest):
                    yield from self._within_nest([step.loop], step.ways, indent + _INDENT)
            elif isinstance(step, CallHost):
                yield from (line for each in self._host_call(step) for line in ("", indent + each))
            elif isinstance(step, Fork | Repeat):
                head = (
                    self._add_loop(step.location, step.limit, step.way)
                    if isinstance(step, Repeat)
                    else self._add_branch(step.location)
                )
                for title, body in zip((head, "else"), step.bodies):
                    inner = list(self._lines(body, kernels, indent + _INDENT))
                    if inner or title is head:
                        yield from ("", f"{indent}{title}:", *(inner[1:] or [f"{indent}{_INDENT}no kernels"]))
