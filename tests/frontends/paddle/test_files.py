"""The ways to name an export, and what is said about files that cannot run."""

import json
import pickle
import random
import struct
import subprocess
import sys

import numpy as np
import pytest
from frontends.paddle import recordings

import tensorweld as tw
from tensorweld.frontends.paddle.files import find_export
from tensorweld.frontends.paddle.formats import messages
from tensorweld.frontends.paddle.formats.weights import read_weights
from tensorweld.frontends.paddle.importer import PaddleSource
from tensorweld.runtime.models.files import ModelFiles


@pytest.fixture
def pir(tmp_path):
    return recordings.unpack("models", "cond", tmp_path)


@pytest.fixture
def legacy(tmp_path):
    return recordings.unpack("models", "legacy_simnet_bow", tmp_path)


def assert_runs(path, folder):
    inputs, expected = next(recordings.runs(folder))
    np.testing.assert_allclose(tw.load(path, device="reference").run(inputs)[0], expected[0], atol=1e-5)


def edit_json(folder, change):
    root = json.loads((folder / "model.json").read_text())
    change(root, root["program"]["regions"][0]["blocks"][0]["ops"])
    (folder / "model.json").write_text(json.dumps(root))


def edit_protobuf(path, change):
    program = messages.parse("Program", path.read_bytes())
    change(program)
    path.write_bytes(program.SerializeToString())


def refusal(path, error=tw.FileFormatError):
    with pytest.raises(error) as raised:
        tw.load(path)
    return str(raised.value)


# Paths


@pytest.mark.parametrize("name", ["", "model", "model.json", "model.pdiparams"])
def test_any_path_to_a_pir_export(pir, name):
    assert_runs(pir / name, pir)


@pytest.mark.parametrize("name", ["", "model", "model.pdmodel", "model.pdiparams", "model.pdiparams.info"])
def test_any_path_to_a_legacy_export(legacy, name):
    (legacy / "model.pdiparams.info").write_bytes(b"a pickle, which is never opened")
    assert_runs(str(legacy / name), legacy)


@pytest.mark.parametrize("name", ["", "MODEL", "MODEL.{}", "MODEL.PDIPARAMS"])
@pytest.mark.parametrize("format, suffix", [("pir", "JSON"), ("legacy", "PDMODEL")])
def test_suffixes_in_upper_case(request, format, suffix, name):
    folder = request.getfixturevalue(format)
    for file in list(folder.glob("model.*")):
        file.rename(file.with_name(file.name.upper()))
    assert_runs(folder / name.format(suffix), folder)


def test_an_export_that_is_not_trainable(pir):
    """`save_inference_model(..., trainable=False)` writes the same files, without the ops' result attributes."""

    def strip(root, ops):
        root["base_code"]["trainable"] = False
        assert any(op["#"] == "p" for op in ops)
        for op in ops:
            op.pop("OA", None)

    edit_json(pir, strip)
    assert_runs(pir, pir)


@pytest.mark.parametrize("prefix", ["inference", "v1.5", "模型 2"])
def test_other_files_in_the_folder_are_passed_over(pir, prefix):
    for suffix in (".json", ".pdiparams"):
        (pir / f"model{suffix}").rename(pir / f"{prefix}{suffix}")
        (pir / f"._{prefix}{suffix}").write_bytes(b"\0\5\26\7")
    for name in ("config.json", "inference.yml", "best.pdparams"):
        (pir / name).write_text("{}")
    for path in (pir, pir / prefix, pir / f"{prefix}.pdiparams"):
        assert_runs(path, pir)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_program_that_an_editor_has_saved(pir, encoding):
    text = json.dumps(json.loads((pir / "model.json").read_text()), indent=2)
    (pir / "model.json").write_text(text, encoding, newline="\r\n")
    assert_runs(pir, pir)


def test_a_model_without_weights_is_found_in_its_folder(tmp_path):
    assert_runs(recordings.unpack("basics.pir", "add", tmp_path), tmp_path)
    assert not (tmp_path / "model.pdiparams").exists()


def split_weights(folder):
    """Rewrites an export as Paddle 1 laid it out."""
    export = find_export(folder)
    files = ModelFiles(export.program)
    for variable, weight in read_weights(export, files, PaddleSource(export, files).program.weights).items():
        (folder / variable.name).write_bytes(recordings.dense_record(weight.array))
    export.program.rename(folder / "__model__")
    return export.weights


