"""A strict stand-in for NVIDIA's driver, management library and cuBLASLt, against which the real runtime runs."""

from contextlib import contextmanager

from backends.cuda.stand_in.driver import Driver
from backends.cuda.stand_in.libraries import Blas, Management
from cuda.bindings import driver as bindings

from tensorweld.backends.cuda.codegen import ptx
from tensorweld.backends.cuda.runtime import blas, gpu, visible


@contextmanager
def installed(monkeypatch, **machine):
    """For as long as it lasts, the process has not started CUDA before, and has the GPUs that `machine` describes."""
    driver = Driver(**machine)
    for name in (each for each in dir(bindings) if each.startswith("cu") and each[2].isupper()):
        monkeypatch.setattr(bindings, name, driver.entry(name))
    monkeypatch.setattr(ptx, "compile_ptx", driver.noting_sources(ptx.compile_ptx))
    monkeypatch.setattr(visible, "load_library", lambda _: Management(driver))
    monkeypatch.setattr(blas, "_library", lambda: Blas(driver))
    monkeypatch.setattr(gpu, "_gpus", {})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for remembered in (caches := (gpu._handles, visible.best_capability)):
        remembered.cache_clear()
    try:
        yield driver
        driver.order.finish_everything()
        assert not driver.order.violations
    finally:
        for each in gpu._gpus.values():  # What is dropped later must not reach another test's driver.
            each.pool.is_inherited = True
        for remembered in caches:
            remembered.cache_clear()
