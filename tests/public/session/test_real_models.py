"""Published models in `tensorweld.onnx.InferenceSession`, against ONNX Runtime's, each at two sizes or more."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

from tensorweld.onnx import InferenceSession

# Where `make test-all` installs the packages that export models.
EXPORTERS = Path(sys.prefix) / "exporters"
INTEGER_OPERATORS = ("DynamicQuantizeLinear", "MatMulInteger")


def tokens(*shape, limit=30000):
    return np.random.default_rng(shape).integers(1000, limit, shape)


def sentences(*lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return {"input_ids": tokens(*mask.shape) * mask, "attention_mask": mask, "token_type_ids": mask * 0}


def both_sessions(model):
    return InferenceSession(model), onnxruntime.InferenceSession(model)


def assert_close(actual, expected, tolerance):
    """Relative to each output's largest element."""
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max(), strict=True)


def assert_same_direction(ours, theirs):
    """A difference in a float's last bit can change a code, so ONNX Runtime differs from itself about this much."""
    for feed in (sentences(128), sentences(17, 9, 12)):
        actual, expected = (each.run(None, feed)[0].reshape(len(feed["input_ids"]), -1) for each in (ours, theirs))
        lengths = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
        assert min((actual * expected).sum(axis=1) / lengths) >= 0.985
    assert ours.model.compile_count == 1


@pytest.fixture(scope="module")
def quantised_minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


def test_quantised_minilm(quantised_minilm):
    assert_same_direction(*both_sessions(quantised_minilm))


def test_every_integer_operator_of_quantised_minilm_exactly(quantised_minilm):
    """They are cut out into a model of their own, which is fed the floats that they get in ONNX Runtime."""
    model = onnx.load(quantised_minilm)
    nodes = [node for node in model.graph.node if node.op_type in INTEGER_OPERATORS]
    inputs = [node.input[0] for node in nodes if node.op_type == "DynamicQuantizeLinear"]
    outputs = [name for node in nodes for name in node.output]
    assert len(nodes) - len(inputs) >= 36
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, inputs + outputs))
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    ranks = [each.ndim for each in theirs.run(inputs, sentences(2))]
    ports = [onnx.helper.make_tensor_value_info(name, 1, [None] * rank) for name, rank in zip(inputs, ranks)]
    graph = onnx.helper.make_graph(
        nodes, "integers", ports, model.graph.output[-len(outputs) :], model.graph.initializer
    )
    ours = InferenceSession(onnx.helper.make_model(graph, opset_imports=model.opset_import))
    for feed in (sentences(128), sentences(17, 9, 12)):
        expected = dict(zip(inputs + outputs, theirs.run(inputs + outputs, feed)))
        for name, actual in zip(outputs, ours.run(None, {name: expected[name] for name in inputs})):
            np.testing.assert_array_equal(actual, expected[name], strict=True, err_msg=name)


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.slow
def test_minilm_as_onnx_runtime_fuses_and_quantises_it(tmp_path):
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    fused, quantised = tmp_path / "fused.onnx", tmp_path / "quantised.onnx"
    plain = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimize_model(plain, num_heads=12, hidden_size=384).save_model_to_file(str(fused))
    assert {"Attention", "SkipLayerNormalization", "EmbedLayerNormalization", "BiasGelu"} <= operators_in(fused)
    ours, theirs = both_sessions(fused)
    for feed in (sentences(128), sentences(17, 9, 12)):
        assert_close(ours.run(None, feed), theirs.run(None, feed), 2e-5)
    quantize_dynamic(fused, quantised, per_channel=True, reduce_range=True, extra_options={"DefaultTensorType": 1})
    assert "QAttention" in operators_in(quantised)
    assert_same_direction(*both_sessions(quantised))


def exported(name, folder):
    if not EXPORTERS.is_dir():
        pytest.skip("needs the exporters that `make test-all` installs")
    path, script = folder / f"{name}.onnx", Path(__file__).with_name("export_transformers.py")
    environment = os.environ | {"PYTHONPATH": str(EXPORTERS)}
    subprocess.run([sys.executable, script, name, path], env=environment, check=True, timeout=1200)
    return path


@pytest.mark.slow
def test_distilgpt2_generates_from_its_own_cache(tmp_path):
    ours, theirs = both_sessions(exported("distilgpt2", tmp_path))
    for batch, prompt_length in ((1, 9), (2, 20)):
        ids, seen = tokens(batch, prompt_length), 0
        caches = {session: [np.zeros((batch, 12, 0, 64), np.float32)] * 12 for session in (ours, theirs)}
        for _ in range(4):
            places = np.tile(np.arange(seen, seen + ids.shape[1]), (batch, 1))
            seen += ids.shape[1]
            feed = {"input_ids": ids, "attention_mask": np.ones((batch, seen), np.int64), "position_ids": places}
            actual, expected = (
                session.run(None, feed | {f"past_{number}": each for number, each in enumerate(cache)})
                for session, cache in caches.items()
            )
            assert_close(actual, expected, 2e-5)
            caches, ids = {ours: actual[1:], theirs: expected[1:]}, expected[0][:, -1:].argmax(-1)
    assert ours.model.compile_count == 1


@pytest.mark.slow
def test_whisper(tmp_path):
    ours, theirs = both_sessions(exported("whisper", tmp_path))
    for batch, length in ((1, 4), (2, 9)):
        features = np.random.default_rng(batch).normal(size=(batch, 80, 3000)).astype(np.float32)
        feed = {"input_features": features, "decoder_input_ids": tokens(batch, length)}
        assert_close(ours.run(None, feed), theirs.run(None, feed), 5e-5)
    assert ours.model.compile_count == 1


@pytest.mark.slow
def test_a_piper_voice_without_noise():
    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    ours, theirs = both_sessions(voice)
    for length in (21, 60):
        phonemes = np.random.default_rng(length).integers(1, 100, (1, length))
        feed = {"input": phonemes, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}
        assert_close(ours.run(None, feed), theirs.run(None, feed), 5e-4)
    assert ours.model.compile_count == 1


@pytest.mark.slow
def test_rapidocr_reads_the_same_text_with_only_its_session_class_swapped(monkeypatch):
    import rapidocr
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr.inference_engine.onnxruntime import main as engine

    lines = ["Compiled once for all sizes", "Invoice 2048, total 317.50", "The quick brown fox"]
    picture = Image.new("RGB", (640, 240), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(picture).text((30, 30 + 65 * row), line, "black", ImageFont.load_default(34))
    models = Path(rapidocr.__file__).with_name("models")
    paths = {f"{task}.model_path": str(next(models.glob(f"*_{task.lower()}_*.onnx"))) for task in ("Det", "Cls", "Rec")}
    expected = rapidocr.RapidOCR(params=paths)(picture)
    monkeypatch.setattr(engine, "InferenceSession", InferenceSession)
    reader = rapidocr.RapidOCR(params=paths)
    actual = reader(picture)
    assert list(actual.txts) == list(expected.txts) == lines
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-3)
    for stage in (reader.text_det, reader.text_cls, reader.text_rec):
        assert stage.session.session.model.compile_count >= 1
