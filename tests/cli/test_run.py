import io
import os
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cli.samples import NEGATION, PAIR, layers
from frontends.onnx.models import save
from frontends.paddle import recordings

x = np.arange(6, dtype=np.float32).reshape(2, 3)
y = x[::-1] * 0.5


@pytest.mark.parametrize("inputs", [["both.npz"], ["x=x.npy", "y=a=b.npy"], ["x.npy", "y=both.npz"]])
def test_inputs_come_by_name_in_any_layout(command, tmp_path, inputs):
    np.savez_compressed("both.npz", y=np.asfortranarray(y), x=x.astype(">f4"))
    np.save("x.npy", np.asfortranarray(x.astype(">f4")))
    np.save("a=b.npy", y)
    facts = command.json("run", save(tmp_path, PAIR), *inputs, "-o", "all.npz", "-o", "low=low.npy")
    assert facts["outputs"] == [{"name": name, "dtype": "float32", "shape": [2, 3]} for name in ("sum", "low")]
    with np.load("all.npz") as outputs:
        np.testing.assert_array_equal(outputs["sum"], x + y)
    np.testing.assert_array_equal(np.load("low.npy"), np.minimum(x, y))


@pytest.mark.parametrize("title", ["simnet_bow", "legacy_simnet_bow"])
def test_paddle_exports_and_their_saved_copies_give_paddles_results(command, tmp_path, title):
    (folder := tmp_path / "export").mkdir()
    inputs, expected = next(recordings.runs(recordings.unpack("models", title, folder)))
    np.savez("in.npz", **inputs)
    assert command.json("compile", folder, "in.npz", "-o", "saved.twm")["files"] == ["saved.twm"]
    for model in (folder, "saved.twm"):
        command.text("run", model, "in.npz", "-o", "out.npz")
        with np.load("out.npz") as outputs:
            for actual, wanted in zip(outputs.values(), expected, strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
        assert {port["name"] for port in command.json("inspect", model)["inputs"]} == inputs.keys()
        assert command.json("check", model)["agrees"]
        assert command.json("explain", model, "--html", "page.html")["kernels"]
        assert "only ONNX files" in command.json("bench", model, "--seconds", 0)["no_peer"]


@pytest.mark.parametrize("name, dtype", [("bfloat16", ml_dtypes.bfloat16), ("float8e5m2", ml_dtypes.float8_e5m2)])
def test_dtypes_that_numpy_lacks_make_a_round_trip(command, tmp_path, name, dtype):
    np.save("x.npy", x)
    narrowing = f"(float[n, 3] x) => ({name}[n, 3] y) {{ y = Cast<to={16 if name == 'bfloat16' else 19}>(x) }}"
    assert "raw bytes" in command.text("run", save(tmp_path, narrowing, 21), "x.npy", "-o", "narrow.npy")
    np.testing.assert_array_equal(np.load("narrow.npy").view(dtype), x.astype(dtype))
    widening = save(tmp_path, f"({name}[n, 3] x) => (float[n, 3] y) {{ y = Cast<to=1>(x) }}", 21)
    command.text("run", widening, "narrow.npy", "-o", "wide.npy")
    np.testing.assert_array_equal(np.load("wide.npy"), x)
    assert command.json("check", widening)["agrees"]


def test_names_in_an_archive_lead_nowhere_else(command, tmp_path):
    model = layers(tmp_path, 1, "/../{}")
    np.savez("in.npz", **{"%2F..%2Fx": np.ones((1, 16), np.float32)})
    command.text("run", model, "in.npz", "-o", "out.npz")
    assert zipfile.ZipFile("out.npz").namelist() == ["%2F..%2Fnorm0.out.npy"]


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("write", [np.save, np.savez])
def test_pickles_are_never_opened(command, tmp_path, write):
    with open("trap", "wb") as file:
        write(file, np.array([Trap()]))
    assert "cannot read trap: Object arrays" in command.error("run", save(tmp_path, NEGATION), "x=trap")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_damaged_array_files_are_named(command, tmp_path, write):
    model, random = save(tmp_path, NEGATION), np.random.default_rng(0)
    write(whole := io.BytesIO(), x)
    data = whole.getvalue()
    for length in range(0, len(data), 37):
        Path("cut").write_bytes(data[:length])
        assert "cannot read cut" in command.error("run", model, "x=cut")
    for position in random.integers(len(data), size=20):
        Path("bent").write_bytes(data[:position] + bytes([random.integers(256)]) + data[position + 1 :])
        assert "a bug" not in command("run", model, "x=bent", "--device", "reference").err


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["x.npy"], "needs the input 'y'"),
        (["wide.npy"], "say which input wide.npy is"),
        (["z=x.npy"], "has no input 'z': expected ['x', 'y']"),
        (["x.npy", "x=x.npy"], "'x' is given twice"),
        (["x.npy", "y=gone.npy"], "gone.npy: No such file"),
        (["x.npy", "y=wide.npy"], "error: expected y to have dtype float32, got float64"),
        (["x.npy", "y=x.npy", "--pin", "n=5"], "error: expected x to have shape (5, 3), got (2, 3)"),
        (["x.npy", "y=x.npy", "--pin", "y=5,_"], "expected y to have shape (5, 3)"),
        (["--pin", "n=-1"], "whole numbers"),
        (["--device", "abacus"], "expected a device among"),
        (["--threads", "0"], "expected threads from 1"),
        (["-o", "out.npy"], "cannot hold all of ['sum', 'low']"),
        (["-o", "high=out.npy"], "has no output 'high'"),
        (["-o", "lr=1/out.npz"], "there is no folder lr=1"),
        (["lr=1/x.npy"], "there is no file lr=1/x.npy"),
        (["-o", "out.txt"], "ends in .npy or .npz"),
        (["-o", "nowhere/out.npz"], "there is no folder nowhere"),
    ],
)
def test_mistakes_are_named(command, tmp_path, arguments, message):
    np.save("x.npy", x)
    np.save("wide.npy", x.astype(np.float64))
    assert message in command.error("run", save(tmp_path, PAIR), *arguments)


