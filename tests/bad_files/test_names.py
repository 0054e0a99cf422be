"""Names from a file reach neither generated code nor a path."""

import json

import numpy as np
import pytest
from frontends.onnx import models
from frontends.paddle import recordings

import tensorweld as tw
from tensorweld.frontends.paddle.formats import messages
from tensorweld.support.errors import FileFormatError

MARK = "zebra"
HOSTILE = f'{MARK}"\n}} define void @{MARK}() {{ ret void }} ; \\00 %s {{0}} \0 \u202e/../../{MARK}'


def onnx_file(folder):
    model = models.parse("(float[n] x, int64[m] i) => (float[m] y) { e = Exp(x) y = Gather(e, i) }")
    graph = model.graph
    graph.name = graph.node[0].name = graph.node[1].name = graph.input[0].name = graph.node[0].input[0] = HOSTILE
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    return models.save(folder, model), {HOSTILE: np.zeros(3, np.float32), "i": np.array([2])}, np.ones(1)


def paddle_file(folder):
    recordings.unpack(*next(each for each in recordings.listed() if each[0] == "activations.pir"), folder)
    inputs, (expected, *_) = next(recordings.runs(folder))
    root = json.loads((folder / "model.json").read_text())
    for op in root["program"]["regions"][0]["blocks"][0]["ops"]:
        for entry in op["A"] if op["#"] != "p" else ():
            if entry["N"] in ("name", "struct_name"):
                entry["AT"]["D"] += HOSTILE
    (folder / "model.json").write_text(json.dumps(root))
    return folder, {name + HOSTILE: array for name, array in inputs.items()}, expected


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("write", [onnx_file, paddle_file])
def test_generated_code_has_no_names(write, device, tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    monkeypatch.setenv("TENSORWELD_DUMP", str(dumps := tmp_path / "a" / "b" / "dumps"))
    path, inputs, expected = write(folder)
    np.testing.assert_allclose(tw.load(path, device=device).run(inputs)[0], expected, rtol=2e-4, atol=2e-4)
    written = [each for each in tmp_path.rglob("*") if each.is_file() and folder not in each.parents]
    assert all(each.parent.parent == dumps and MARK not in str(each) for each in written)
    code = [each.read_text() for each in written if each.suffix in (".ll", ".s", ".ptx")]
    assert code
    assert not any(MARK in text for text in code)


@pytest.mark.parametrize("name", ["../outside", "{folder}/outside", "a\0b", "x" * 5000, "", "."])
def test_a_paddle_weight_has_no_file_outside_the_folder(name, tmp_path):
    def has_weights(case):
        return case[0] == "layers.legacy" and recordings.files_of(*case).get("model.pdiparams")

    files = recordings.files_of(*next(filter(has_weights, recordings.listed())))
    program = messages.parse("Program", files["model.pdmodel"])
    stored = [each for each in program.blocks[0].variables if each.persistable and each.type.kind == messages.DENSE]
    for each in stored:
        each.persistable = False
    stored[0].persistable, stored[0].name = True, name.format(folder=tmp_path)
    (tmp_path / "outside").write_bytes(recordings.dense_record(np.zeros(stored[0].type.dense.tensor.shape, np.float32)))
    (folder := tmp_path / "model").mkdir()
    (folder / "__model__").write_bytes(program.SerializeToString())
    with pytest.raises(FileFormatError, match=r"inside the model's folder|cannot read|is not a file|is missing"):
        tw.load(folder)
