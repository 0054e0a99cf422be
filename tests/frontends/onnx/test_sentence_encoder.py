"""A real model, all-MiniLM-L6-v2, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import tensorweld as tw
from tensorweld.support.errors import IndexingError, ShapeError

VOCABULARY = 30522


@pytest.fixture(scope="module")
def path():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def session(path):
    return onnxruntime.InferenceSession(path)


@pytest.fixture(scope="module", params=["reference", "cpu"])
def model(path, request):
    return tw.load(path, device=request.param)


def tokens(*lengths):
    """One row for each length, padded to the longest."""
    rng = np.random.default_rng(0)
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids, types = (rng.integers(limit, size=mask.shape) * mask for limit in (VOCABULARY, 2))
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def assert_matches(model, session, feed):
    (actual,), (expected,) = model.run(feed), session.run(None, feed)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4, strict=True)
    assert model.compile_count == 1


def test_ports(model):
    assert [port.name for port in model.inputs] == ["input_ids", "attention_mask", "token_type_ids"]
    assert model.outputs[0].shape == ("batch_size", "sequence_length", 384)


@pytest.mark.parametrize("lengths", [(1,), (37, 20, 5), (128,) * 8, (512,)], ids=str)
def test_one_program_matches_at_every_size(model, session, lengths):
    assert_matches(model, session, tokens(*lengths))


@pytest.mark.parametrize(
    ("feed", "error", "message"),
    [
        (
            tokens(4) | {"input_ids": np.array([[1, 2, 99999, 3]])},
            IndexingError,
            rf"word_embeddings/Gather' \(Gather\): index 99999 is out of range.* {VOCABULARY}",
        ),
        (tokens(513), ShapeError, r"/embeddings/Add_1' \(Add\): .*\(1, 513, 384\) and \(1, 512, 384\)"),
        (
            tokens(4) | {"attention_mask": np.ones((1, 5), np.int64)},
            ShapeError,
            r"self/Add' \(Add\): .*\(1, 12, 4, 4\) and \(1, 1, 1, 5\)",
        ),
    ],
    ids=["token", "length", "mask"],
)
def test_a_bad_call_names_the_node_and_leaves_the_model_usable(model, session, feed, error, message):
    with pytest.raises(error, match=message):
        model.run(feed)
    assert_matches(model, session, tokens(4))


def test_a_fault_in_the_inputs_themselves_names_the_callers_line(model):
    with pytest.raises(tw.ArgumentError, match=r"^test_sentence_encoder\.py:\d+: model\.onnx has no input 'ids'"):
        model(ids=1)


def test_saving_costs_no_kernels(path, session, tmp_path):
    (original := tw.load(path)).save(tmp_path / "encoder.twm")
    saved, feed = tw.load(tmp_path / "encoder.twm"), tokens(37, 20)
    assert_matches(saved, session, feed)
    assert len(saved.explain().kernels) == len(original.explain(feed).kernels)
