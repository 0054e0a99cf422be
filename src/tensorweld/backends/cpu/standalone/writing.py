"""Puts a library, its header and its weights together."""

from __future__ import annotations

import shutil
import tempfile
from importlib import resources
from pathlib import Path

from tensorweld.backends.cpu.backend import tuning_for
from tensorweld.backends.cpu.runtime.core import build_core
from tensorweld.backends.cpu.standalone.objects import Code
from tensorweld.backends.cpu.standalone.platforms import platform_named
from tensorweld.backends.cpu.standalone.tables import abi_header, model_tables
from tensorweld.backends.cpu.standalone.weights import WeightsFile
from tensorweld.backends.llvm.compiling import compile_object
from tensorweld.backends.protocol import ExportJob
from tensorweld.system.replacing import replacing

_FUNCTIONS = "version inputs outputs create destroy run release error instruction_set".split()


def write_library(job: ExportJob) -> list[Path]:
    """Nothing in the folder changes until all has been made."""
    platform, name = platform_named(job.target), job.name
    codes = [Code(kind, it, job.variants(tuning_for(it))) for kind, it in platform.instruction_sets.items()]
    with tempfile.TemporaryDirectory() as temporary:
        with ((work := Path(temporary)) / "weights").open("wb") as file:
            weights = WeightsFile(file, job.weights)
            for code in codes:
                weights.add([each for variant in code.variants for each in variant.constants])
        own = resources.files(__package__)
        texts = {each: own.joinpath(each).read_text("utf-8") for each in ("host.c", "interface.h", "system.h")}
        texts = {each: text.replace("MODEL_", f"{name}_") for each, text in texts.items()}
        texts |= {"abi.h": abi_header(), "tables.h": model_tables(job, codes, weights)}
        core = compile_object(str(build_core(platform.baseline)), platform.baseline)
        objects = {f"{at}.o": data for at, data in enumerate([core, *(it for code in codes for it in code.objects())])}
        for each, data in (objects | {each: text.encode() for each, text in texts.items()}).items():
            (work / each).write_bytes(data)
        platform.link(work, name, ["host.c", *objects], [f"{name}_{each}" for each in _FUNCTIONS])
        made = {each: each for each in (platform.file_name.format(name), f"{name}.lib") if (work / each).exists()}
        made |= {f"{name}.h": "interface.h", f"{name}.weights": "weights"}
        job.folder.mkdir(parents=True, exist_ok=True)
        for each, source in made.items():
            with replacing(job.folder / each) as draft:
                shutil.copyfile(work / source, draft)
    return [job.folder / each for each in made]
