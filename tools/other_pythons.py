"""Runs the tests with another Python: a later version, Arm's under qemu, or Windows' under Wine.

    python tools/other_pythons.py arm [PYTEST'S ARGUMENTS]

Each Python comes from conda-forge, and goes into .venv/others with the wheels for it. That needs `micromamba`.
"""

import argparse
import fcntl
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOR_TESTS = "einops", "hypothesis", "joblib", "mpmath", "pandas", "pytest", "pytest-xdist", "scipy"
WHAT_WINE_LACKS = "import sys, _winapi; sys.modules['_wmi'] = None; vars(_winapi).pop('CopyFile2', None)"
ARM_SYSTEM = "aarch64-conda-linux-gnu/sysroot"
ARM_WHEELS = tuple(f"manylinux{each}_aarch64" for each in ("_2_28", "_2_27", "_2_26", "_2_24", "2014"))


@dataclass(frozen=True)
class Python:
    version: str
    platform: str = "linux-64"
    packages: tuple[str, ...] = ("pip",)  # From conda-forge.
    wheels: tuple[str, ...] = ()  # Their tags, if pip cannot run there at a bearable speed.
    debian: tuple[str, ...] = ()  # A program that it needs, and the packages that have it.


PYTHONS = {
    "3.12": Python("3.12"),
    "3.13": Python("3.13"),
    "3.14": Python("3.14"),
    "3.14t": Python("3.14", packages=("pip", "python-freethreading")),
    "arm": Python("3.12", "linux-aarch64", ("sysroot_linux-aarch64=2.28",), ARM_WHEELS, ("qemu-aarch64", "qemu-user")),
    "windows": Python("3.12", "win-64", (), ("win_amd64",), ("wine", "wine", "wine64")),
}


def run(*command, **variables):
    subprocess.run(list(map(str, command)), check=True, env=os.environ | variables, stdin=subprocess.DEVNULL)


def site_of(name, home):
    return home / ("Lib" if name == "windows" else f"lib/python{'3.12' if name == 'arm' else name}") / "site-packages"


def installed(name):
    """Its folder. Tests that run side by side may ask at the same time."""
    (home := ROOT / ".venv/others" / name).parent.mkdir(parents=True, exist_ok=True)
    with (home.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        install(name, home)
    return home


def install(name, home):
    python = PYTHONS[name]
    if python.debian and not shutil.which(python.debian[0]):
        as_root = ["sudo"] * (os.geteuid() != 0)
        run(*as_root, "apt-get", "update", "-qq")
        run(*as_root, "apt-get", "install", "-qq", "--yes", "--no-install-recommends", *python.debian[1:])
    needed = [*tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], *FOR_TESTS]
    if (stamp := home / "installed").exists() and stamp.read_text() == repr((python, needed)):
        return
    shutil.rmtree(home, ignore_errors=True)
    create = "micromamba", "create", "--quiet", "--yes", "--prefix", home, "--channel", "conda-forge"
    packages = f"python={python.version}", *python.packages
    run(*create, "--platform", python.platform, *packages, CONDA_OVERRIDE_GLIBC="2.28")
    pip = (
        "-m",
        "pip",
        "--quiet",
        "--disable-pip-version-check",
        "install",
        "--only-binary=:all:",
        "--no-warn-conflicts",
        *needed,
    )
    if python.wheels:
        tags = (f"--platform={each}" for each in python.wheels)
        foreign = f"--python-version={python.version}", f"--target={site_of(name, home)}"
        for_windows = "colorama", "tzdata"  # pip goes by this system's markers, and would leave them out.
        run(sys.executable, *pip, "--no-compile", *for_windows, *tags, *foreign)
    else:
        run(home / "bin/python", *pip)
    source = os.path.relpath(ROOT / "src", site_of(name, home))
    lines = [source, *[WHAT_WINE_LACKS] * (name == "windows")]
    (site_of(name, home) / "tensorweld.pth").write_text("\n".join(lines))
    if name == "windows":
        supply_random_numbers(home)
        run("wine", "winecfg", "-v", "win10", **environment(home))
    stamp.write_text(repr((python, needed)))


def supply_random_numbers(home):
    """Wheels that are written in Rust need a library that Wine has only from version 8.5 on."""
    (source := home / "bcryptprimitives.c").write_text(
        "char SystemFunction036(void *, unsigned);\n"
        "__declspec(dllexport) int ProcessPrng(void *data, long long size) { return SystemFunction036(data, size); }\n"
    )
    options = "-target", "x86_64-windows-gnu", "-O2", "-s", "-shared", "-ladvapi32"
    run(sys.executable, "-m", "ziglang", "cc", *options, source, "-o", source.with_suffix(".dll"))


def environment(home):
    return os.environ | {
        "WINEPREFIX": str(home / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",
    }


def launcher(name, home):
    if name == "windows":
        return ["wine", home / "python.exe"]
    if name != "arm":
        return [home / "bin/python"]
    # Python starts `sys.executable` for a child, and the kernel would not know to put the emulator in front.
    script, system = home / "bin/emulated", home / ARM_SYSTEM
    command = f'qemu-aarch64 -cpu neoverse-n1 -L "{system}" -0 "{script}" "{home}/bin/python3.12"'
    script.write_text(f'#!/bin/sh\nunset OPENBLAS_CORETYPE\nexec {command} "$@"\n')
    script.chmod(0o755)
    return [script]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=PYTHONS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for pytest, or for Python itself after `python`")
    options = parser.parse_args()
    home = installed(options.name)
    arguments = (
        options.arguments[1:]
        if options.arguments[:1] == ["python"]
        else ["-m", "pytest", "--without-peers", *options.arguments]
    )
    command = [*launcher(options.name, home), *arguments]
    # Under Wine, Python cannot start with a file or a terminal of ours as its streams.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=environment(home), **streams) as process:
        while output := process.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
