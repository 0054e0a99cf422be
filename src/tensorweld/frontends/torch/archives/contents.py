"""Reads a `.pt2` archive: a graph as JSON, and the raw bytes of each weight's storage."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch._export.serde.serialize import deserialize_scalar_type

from tensorweld.frontends.torch.tensors import dtype_of
from tensorweld.ir import limits
from tensorweld.ir.graph.constant import Constant
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.support.errors import FileFormatError, UnsupportedError

_SCHEMA = 8
_PICKLED = "is a pickle, which could run any code and is never opened"
_AGAIN = "save the program again with torch.export.save of PyTorch 2.9 or later"


@dataclass(frozen=True)
class Archive:
    """`weights` are by the names of the graph's inputs."""

    program: Mapping[str, Any]
    weights: Mapping[str, Constant]

    @property
    def graph(self) -> Any:
        return self.program["graph_module"]["graph"]

    @property
    def signature(self) -> Any:
        return self.program["graph_module"]["signature"]


def variant(union: Mapping[str, Any]) -> tuple[str, Any]:
    """The schema writes one of several kinds as an object with one key."""
    ((kind, content),) = union.items()
    return kind, content


def read_archive(files: ModelFiles) -> Archive:
    with zipfile.ZipFile(io.BytesIO(files.read(files.path.name))) as archive:
        entries = {each.filename.partition("/")[2]: each for each in archive.infolist()}

        def read(name: str) -> bytes:
            if entries[name].compress_type != zipfile.ZIP_STORED:
                limits.EXPANDED_BYTES.enforce(entries[name].file_size)
            return archive.read(entries[name])

        _refuse_other_kinds(" ".join(archive.namelist()))
        program = json.loads(read("models/model.json"))
        if (schema := program["schema_version"]["major"]) != _SCHEMA:
            raise UnsupportedError(f"expected version {_SCHEMA} of torch.export's schema, got {schema}")
        stored = {
            name: (f"data/{folder}/{entry['path_name']}", entry)
            for folder in ("weights", "constants")
            for name, entry in json.loads(read(f"data/{folder}/model_{folder}_config.json"))["config"].items()
        }
        weights = {}
        for kind, spec in map(variant, program["graph_module"]["signature"]["input_specs"]):
            if kind in ("parameter", "buffer", "tensor_constant", "custom_obj"):
                path, entry = stored[name := spec[f"{kind}_name"]]
                if entry["use_pickle"]:
                    raise UnsupportedError(f"{name} is no plain tensor: it {_PICKLED}")
                weights[spec["arg"]["name"]] = _weight(read(path), entry["tensor_meta"])
    return Archive(program, weights)


def _refuse_other_kinds(names: str) -> None:
    if "/data.pkl" in names:
        kind = "a TorchScript module" if "/constants.pkl" in names else "a checkpoint from torch.save"
        raise FileFormatError(f"{kind} {_PICKLED}; export the model with torch.export.save")
    if "aotinductor/" in names and "/models/model.json" not in names:
        raise FileFormatError("an AOTInductor package holds compiled code and no graph; use torch.export.save")
    if "serialized_state_dict" in names or "/data/weights/model.pt" in names:
        raise UnsupportedError(f"the file of weights in an older archive {_PICKLED}; {_AGAIN}")
    if "/models/model.json" not in names:
        raise FileFormatError("expected models/model.json in the archive, as torch.export.save writes it")


def _weight(storage: bytes, meta: Mapping[str, Any]) -> Constant:
    dtype = dtype_of(deserialize_scalar_type(meta["dtype"]))
    shape, strides = ([each["as_int"] for each in meta[part]] for part in ("sizes", "strides"))
    if 0 in shape:
        return Constant(np.zeros(shape, dtype))
    offset = meta["storage_offset"]["as_int"] * dtype.itemsize
    array = np.ndarray(shape, dtype, storage, offset, [each * dtype.itemsize for each in strides])
    limits.EXPANDED_BYTES.enforce(array.nbytes - len(storage))
    return Constant(np.asarray(array, order="C"))