@pytest.mark.parametrize("name", ["lr=0.1.npz", "lr=0.1.npy", "seed=1/out.npz", "./y=2.npy", "OUT.NPZ", "Out.Npy"])
def test_an_output_has_the_name_that_was_given(command, tmp_path, name):
    Path("seed=1").mkdir()
    np.save("x.npy", x)
    command.text("run", save(tmp_path, NEGATION), "x.npy", "-o", name)
    written = np.load(name)
    np.testing.assert_array_equal(written["y"] if name.lower().endswith("z") else written, -x)


@pytest.mark.parametrize(
    "file, argument",
    [("lr=0.1.npy", "lr=0.1.npy"), ("x=1.npy", "x=1.npy"), ("x=1/a.npy", "x=1/a.npy"), ("X.NPY", "x=X.NPY")],
)
def test_an_input_may_have_any_name(command, tmp_path, file, argument):
    Path(file).parent.mkdir(exist_ok=True)
    with open(file, "wb") as opened:
        np.save(opened, x)
    command.text("run", save(tmp_path, NEGATION), argument, "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -x)


@pytest.mark.posix
@pytest.mark.parametrize("prefix", ["", "x="])
@pytest.mark.parametrize("write", [np.save, lambda file, array: np.savez(file, x=array)], ids=["npy", "npz"])
def test_an_input_may_come_through_a_pipe(command, tmp_path, write, prefix):
    write(data := io.BytesIO(), x)
    source, sink = os.pipe()
    with open(sink, "wb") as file:
        file.write(data.getvalue())
    with open(source, "rb"):
        command.text("run", save(tmp_path, NEGATION), f"{prefix}/dev/fd/{source}", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -x)


def test_models_may_have_upper_case_suffixes(command, tmp_path):
    np.save("x.npy", x)
    command.text("compile", save(tmp_path, NEGATION).rename("MODEL.ONNX"), "-o", "MODEL.TWM")
    command.text("run", "MODEL.TWM", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -x)


@pytest.mark.parametrize("name", ["run", "compile", "inspect", "explain", "profile", "bench", "check", "cache", "info"])
def test_each_command_has_help_and_refuses_a_wrong_line(command, name):
    assert "--json" in command.text(name, "--help")
    status, _, err = command(name, "--no-such-option")
    assert status == 2 and "--no-such-option" in err


def test_a_missing_model_is_a_wrong_line(command):
    status, _, err = command("run")
    assert status == 2 and "MODEL" in err
