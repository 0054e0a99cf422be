"""Makes `import onnxruntime` give tensorweld's session, for code that cannot be edited.

If the real package is there, it answers with our objects for the names that we have. Its tools, such as the quantiser,
still see its own, since they run its optimiser. If it is not there, modules are made in its image.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import multiprocessing.spawn
import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorweld.onnx as ours
from tensorweld.onnx import errors

_NAME = "onnxruntime"
_SESSIONS = f"{_NAME}.capi.onnxruntime_inference_collection"


@cache
def install() -> None:
    """It holds for this process, and for those that `multiprocessing` starts from it."""
    served = {name: getattr(ours, name) for name in ours.__all__ if name not in ("backend", "install")}
    if importlib.util.find_spec(_NAME) is None:
        _make_modules(served)
    else:
        _redirect(served)
    sys.modules[f"{_NAME}.backend"] = backend = _LateBackend(f"{_NAME}.backend")
    vars(sys.modules[_NAME])["backend"] = backend
    _pass_on_to_children()


def _redirect(served: dict[str, Any]) -> None:
    """Changing the module's class also reaches whoever has imported it already."""
    folder = os.path.join(importlib.import_module(_NAME).__path__[0], "")

    class Redirected(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            is_ours = name in served and not sys._getframe(1).f_code.co_filename.startswith(folder)
            return served[name] if is_ours and name not in patched else super().__getattribute__(name)

        def __setattr__(self, name: str, value: Any) -> None:
            """A program may put its own class there, as tests and monitors do."""
            patched.add(name)
            super().__setattr__(name, value)

    patched: set[str] = set()
    for name in (_NAME, _SESSIONS):
        importlib.import_module(name).__class__ = Redirected


def _make_modules(served: dict[str, Any]) -> None:
    contents = {
        _NAME: served | {"__version__": ours.__version__, "__file__": ours.__file__},
        f"{_NAME}.capi": {},
        f"{_NAME}.capi._pybind_state": served | errors.CLASSES,
        errors.REAL_MODULE: served | errors.CLASSES,
        _SESSIONS: served | {"Session": ours.InferenceSession},
    }
    for name, names in contents.items():
        sys.modules[name] = module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module).update(names)
        parent, _, own = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], own, module)
    sys.meta_path.append(_Metadata())


class _LateBackend(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(ours.backend, name)


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        texts = {
            "METADATA": f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {ours.__version__}\n",
            "top_level.txt": _NAME,
        }
        return texts.get(filename)

    def locate_file(self, path: Any) -> Path:
        return Path(ours.__file__).parent / str(path)


class _Metadata(importlib.metadata.DistributionFinder):
    """Many packages ask whether ONNX Runtime is installed before they import it."""

    def find_spec(self, *_: Any, **__: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if getattr(context, "name", None) in (None, _NAME):
            yield _Distribution()


class _Installer:
    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _pass_on_to_children() -> None:
    """A spawned child unpickles this before it imports the program."""
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {"tensorweld": _Installer()}
