"""Recorded programs on inputs that Paddle refuses, or that are too large to record."""

import numpy as np
import pytest
from frontends.paddle import recordings

import tensorweld as tw


def run(archive, title, folder, *inputs):
    model = tw.load(recordings.unpack(f"{archive}.pir", title, folder))
    return model.run({f"x{at}": each for at, each in enumerate(inputs)})


def ones(*shape):
    return np.ones(shape, np.float32)


def integers(*elements, dtype=np.int64):
    return np.array(elements, dtype)


REFUSED = [
    ("indexing", "gather, from the end", (ones(2, 3), integers(-3)), tw.IndexingError),
    ("indexing", "index_sample", (ones(1, 3), integers([0, 0, 0, 0, 0, -1])), tw.IndexingError),
    ("indexing", "scatter, from the end", (ones(2, 3), integers(2), ones(1, 3)), tw.IndexingError),
    ("indexing", "scatter, from the end", (ones(2, 3), integers(0, 1), ones(1, 3)), tw.ShapeError),
    ("indexing", "Tensor.__setitem__, bounds from data", (ones(2, 3), integers(2, 3)), tw.IndexingError),
    ("arranging", "split, by tensors", (ones(2, 3), integers(4, -1, dtype=np.int32)), tw.ShapeError),
    ("arranging", "expand, by a tensor", (ones(2, 1), integers(1, 2, -2, dtype=np.int32)), tw.ShapeError),
    ("searching", "topk, k from data", (ones(2, 3), integers(4, dtype=np.int32)), tw.ShapeError),
    ("searching", "bincount, integer weights", (integers(1, -1), integers(1, 1)), tw.IndexingError),
    ("searching", "histogram, weighted", (ones(1, 2) * np.nan, ones(1, 2)), tw.ArgumentError),
    ("searching", "text.viterbi_decode", (ones(1, 2, 5), ones(5, 5), integers(3)), tw.ShapeError),
]


@pytest.mark.parametrize(("archive", "title", "inputs", "error"), REFUSED, ids=[each[1] for each in REFUSED])
def test_bad_data_is_refused(archive, title, inputs, error, tmp_path):
    with pytest.raises(error):
        run(archive, title, tmp_path, *inputs)


@pytest.mark.slow
@pytest.mark.parametrize("length", [521, 1030])
def test_long_transforms(length, tmp_path):
    signal = (np.random.default_rng(0).normal(size=(2, length, 2)) @ [1, 1j]).astype(np.complex64)
    whole, half = run("signals", "fft.fft, dynamic", tmp_path, signal)
    np.testing.assert_allclose(whole, np.fft.fft(signal), atol=1e-3)
    np.testing.assert_allclose(half, np.fft.rfft(signal.real), atol=1e-3)
