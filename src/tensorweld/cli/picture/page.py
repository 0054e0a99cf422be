"""Gathers the facts that `page.js` draws. They enter the page as JSON, and the script only ever makes text of them."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from importlib import resources
from string import Template
from typing import Any

from tensorweld.cli.model_run import ModelRun
from tensorweld.cli.picture.flow import Flow
from tensorweld.cli.picture.folding import find_folds
from tensorweld.cli.terminal import printable, progress
from tensorweld.compiler import reports
from tensorweld.ir.graph.nodes import map_sizes
from tensorweld.ir.shapes.symbolic import Symbol, substitute
from tensorweld.ir.shapes.types import TensorType
from tensorweld.plan.steps import Launch
from tensorweld.runtime.models.demands import RANDOM_STATE


def draw(call: ModelRun) -> str:
    call.run()
    with call.compiling():
        variant, arguments = call.compile()
        variant = variant.inspected()
    plan, graph = variant.executable.plan, variant.traced.graph
    assert plan is not None
    timings = variant.profile(arguments).kernels
    sizes, flow = variant.traced.interface.bind(arguments) or {}, Flow(plan)
    with progress("generating each kernel's code"):
        listings, listing_numbers = _distinct(call.options.backend.listings(plan))
    inputs = [
        _port("input", "random state" if param.name == RANDOM_STATE else param.name or "", param.type, sizes)
        for param in graph.params
    ]
    kernels = [
        _kernel(launch, timing, sizes) | {"number": number, "listing": listing, "place": flow.places.get(launch)}
        for number, (launch, timing, listing) in enumerate(zip(plan.launches, timings, listing_numbers))
    ]
    outputs = [_port("output", port.name, type, sizes) for port, (_, type) in zip(call.model.outputs, plan.results)]
    signatures = [(each["kind"], each["ops"], each["takes"], each["gives"], each["place"]) for each in kernels]
    folds = find_folds([*range(len(inputs)), *signatures], flow.edges)
    return _page(
        {
            "title": printable(variant.traced.name),
            "device": call.options.device,
            "threads": call.threads if call.options.backend.runs_on_host_threads else None,
            "sizes": [[str(symbol), size] for symbol, size in sizes.items()],
            "boxes": [*inputs, *kernels, *outputs],
            "edges": sorted(flow.edges),
            "folds": [fold._asdict() for fold in folds],
            "listings": listings,
        }
    )


def _sized(type: TensorType, sizes: Mapping[Symbol, int]) -> str:
    return str(map_sizes(type, lambda size: substitute(size, sizes)))


def _port(kind: str, name: str, type: TensorType, sizes: Mapping[Symbol, int]) -> dict[str, Any]:
    return {"kind": kind, "summary": printable(name), "gives": [_sized(type, sizes)], "type": str(type)}


def _kernel(launch: Launch, timing: reports.KernelTiming, sizes: Mapping[Symbol, int]) -> dict[str, Any]:
    typed = [(each in launch.kernel.written, value.type) for each, value in zip(launch.kernel.buffers, launch.values)]
    takes, gives = (
        tuple(_sized(type, sizes) for is_written, type in typed if is_written is wanted) for wanted in (False, True)
    )
    facts = asdict(timing)
    return {**facts.pop("kernel"), **facts, "summary": timing.kernel.summary, "takes": takes, "gives": gives}


def _distinct(listings: list[dict[str, str]]) -> tuple[list[dict[str, str]], list[int]]:
    """The code of each distinct kernel, and which of those each launch runs."""
    numbers: dict[tuple[tuple[str, str], ...], int] = {}
    chosen = [numbers.setdefault(tuple(each.items()), len(numbers)) for each in listings]
    return list(map(dict, numbers)), chosen


def _page(facts: dict[str, Any]) -> str:
    template, style, script = (
        (resources.files(__package__) / f"page.{suffix}").read_text(encoding="utf-8")
        for suffix in ("html", "css", "js")
    )
    data = json.dumps(facts, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")  # So no tag can end it.
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    return Template(template).substitute(policy=policy, style=style, script=script, data=data)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
