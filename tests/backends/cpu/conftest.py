from dataclasses import replace

import pytest

from tensorweld.backends.cpu import target


@pytest.fixture(params=["avx512", "avx2", "baseline", "neon"])
def instruction_set(request, monkeypatch):
    """Each instruction set that this machine runs. For the others, their vectors, tiles and tails.

    LLVM splits or widens those to what the host has, so all of the generator's own choices are still run.
    """
    name, runnable = request.param, target.runnable_targets()
    if name in runnable:
        monkeypatch.setenv("TENSORWELD_CPU", name)
    else:
        wanted = target.describe(name)
        shape = {field: getattr(wanted, field) for field in ("name", "vector_bits", "vector_registers")}
        shape["has_vnni"] = name == "avx512"
        monkeypatch.setattr(target, "host_target", lambda: replace(target.describe(runnable[0]), **shape))
    return name