@pytest.mark.parametrize("name", ["", "__model__"])
def test_a_file_for_each_weight(legacy, name):
    split_weights(legacy).unlink()
    assert_runs(legacy / name, legacy)


@pytest.mark.parametrize("name", ["", "__model__", "__params__"])
def test_the_oldest_combined_layout(legacy, name):
    (legacy / "model.pdmodel").rename(legacy / "__model__")
    (legacy / "model.pdiparams").rename(legacy / "__params__")
    assert_runs(legacy / name, legacy)


def test_a_stored_selected_rows_is_added_at_its_rows(tmp_path, device):
    recordings.unpack("shapes.legacy", "add_n", tmp_path)

    def store_the_second_input(program):
        (block,) = program.blocks
        (variable,) = (each for each in block.variables if each.name == "x1")
        variable.persistable, variable.type.kind = True, messages.SELECTED_ROWS
        variable.type.selected_rows.dtype = 5
        variable.type.selected_rows.shape[:] = [3, 2]
        block.ops.remove(next(op for op in block.ops if op.outputs[0].variables == ["x1"]))

    edit_protobuf((tmp_path / "model.pdmodel").rename(tmp_path / "__model__"), store_the_second_input)
    values = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
    (tmp_path / "x1").write_bytes(struct.pack("<IQ4q", 0, 3, 2, 0, 2, 3) + recordings.tensor_record(values))
    assert tw.load(tmp_path, device=device)(x0=np.ones((3, 2), np.float32))[0].tolist() == [[5, 6], [2, 2], [8, 10]]


def test_the_ports(pir):
    model = tw.load(pir)
    assert [(port.name, port.dtype, port.shape) for port in model.inputs] == [("x", np.float32, ("x.0", 8))]
    assert [(port.name, port.shape) for port in model.outputs] == [("fetch_name_0", ("x.0", 4))]


def test_neither_paddle_nor_onnx_is_imported(legacy):
    code = "import sys, tensorweld as tw; tw.load(sys.argv[1]); assert not {'paddle', 'onnx'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code, legacy], check=True)


# Refusals


def test_an_ambiguous_folder_or_prefix(pir):
    (pir / "model.pdmodel").touch()
    for name in ("", "model", "model.pdiparams"):
        assert "could mean model.json or model.pdmodel" in refusal(pir / name)
    assert_runs(pir / "model.json", pir)


class _Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was opened",)


@pytest.mark.parametrize("name", ["", "best", "best.pdparams"])
def test_a_checkpoint(tmp_path, name):
    (tmp_path / "best.pdparams").write_bytes(pickle.dumps(_Trap()))
    assert "best.pdparams is a training checkpoint" in refusal(tmp_path / name)


def test_a_checkpoint_renamed_as_weights(pir):
    (pir / "model.pdiparams").write_bytes(pickle.dumps(_Trap()))
    assert "got a pickle" in refusal(pir)


