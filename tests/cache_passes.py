"""Runs tests as users run: through a cold disk cache, and then again through the warm one.

The second run must pass too, and must compile nothing. A test that cannot, because it draws new constants each
time or watches the compiler at work, is marked `uncached`.
"""

import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from _pytest.runner import runtestprotocol

_FRONT_ENDS = Path(__file__).with_name("frontends"), Path(__file__).with_name("public") / "session"
_SEED, _ONE_IN = 0, 5


def is_chosen(item):
    """The sample depends only on each test's name, so a test that fails in it also fails alone."""
    choice = item.config.getoption("through_cache")
    is_random = getattr(getattr(item, "obj", None), "is_hypothesis_test", False)
    if choice == "none" or is_random or item.get_closest_marker("uncached"):
        return False
    is_drawn = zlib.crc32(item.nodeid.encode(), _SEED) % _ONE_IN == 0
    return choice == "all" or (is_drawn and any(map(item.path.is_relative_to, _FRONT_ENDS)))


def run_cold_and_warm(item, nextitem):
    """The reports of the warm run, or of the cold one if that failed or had no use for the cache."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORWELD_CACHE", folder)
        patch.setenv("TENSORWELD_CACHE_MB", "10000")
        lookups = _record_lookups(patch, Path(folder))
        states = {each: each.bit_generator.state for each in _generators(item)}
        reports = runtestprotocol(item, log=False, nextitem=item.parent)  # Keeps the module's fixtures.
        if lookups and all(each.passed for each in reports):
            lookups.clear()
            for generator, state in states.items():
                generator.bit_generator.state = state
            reports = runtestprotocol(item, log=False, nextitem=item.parent)
            _judge_warm_run(reports, lookups)
    item.session._setupstate.teardown_exact(nextitem)
    return reports


def _generators(item):
    """Those of the test's module, which must give both runs the same weights."""
    return [each for each in vars(item.module).values() if isinstance(each, np.random.Generator)]


def _record_lookups(patch, home):
    """Whether each program that is looked up in this folder is found. Tests of the cache use other folders."""
    from tensorweld.runtime.cache.variants import CachedVariants
    from tensorweld.system import cache_folder as folder

    lookups, find, add = [], CachedVariants.find, CachedVariants.add

    def recorded_find(self, sizes):
        if (found := find(self, sizes)) and folder.location() == home:
            lookups.append(True)
        return found

    def recorded_add(self, *variant):
        if folder.location() == home:
            lookups.append(False)
        add(self, *variant)

    patch.setattr(CachedVariants, "find", recorded_find)
    patch.setattr(CachedVariants, "add", recorded_add)
    return lookups


def _judge_warm_run(reports, lookups):
    for report in reports:
        report.sections.append(("Cache", "This run was the second, through the cache that the first had filled."))
        if report.when == "call" and report.passed and not all(lookups):
            report.outcome = "failed"
            report.longrepr = f"The warm cache lacked {lookups.count(False)} of {len(lookups)} programs."
