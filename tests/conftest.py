import os
import re
import signal
import sys
import zlib
from contextlib import ExitStack
from itertools import groupby

import cache_passes
import pytest

# Every test's program is verified after every pass.
os.environ.setdefault("TENSORWELD_VERIFY", "1")
# A test of the compiler must compile. `cache_passes` and the tests of the cache turn it on, in folders of their own.
os.environ.setdefault("TENSORWELD_CACHE_MB", "0")
# A shell's background job inherits an ignored Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)

QUICK_TESTS_IN_A_FILE = 4
PEERS = (
    "cuda huggingface_hub joblib lightgbm mpi4py nvidia onnxruntime pandas playwright sklearn tokenizers torch".split()
)
NEED_PEERS = (
    "exporting test_distributed.py test_docs.py test_examples.py test_installing.py test_packaging.py torch".split()
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only a few tests from each file, and no lengthy one")
    parser.addoption("--without-peers", action="store_true", help="skip the files that import a missing peer")
    parser.addoption("--device", choices=["cuda", "cuda-sim"], help="the device for the tests marked `device`")
    parser.addoption("--stand-in", action="store_true", help="with `--device cuda`, use the stand-in for the driver")
    parser.addoption(
        "--through-cache",
        choices=["sample", "all", "none"],
        default="sample",
        help="which tests run through a cold and then a warm disk cache; by default a sample of each front end's",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "posix: uses forks, signals, limits, modes or sparse files, as Windows cannot")
    config.addinivalue_line("markers", "uncached: cannot be answered by a warm cache, so it runs once and without one")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not cache_passes.is_chosen(item):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in cache_passes.run_cold_and_warm(item, nextitem):
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("without_peers") and collection_path.name in NEED_PEERS) or None


def skip_for_what_is_missing(report, node):
    """Other platforms and Pythons run without the peers."""
    missing = re.search(r"No module named '(\w+)'", str(report.longrepr)) if report.failed else None
    if missing and missing[1] in PEERS and node.config.getoption("without_peers"):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"needs {missing[1]}")
    elif report.failed and sys.platform != "linux" and "cuda-sim runs only on Linux" in str(report.longrepr):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, "needs the simulator")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skip_for_what_is_missing((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skip_for_what_is_missing((yield), item)


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("device")
    has_own = any("device" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "device" in metafunc.fixturenames and not has_own:
        devices = [pytest.param(chosen, marks=pytest.mark.device)] if chosen else ["reference", "cpu"]
        metafunc.parametrize("device", devices)


def quick_sample(items):
    """One case from each of a few test functions. It depends only on their names, so every run picks the same."""
    short = [item for item in items if not (item.get_closest_marker("lengthy") or item.get_closest_marker("slow"))]
    shuffled = sorted(short, key=lambda item: zlib.crc32(item.name.encode()))
    return list({item.originalname: item for item in shuffled}.values())[:QUICK_TESTS_IN_A_FILE]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [each for _, in_file in groupby(items, lambda item: item.path) for each in quick_sample(in_file)]
    for item in items:
        if sys.platform == "win32" and item.get_closest_marker("posix"):
            item.add_marker(pytest.mark.skip("needs POSIX"))
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if config.getoption("device") == "cuda" and params.get("device") == "cuda-sim":
            params["device"] = "cuda"
            item.add_marker(pytest.mark.device)
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.device)
        if "builds" in item.fixturenames:  # It counts compiles.
            item.add_marker(pytest.mark.uncached)


@pytest.fixture
def gpu(request, monkeypatch):
    """A real GPU if one was asked for. Else the simulator, with every buffer fenced and every kernel assembled."""
    is_real, wants_stand_in = request.config.getoption("device") == "cuda", getattr(request, "param", "") == "stand-in"
    if is_real and wants_stand_in:
        pytest.skip("the other case has the real driver")
    elif is_real:
        yield "cuda"
    elif wants_stand_in:
        request.getfixturevalue("driver")
        yield "cuda"
    else:
        if sys.platform != "linux" or request.config.getoption("without_peers"):
            pytest.skip("the simulator needs Linux, and its checks NVIDIA's assembler")
        from backends.cuda.simulation import strict_simulator

        with strict_simulator(monkeypatch):
            yield "cuda-sim"


@pytest.fixture
def machine(request, monkeypatch):
    """Installs a stand-in for the driver, with the GPUs that it is told to have."""
    if sys.platform != "linux" or request.config.getoption("without_peers"):
        pytest.skip("the stand-in needs Linux and cuda-bindings")
    from backends.cuda.stand_in import installed

    with ExitStack() as stack:
        yield lambda **gpus: stack.enter_context(installed(monkeypatch, **gpus))


@pytest.fixture
def driver(machine):
    return machine()


@pytest.fixture(autouse=True)
def stand_in_if_asked(request):
    if request.config.getoption("stand_in"):
        request.getfixturevalue("driver")


@pytest.fixture(autouse=True)
def no_builder_outlives_its_test():
    from ir.graphs import OPEN_BUILDERS

    with OPEN_BUILDERS:
        yield
