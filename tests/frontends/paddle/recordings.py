"""Archives of Paddle's exports and results. The recorder uses this too, so it imports nothing of tensorweld.

An archive has a folder for each model: its files, and `case0.npz` and `case1.npz` with `in:<name>` and `out:<number>`.
"""

import io
import json
import math
import struct
import tarfile
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[2] / "data" / "paddle"
NOTES = "notes.txt"  # JSON, with the options of `paddle_cases.Case`.
_TYPE_CODES = {"int64": 3, "float32": 5, "float64": 6}


def write_archive(path, models):
    with tarfile.open(path, "w:xz") as archive:
        for title, files in models.items():
            for name, data in sorted(files.items()):
                member = tarfile.TarInfo(f"{title}/{name}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


@cache
def read_archive(path):
    models = defaultdict(dict)
    with tarfile.open(path) as archive:
        for member in archive:
            title, _, name = member.name.rpartition("/")
            models[title][name] = archive.extractfile(member).read()
    return dict(models)


def listed():
    """Each model as (archive, title), where the archive is such as `images.pir`."""
    paths = sorted(FOLDER.glob("*.tar.xz"))
    return [(path.name.removesuffix(".tar.xz"), title) for path in paths for title in read_archive(path)]


def files_of(archive, title):
    return read_archive(FOLDER / f"{archive}.tar.xz")[title]


def notes_of(archive, title):
    return json.loads(files_of(archive, title).get(NOTES, "{}"))


def unpack(archive, title, folder):
    for name, data in files_of(archive, title).items():
        (folder / name).write_bytes(data)
    if shapes := notes_of(archive, title).get("drawn"):
        with (folder / "model.pdiparams").open("wb") as file:
            file.writelines(dense_record(array) for _, array in drawn_weights(shapes))
    return folder


def runs(folder):
    """The inputs by name, and Paddle's outputs, for each run."""
    for number in range(2):
        with np.load(folder / f"case{number}.npz") as arrays:
            inputs = {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}
            yield inputs, [arrays[f"out:{at}"] for at in range(len(arrays) - len(inputs))]


def drawn_weights(shapes):
    """In the order of a weights file. None is 0 or 1, which would hide a mistake, and signals keep their size."""
    generator = np.random.RandomState(0)
    for name, shape in sorted(shapes.items()):
        if len(shape) > 1:
            bound = math.sqrt(6 / max(shape[0] if len(shape) == 2 else math.prod(shape[1:]), 1))
            low, high = -bound, bound
        else:  # A norm's scale is its `w_0`, and its variance its `w_2`.
            low, high = (0.6, 1.2) if name.endswith(("w_0", "w_2")) else (-0.2, 0.2)
        yield name, generator.uniform(low, high, shape).astype(np.float32)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def tensor_record(array):
    description = b"\x08" + _varint(_TYPE_CODES[array.dtype.name]) + b"".join(b"\x10" + _varint(n) for n in array.shape)
    return struct.pack("<Ii", 0, len(description)) + description + array.tobytes()


def dense_record(array):
    return struct.pack("<IQ", 0, 0) + tensor_record(array)
