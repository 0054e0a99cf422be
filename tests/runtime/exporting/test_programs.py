"""C programs that link to an exported library, on this machine, under qemu and under Wine."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from runtime.exporting.libraries import BAD_INDEX, UNSUPPORTED_PROCESSOR, built, output_of
from tokenizers import Tokenizer

import tensorweld as tw

NUMBERS = np.arange(150 * 70).reshape(150, 70)
ARGUMENTS = np.float32(NUMBERS % 17 / 16), (NUMBERS * 7).astype(np.uint8), np.array([149, 0])
WEIGHTS = np.random.default_rng(0).integers(-128, 128, (70, 90), np.int8)
MINILM = "Xenova/all-MiniLM-L6-v2"


def layer(x, codes, picked):
    return np.tanh(x @ np.float32(WEIGHTS / 999))[picked], codes.astype(np.int32) @ WEIGHTS.astype(np.int32)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("target", "instruction_sets"),
    [
        ("x86_64-linux", {None: "avx", "Haswell-v4": "avx2", "Nehalem": None}),
        ("aarch64-linux", {"neoverse-n1": "dotprod", "cortex-a53": "neon"}),
        ("x86_64-windows", {None: "avx"}),
    ],
)
def test_a_program_in_c(target, instruction_sets, tmp_path, monkeypatch):
    (function := tw.jit(layer))(*ARGUMENTS)
    function.export(folder := tmp_path / "layer", target=target)
    (folder / "layer.weights").rename(tmp_path / "wägé")
    monkeypatch.chdir(tmp_path)
    program, wanted = built(Path(__file__).with_name("program.c"), folder, target), layer(*ARGUMENTS)
    for processor, expected in instruction_sets.items():
        head, *lines = output_of(program, target, processor=processor).splitlines()
        if expected is None:
            assert head == f"{UNSUPPORTED_PROCESSOR} this library needs a processor with AVX2 and FMA"
            continue
        assert head.startswith(expected) and head.endswith(" 0")
        np.testing.assert_allclose(np.float32(lines[0].split()), wanted[0].ravel(), atol=1e-5)
        np.testing.assert_array_equal(np.int32(lines[1].split()), wanted[1].ravel())
        assert lines[2].startswith(f"{BAD_INDEX} ") and "test_programs.py:" in lines[2] and "index 150" in lines[2]


@pytest.mark.lengthy
def test_the_example_embeds_sentences(tmp_path):
    model, vocabulary = (hf_hub_download(MINILM, each) for each in ("onnx/model.onnx", "vocab.txt"))
    sentences = ["A cat sleeps.", "The kitten is napping, unperturbedly!", "Rates rose again"]
    library, _, weights = tw.load(model).export(tmp_path / "minilm")
    program = built(Path(__file__).parents[3] / "examples/embed_sentences.c", library.parent, "x86_64-linux")
    lines = output_of(program, "x86_64-linux", weights, vocabulary, *sentences).splitlines()

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.padding = None
    session, tokenizer, vectors = onnxruntime.InferenceSession(model), tokenizer.compile(), []
    for ids in (np.array([tokenizer.encode(each).ids], np.int64) for each in sentences):
        (hidden,) = session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})
        vectors.append(hidden[0].sum(0) / np.linalg.norm(hidden[0].sum(0)))
    np.testing.assert_allclose([float(each.split()[0]) for each in lines], vectors[1:] @ vectors[0], atol=2e-4)
    assert library.stat().st_size < 2e6
