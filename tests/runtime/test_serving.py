"""What a server needs of a compiled program: threads, forks, signals, and memory that stays flat."""

import functools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from frontends.onnx.models import save

import tensorweld as tw
from tensorweld.compiler import pipeline

PRELUDE = """
import gc, os, signal, sys, threading, time, numpy as np, tensorweld as tw
x = np.ones((999, 999), np.float32)
f = tw.jit(lambda x: (x + x).sum(1), threads=4)
f(x)
endless = tw.jit(lambda x, limit: tw.while_loop(lambda x: x.max() < limit, lambda x: np.minimum(x + 1, 9), x))

def resident_megabytes():
    return int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0]) / 1000
"""


def run_script(source, *arguments):
    """In a process of its own, with a function `f` that has used the pool."""
    command = [sys.executable, "-c", PRELUDE + source, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def write_model(path, weights):
    text = '<ir_version: 9, opset_import: ["": 18]> m (float[n, k] x) => (float[] y) { p = MatMul(x, w)\n y = Relu(p) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("kind", ["function", "model", "cached model"])
@pytest.mark.lengthy
def test_8_threads_make_200_calls_each_from_the_first_call_on(kind, tmp_path, monkeypatch):
    weights = tw.constant(np.arange(64 * 96, dtype=np.float32).reshape(64, 96) % 5 - 2)
    path = write_model(tmp_path / "model.onnx", weights)
    if kind == "cached model":
        monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("TENSORWELD_CACHE_MB", "100")
        tw.load(path)(x=weights[:1, :64])
    shared = tw.jit(lambda x: [np.maximum(x @ weights, 0)], threads=4) if kind == "function" else tw.load(path)
    together = threading.Barrier(8)

    def work(number):
        together.wait()
        for call in range(200):
            x = np.arange((number + 8 * call) * 64, dtype=np.float32).reshape(-1, 64) % (number + 2)
            assert np.array_equal(shared(x=x)[0], np.maximum(x @ weights, 0))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert shared.compile_count == 1


def test_a_function_that_is_being_traced_holds_up_no_other():
    ready, served = tw.jit(np.negative), []

    @functools.cache  # So that it runs as plain Python, while tracing.
    def serve():
        with ThreadPoolExecutor(1) as pool:
            served.append(pool.submit(ready, np.ones(2)).result(timeout=60).tolist())
        return 1

    tw.jit(lambda x: x + serve()).explain(np.ones(1))
    assert served == [[-1, -1]]


@pytest.mark.posix
def test_idle_workers_go_to_sleep_and_wake_again():
    states = "[open(f'/proc/self/task/{t}/stat').read().split()[2] for t in os.listdir('/proc/self/task')]"
    assert run_script(f"while {states}.count('R') > 1: time.sleep(0.05)\nprint(f(x)[0])") == "1998.0"


@pytest.mark.posix
def test_a_forked_child_has_a_pool_of_its_own():
    child = "print(f(x)[0], len(os.listdir('/proc/self/task')), flush=True); os._exit(0)"
    assert run_script(f"if os.fork() == 0:\n    {child}\nos.wait()") == "1998.0 4"


@pytest.mark.posix
def test_children_forked_while_other_threads_run_and_compile_can_do_both():
    script = """
import functools, logging, warnings; warnings.simplefilter("ignore", DeprecationWarning)
@functools.lru_cache(maxsize=1)  # So that it takes logging's lock while tracing.
def fresh(now):
    return tw.constant(np.array(now + logging.getLogger("name").level))
def busy():
    while not done:
        now = time.time()
        f(x), tw.jit(lambda x: x * fresh(now))(x[0])
done = False
(thread := threading.Thread(target=busy)).start()
for number in range(10):
    if os.fork() == 0:
        os._exit(int(f(x)[0] + tw.jit(lambda x: x * number)(x)[0, 0] != 1998 + number))
    print(os.wait()[1], end="")
done = True
"""
    assert run_script(script) == "0" * 10


def test_results_outlive_their_program_and_the_interpreter_exits_cleanly():
    assert run_script("kept = f(x)\ndel f\ngc.collect()\nprint(kept[-1])") == "1998.0"


@pytest.mark.lengthy
def test_5000_sizes_grow_memory_by_less_than_10_megabytes():
    script = """
weights = tw.constant(np.ones((64, 64), np.float32))
layer = tw.jit(lambda x: tw.nn.softmax(tw.nn.layer_norm(x @ weights) @ weights))
rows = np.ones((5100, 64), np.float32)
for count in (*range(1, 50), 5100):
    layer(rows[:count])
before = resident_megabytes()
for count in np.random.default_rng(0).permutation(5000):
    layer(rows[: count + 50])
print(layer.compile_count, resident_megabytes() - before)
"""
    count, growth = run_script(script).split()
    assert count == "1"
    assert float(growth) < 10


@pytest.mark.posix
@pytest.mark.parametrize("cache_megabytes", ["0", "1000"])
def test_a_dropped_model_gives_back_its_memory_and_code(tmp_path, monkeypatch, cache_megabytes):
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", cache_megabytes)
    script = """
def state():
    gc.collect()
    maps = [line.split() for line in open("/proc/self/maps")]
    code = sum(int(high, 16) - int(low, 16) for each in maps if each[1:2] + each[5:] == ["r-xp"]
               for low, high in [each[0].split("-")])
    return np.array([resident_megabytes(), code, len(os.listdir("/proc/self/fd"))])
tw.load(sys.argv[1])(x=np.ones((9, 2000), np.float32))
before = state()
for _ in range(4):
    model = tw.load(sys.argv[1])
    model(x=np.ones((9, 2000), np.float32))
    held = state() - before
    del model
print(*held, *(state() - before))
"""
    path = write_model(tmp_path / "model.onnx", np.ones((2000, 5000), np.float32))
    held, code_held, files_held, kept, code_kept, files_kept = map(float, run_script(script, path).split())
    assert held > 30
    assert (code_held > 0, files_held) == (True, 0 if cache_megabytes == "0" else 1)  # The cache's copy of the file.
    assert (kept < 5, code_kept, files_kept) == (True, 0, 0)


@pytest.mark.parametrize("shape", [(), (999, 999)])
def test_ctrl_c_stops_an_endless_loop_and_the_function_works_afterwards(shape):
    """Another thread sends the signal, which it could not if the run held the GIL."""
    script = f"""
x = np.zeros({shape})
endless(x, 5.0)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    endless(x, 10.0)
except KeyboardInterrupt:
    print(endless(x, 7.0).max())
"""
    assert run_script(script) == "7.0"


@pytest.mark.posix
def test_a_signal_handler_runs_during_a_call_which_goes_on_unless_it_raises():
    script = """
def handle(*_):
    seen.append(f(x)[0])
    if len(seen) == 3:
        raise TimeoutError
    signal.setitimer(signal.ITIMER_REAL, 0.05)
seen = []
endless(x, 5.0)
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    endless(x, 10.0)
except TimeoutError:
    print(*seen)
"""
    assert run_script(script) == "1998.0 1998.0 1998.0"


@pytest.mark.posix
def test_an_interrupt_never_leaves_donated_arrays_half_updated():
    script = """
step = tw.jit(lambda arrays: [np.sin(np.sin(each + 1e22) * 1e22) ** 2 // 9 + each + 1 for each in arrays], donate=0)
arrays = [np.zeros(400_000 + number) for number in range(24)]
step(arrays)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.01)
try:
    while True:
        step(arrays)
except KeyboardInterrupt:
    print(len({each[0] for each in arrays}))
"""
    assert run_script(script) == "1"


def test_a_large_model_serves_every_size_from_one_variant(tmp_path, monkeypatch):
    layer = "r{0} = Reshape(x{0}, flat) s{0} = Softmax(r{0}) t{0} = Reshape(s{0}, shape) u{0} = Softmax(t{0})"
    layer += " x{1} = Add(u{0}, x0)"
    layers = " ".join(layer.format(at, at + 1) for at in range(20))
    graph = f"(float[b, h, w] x0) => (float[] x20) <int64[2] flat = {{0, -1}}> {{ shape = Shape(x0) {layers} }}"
    path, builds, build = save(tmp_path, graph), [], pipeline.build
    monkeypatch.setattr(pipeline, "build", lambda *arguments: builds.append(1) or build(*arguments))
    model, peer = tw.load(path, threads=3), onnxruntime.InferenceSession(path)
    for shape in (2, 30, 30), (1, 400, 300), (3, 200, 200), (50, 40, 20), (3000, 2, 2), (1, 1, 1):
        inputs = {"x0": np.random.default_rng(0).standard_normal(shape, np.float32)}
        np.testing.assert_allclose(model.run(inputs)[0], peer.run(None, inputs)[0], 1e-3)
    assert len(builds) <= 1
