"""`explain`, as text or as a page."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from tensorweld.cli.files import require_writable, writing
from tensorweld.cli.model_run import ModelRun
from tensorweld.cli.terminal import Report
from tensorweld.support.errors import ArgumentError


def explain_call(call: ModelRun, html: Path | None) -> Report:
    if html is not None:
        require_writable(html, call.path)
        if not call.options.backend.makes_kernels:
            raise ArgumentError(f"the {call.options.device} device has no kernels to draw")
    with call.compiling():
        explanation = call.model.explain(call.inputs)
    kernels = [{"number": number, **asdict(kernel)} for number, kernel in enumerate(explanation.kernels)]
    facts = {"kernels": kernels, "arena_bytes": explanation.arena_bytes, "files": [str(html)] if html else []}
    if html is None:
        return Report(facts, [explanation])
    from tensorweld.cli.picture.page import draw

    page = draw(call)
    with writing(html) as file:
        file.write(page.encode())
    return Report(facts, [f"wrote {html}"])
