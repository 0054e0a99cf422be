"""A session's profile, in the trace format that ONNX Runtime writes and Chrome reads."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorweld.runtime.models.model import Model


class Profiler:
    """Every run is an event. The first of each shape is followed by its kernels, as `Model.profile` times them."""

    def __init__(self, prefix: str) -> None:
        self.started_at = time.time_ns()
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.started_at // 10**6 % 1000:03}.json")
        self._events: list[dict[str, Any]] = []
        self._seen: set[Any] = set()

    def _now(self) -> int:
        return (time.time_ns() - self.started_at) // 1000

    def _add(self, category: str, name: str, start: float, duration: float, **details: str) -> None:
        place = {"pid": 0, "tid": threading.get_native_id(), "ts": round(start), "dur": round(duration)}
        self._events.append({"cat": category, **place, "ph": "X", "name": name, "args": details})

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = self._now()
        yield
        self._add("Session", name, start, self._now() - start)

    def add_kernels(self, model: Model, feed: Mapping[str, Any], provider: str) -> None:
        if (key := (model, *(getattr(each, "shape", None) for each in feed.values()))) in self._seen:
            return
        self._seen.add(key)
        start = float(self._now())
        for number, each in enumerate(model.profile(feed).kernels):
            details = {"op_name": each.kernel.summary, "nodes": ", ".join(each.kernel.locations), "provider": provider}
            self._add("Node", f"{each.kernel.kind}_{number}_kernel_time", start, each.seconds * 1e6, **details)
            start += each.seconds * 1e6

    def finish(self) -> str:
        self._path.write_text(json.dumps(self._events, indent=1), encoding="utf-8")
        return str(self._path)