def test_a_missing_half(pir):
    weights = (pir / "model.pdiparams").rename(pir / "other.pdiparams")
    assert "but 'model.pdiparams' is missing" in refusal(pir)
    assert "need their program, other.json or other.pdmodel" in refusal(weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-4], "truncated: they end before 'linear_1.w_0'"),
        (lambda data: b"", "they end before 'linear_0.b_0'"),
        (lambda data: data + data, "388 bytes follow the 4 that it uses"),
        (lambda data: recordings.dense_record(np.ones(9, "f")), "'linear_0.b_0' to be float32[4], got float32[9]"),
        (lambda data: recordings.dense_record(np.ones(8)), "to be float32[4], got float64[8]"),
        (lambda data: b"\1" + data[1:], "version 1, not 0"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_weights_that_do_not_fit(pir, change, message):
    path = pir / "model.pdiparams"
    path.write_bytes(change(path.read_bytes()))
    assert message in refusal(pir)
    assert refusal(pir).startswith(str(path))


def test_a_weight_cannot_name_a_file_outside_the_folder(legacy):
    def rename(program):
        next(each for each in program.blocks[0].variables if each.name.endswith("w_0")).name = "../outside"

    split_weights(legacy)
    edit_protobuf(legacy / "__model__", rename)
    assert "inside the model's folder" in refusal(legacy)


def test_a_newer_pir(pir):
    edit_json(pir, lambda root, _: root["base_code"].update(version=5))
    assert "format version 5, and tensorweld reads versions up to 4" in refusal(pir, tw.UnsupportedError)


def test_a_newer_protobuf(legacy):
    edit_protobuf(legacy / "model.pdmodel", lambda program: setattr(program.version, "number", 4_001_000))
    assert "Paddle 4" in refusal(legacy, tw.UnsupportedError)


def test_all_unsupported_ops_are_listed_those_in_regions_too(pir):
    text = (pir / "model.json").read_text()
    (pir / "model.json").write_text(text.replace("1.matmul", "1.warprnnt").replace("1.full", "custom_op.mine"))
    lines = refusal(pir, tw.UnsupportedError).splitlines()[1:]
    assert [line.split(":")[0].strip() for line in lines] == ["custom_op.mine", "custom_op.mine_int_array", "warprnnt"]


def test_unsupported_legacy_ops(legacy):
    def rename(program):
        for op in program.blocks[0].ops:
            op.name = {"softsign": "sequence_pool", "matmul_v2": "fusion_gru"}.get(op.name, op.name)

    edit_protobuf(legacy / "model.pdmodel", rename)
    message = refusal(legacy, tw.UnsupportedError)
    assert "\n  fusion_gru: op " in message
    assert message.endswith("and 1 more")


def test_an_unknown_attribute_is_not_passed_over(pir):
    extra = {"N": "rounding", "AT": {"#": "0.a_str", "D": "up"}}
    edit_json(pir, lambda _, ops: next(op for op in ops if op["#"] == "1.greater_than")["A"].append(extra))
    assert "(greater_than): the attributes ['rounding'] are not supported" in refusal(pir, tw.UnsupportedError)


def test_a_fusion_by_paddles_optimiser_is_not_passed_over(legacy):
    def fuse(program):
        op = next(op for op in program.blocks[0].ops if op.name == "elementwise_add")
        op.attributes.add(name="fuse_activation", kind=2, text=b"relu")

    edit_protobuf(legacy / "model.pdmodel", fuse)
    assert "['fuse_activation'] are not supported" in refusal(legacy, tw.UnsupportedError)


def test_a_model_that_changes_its_weights(pir):
    def add_in_place(_, ops):
        result = {**ops[0]["O"], "%": 999}
        ops.insert(2, {"#": "1.add_", "A": [], "I": [{"%": ops[0]["O"]["%"]}] * 2, "O": [result]})

    edit_json(pir, add_in_place)
    assert "keeps state between calls is not supported: it changes ['linear_1.b_0']" in refusal(
        pir, tw.UnsupportedError
    )


@pytest.mark.parametrize(
    ("name", "data"), [("config.json", b"{}"), ("a.json", b'{"base'), ("a.pdmodel", b""), ("a.pdmodel", b"\xff")]
)
def test_a_file_that_is_no_program(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert refusal(tmp_path / name).startswith(str(tmp_path / name))


@pytest.mark.parametrize("title", ["while_loop", "small_cnn", "legacy_rope", "legacy_small_cnn"])
def test_damage_is_only_ever_our_own_error(tmp_path, title):
    program = find_export(recordings.unpack("models", title, tmp_path)).program
    whole, generator, refused = program.read_bytes(), random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        for _ in range(2):
            damaged[generator.randrange(len(whole))] = generator.choice(
                b"0123456789-" if "json" in program.name else range(128)
            )
        program.write_bytes(damaged)
        try:
            tw.load(program, device="reference")
        except tw.TensorweldError:
            refused += 1
    assert refused > 0


# Errors of a run


def test_an_error_names_the_op(legacy):
    inputs, _ = next(recordings.runs(legacy))
    with pytest.raises(tw.IndexingError, match=r"op \d+ \(lookup_table_v2\), for '.*': index 9999 is out of range"):
        tw.load(legacy).run({**inputs, "query": np.full_like(inputs["query"], 9999)})


def test_an_assertion_fails(tmp_path, device):
    model = tw.load(recordings.unpack("control.pir", "jit.to_static, assert", tmp_path), device=device)
    with pytest.raises(tw.ArgumentError, match="an assertion in the model failed"):
        model(x0=np.full((2, 3), 200, np.float32))


def test_a_loop_that_changes_a_rank_must_run(tmp_path, device):
    model = tw.load(recordings.unpack("control.pir", "jit.to_static, total from a scalar", tmp_path), device=device)
    with pytest.raises(tw.TensorweldError, match=r"must run at least once|out of range"):
        model(x0=np.zeros((0, 3), np.float32))
