import os
import signal

import pytest

# Every test's program is verified after every pass.
os.environ.setdefault("TENSORWELD_VERIFY", "1")
# A test of the compiler must compile. Those of the cache turn it on, in folders of their own.
os.environ.setdefault("TENSORWELD_CACHE_MB", "0")
# A shell's background job inherits an ignored Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cuda", "cuda-sim"], help="the device for the tests marked `device`")


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("device")
    has_own = any("device" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "device" in metafunc.fixturenames and not has_own:
        devices = [pytest.param(chosen, marks=pytest.mark.device)] if chosen else ["reference", "cpu"]
        metafunc.parametrize("device", devices)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.device)


@pytest.fixture
def gpu(request, monkeypatch):
    """A real GPU if one was asked for. Else the simulator, with every buffer fenced and every kernel assembled."""
    if request.config.getoption("device") == "cuda":
        yield "cuda"
    else:
        from backends.cuda.simulation import strict_simulator

        with strict_simulator(monkeypatch):
            yield "cuda-sim"
