"""Calls an exported library through ctypes, and builds and runs C programs that link to one."""

import ctypes
import subprocess
import sys
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_void_p

import numpy as np

from tensorweld.ir.dtypes import SHORT_NAMES
from tools import other_pythons

DTYPES = list(SHORT_NAMES)
OK, BAD_ARGUMENT, BAD_SHAPE, BAD_INDEX, BAD_WEIGHTS, OUT_OF_MEMORY, UNSUPPORTED_PROCESSOR = range(7)


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("dtype", c_int32), ("rank", c_int32), ("shape", c_int64 * 16))


class Port(ctypes.Structure):
    _fields_ = (("name", c_char_p), *Tensor._fields_[1:])


class Failure(Exception):
    """Its arguments are the status and the message."""


def tensor_of(array):
    return Tensor(array.ctypes.data, DTYPES.index(array.dtype), array.ndim, (c_int64 * 16)(*array.shape))


class Library:
    def __init__(self, files, threads=0):
        self._library, self._name, self.model = ctypes.CDLL(str(files[0])), files[-1].stem, c_void_p()
        self.check(self["create"](str(files[-1]).encode(), threads, byref(self.model)))

    def __getitem__(self, name):
        return getattr(self._library, f"{self._name}_{name}")

    def check(self, status):
        self["error"].restype = c_char_p
        if status != OK:
            raise Failure(status, self["error"]().decode())

    def ports(self, kind):
        count = self[kind](byref(ports := POINTER(Port)()))
        return [(each.name.decode(), DTYPES[each.dtype], tuple(each.shape[: each.rank])) for each in ports[:count]]

    def __call__(self, *arrays):
        inputs = (Tensor * len(arrays))(*(each if isinstance(each, Tensor) else tensor_of(each) for each in arrays))
        outputs = (Tensor * self["outputs"](None))()
        self.check(self["run"](self.model, inputs, len(inputs), outputs, len(outputs)))
        results = [np.empty(each.shape[: each.rank], DTYPES[each.dtype]) for each in outputs]
        for result, output in zip(results, outputs):
            ctypes.memmove(result.ctypes.data, output.data, result.nbytes)
        self["release"](outputs, len(outputs))
        return results


def built(source, folder, target):
    """A program beside the library in the folder."""
    program = folder / ("program.exe" if "windows" in target else "program")
    options = [
        "-target",
        f"{target}-gnu",
        "-O2",
        "-s",
        "-Wall",
        "-Werror",
        f"-I{folder}",
        f"-L{folder}",
        f"-l{folder.name}",
        "-lm",
    ]
    options += [] if "windows" in target else ["-Wl,-rpath,$ORIGIN"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", source, *options, "-o", program], check=True)
    return program


def output_of(program, target, *arguments, processor=None):
    """With a `processor`, qemu pretends to be that one."""
    launcher, variables = [], None
    if "windows" in target:
        launcher, variables = ["wine"], other_pythons.environment(other_pythons.installed("windows"))
    elif processor:
        system = other_pythons.installed("arm") / other_pythons.ARM_SYSTEM
        launcher = [f"qemu-{target.partition('-')[0]}", "-cpu", processor, *["-L", system] * ("aarch64" in target)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    return subprocess.run([*launcher, program, *arguments], env=variables, text=True, check=True, **streams).stdout
