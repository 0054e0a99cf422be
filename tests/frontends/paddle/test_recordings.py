"""Every recorded export gives Paddle's results, at two sets of sizes."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from frontends.paddle import recordings

import tensorweld as tw

TOLERANCE = 2e-4
QUICK_ON_A_GPU = [case for case in recordings.listed() if case[0] == "models"][::3]


def assert_matches(archive, title, folder, device):
    notes = recordings.notes_of(archive, title)
    model = tw.load(recordings.unpack(archive, title, folder), device=device)
    for inputs, expected in recordings.runs(folder):
        outputs = model.run(inputs)
        assert [(each.dtype, each.shape) for each in outputs] == [(each.dtype, each.shape) for each in expected]
        for output, wanted in zip(outputs, () if notes.get("is_random") else expected):
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(output, wanted)
            else:
                # A deep network with drawn weights has results of any size.
                scale = np.abs(wanted).max() if "drawn" in notes else 1
                np.testing.assert_allclose(output, wanted, rtol=TOLERANCE, atol=TOLERANCE * scale)
    assert model.compile_count == notes.get("programs", 1)


def recorded(is_quick):
    return [
        pytest.param(
            archive, title, id=f"{archive}:{title}", marks=() if is_quick(archive, title) else pytest.mark.slow
        )
        for archive, title in recordings.listed()
    ]


def is_small(archive, title):
    return "drawn" not in recordings.notes_of(archive, title)


@pytest.mark.parametrize(("archive", "title"), recorded(is_small))
def test_on_the_reference(archive, title, tmp_path):
    assert_matches(archive, title, tmp_path, "reference")


# Both formats reach the same translations, so compiling one of them is quick and nearly as good.
@pytest.mark.parametrize(("archive", "title"), recorded(lambda *case: is_small(*case) and "legacy" not in case[0]))
def test_compiled(archive, title, tmp_path, request):
    assert_matches(archive, title, tmp_path, request.config.getoption("device") or "cpu")


@pytest.mark.parametrize(("archive", "title"), QUICK_ON_A_GPU)
def test_on_a_gpu(archive, title, tmp_path, gpu):
    assert_matches(archive, title, tmp_path, gpu)


@pytest.mark.parametrize("size", [5, -1, -2])
def test_a_size_from_data_that_does_not_fit_is_refused(size, tmp_path, device):
    model = tw.load(recordings.unpack("shapes.pir", "reshape, one size from data", tmp_path), device=device)
    with pytest.raises(tw.ShapeError, match=r"cannot reshape \(1, 6\)"):
        model(x0=np.ones((1, 6), np.float32), x1=np.array(size))


def test_a_scalar_is_not_added_to_many_elements(tmp_path, device):
    """Paddle would add it to the first alone."""
    model = tw.load(recordings.unpack("shapes.pir", "add_n, of a scalar and a dynamic size", tmp_path), device=device)
    with pytest.raises(tw.ShapeError, match="add_n needs equal shapes"):
        model(x0=np.array(1, np.float32), x1=np.array([5, 6], np.float32))


def test_the_list_in_the_docs_is_current_and_has_200_ops():
    tool = runpy.run_path(Path(__file__).parents[3] / "tools" / "generate_paddle_table.py")
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/generate_paddle_table.py"
    assert all(len(names) >= 200 for names in tool["recorded_ops"]())
