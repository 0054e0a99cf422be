"""A short tour of what differs between systems, processors and versions of Python."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.compiler import pipeline

RANDOM = np.random.default_rng(0)


def test_threads_share_the_pool_and_large_blocks():
    function, x = tw.jit(lambda x: np.tanh(x @ x.T), threads=3), RANDOM.normal(size=(800, 9)).astype(np.float32)
    with ThreadPoolExecutor(3) as threads:
        for result in threads.map(function, [x] * 3):
            np.testing.assert_allclose(result, np.tanh(x @ x.T), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_products_of_bytes_are_exact(dtype):
    a, b = RANDOM.integers(0, 256, (50, 67)).astype(dtype), RANDOM.integers(-128, 128, (67, 41), np.int8)
    np.testing.assert_array_equal(tw.jit(lambda a, b: a.astype(np.int32) @ b.astype(np.int32))(a, b), a.astype(int) @ b)


def wandering(x, generator):
    for at in range(len(x)):
        x[at] += generator.normal() if x[at] > 0 else generator.randint(9)
    return np.linalg.eigvalsh(np.diag(x)), x[7]


def test_python_is_read_and_calls_libraries_and_raises():
    function, x = tw.jit(wandering), RANDOM.normal(size=8)
    found, wanted = (each(x.copy(), np.random.RandomState(0)) for each in (function, wandering))
    np.testing.assert_allclose(found[0], wanted[0])
    with pytest.raises(IndexError):
        function(x[:3].copy(), np.random.RandomState(0))


def test_files_and_the_cache_lie_outside_ascii_and_may_go_while_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "кэш"))
    monkeypatch.delenv("TENSORWELD_CACHE_MB")
    weights, path = RANDOM.random(50_000), tmp_path / "模型.twm"
    (function := tw.jit(lambda x: x + weights, device="reference"))(weights)
    function.save(path)
    tw.load(path)(x=weights)
    monkeypatch.setattr(pipeline, "build", None)
    model = tw.load(path)
    function.save(path)
    path.unlink()
    np.testing.assert_array_equal(model(x=weights)[0], 2 * weights)


def test_a_spawned_child_runs_a_compiled_function():
    with multiprocessing.get_context("spawn").Pool(1) as children:
        assert children.apply(pickle.loads(pickle.dumps(tw.jit(np.negative))), [np.ones(2)]).tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("randint", each) for each in ((-(2**31), 2**31), (0, 2**31 + 1), (-(2**31) - 1, 0), (2**40, 5))]
    + [("poisson", (each,)) for each in (2e9, 3e9, 1e19)],
)
def test_the_old_generator_draws_only_what_fits_the_systems_long(name, parameters):
    def drawn(generator, count, *parameters):
        return [getattr(generator, name)(*parameters) for _ in range(count)]

    outcomes = []
    for function in (drawn, tw.jit(drawn)):
        try:
            outcomes.append(function(np.random.RandomState(0), 3, *parameters))
        except ValueError as error:
            outcomes.append(str(error).rpartition(": ")[2])
    assert outcomes[0] == outcomes[1]
