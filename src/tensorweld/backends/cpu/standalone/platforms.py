"""The systems that a library can be made for, and the linker that makes it."""

from __future__ import annotations

import importlib.util
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tensorweld.backends.cpu.target import Target, generic
from tensorweld.support.errors import ArgumentError, DeviceError, InternalError
from tensorweld.system.process import run_module


@dataclass(frozen=True)
class Platform:
    triple: str
    linkers_name: str
    file_name: str

    @property
    def baseline(self) -> Target:
        return generic("baseline" if self.triple.startswith("x86_64") else "neon", self.triple)

    @property
    def instruction_sets(self) -> Mapping[str, Target]:
        """The best first. `system.h` has a test for each."""
        if not self.baseline.is_x86:
            return {"dotprod": replace(self.baseline, features="+dotprod", has_arm_dot=True), "neon": self.baseline}
        wide = replace(generic("avx512", self.triple), features="+avx512vnni", has_vnni=True, l2_bytes=1 << 20)
        return {"avx512": wide, "avx2": generic("avx2", self.triple)}

    def link(self, folder: Path, name: str, sources: Sequence[str], exports: Sequence[str]) -> None:
        """The library appears in the folder of the sources."""
        file_name = self.file_name.format(name)
        options = ["-target", self.linkers_name, "-O2", "-s", "-shared", "-fPIC", "-o", file_name]
        if self.baseline.system == "windows":
            (folder / "exports.def").write_text("\n".join([f"LIBRARY {file_name}", "EXPORTS", *exports]))
            options += ["exports.def", f"-Wl,--out-implib,{name}.lib"]
        else:
            (folder / "exports.map").write_text(f"{{ global: {'; '.join(exports)}; local: *; }};")
            options += [f"-Wl,-z,nodelete,-z,defs,--version-script,exports.map,-soname,{file_name}", "-lpthread"]
        (folder / "sources").write_text("\n".join(sources))  # They may be too many for a command line.
        status, output = run_module("ziglang", ["cc", *options, "@sources"], folder)
        if status:
            raise InternalError(f"the linker failed:\n{output[:2000]}")


PLATFORMS = {
    "x86_64-linux": Platform("x86_64-unknown-linux-gnu", "x86_64-linux-gnu.2.17", "lib{}.so"),
    "aarch64-linux": Platform("aarch64-unknown-linux-gnu", "aarch64-linux-gnu.2.17", "lib{}.so"),
    "x86_64-windows": Platform("x86_64-w64-windows-gnu", "x86_64-windows-gnu", "{}.dll"),
}


def platform_named(name: str | None) -> Platform:
    """None is this machine's."""
    name = name or f"{platform.machine().lower().replace('amd64', 'x86_64')}-{platform.system().lower()}"
    if name not in PLATFORMS:
        raise ArgumentError(f"expected a target among {list(PLATFORMS)}, got {name!r}")
    if importlib.util.find_spec("ziglang") is None:
        raise DeviceError('exporting needs a linker: pip install "tensorweld[export]"')
    return PLATFORMS[name]
