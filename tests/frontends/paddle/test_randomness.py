"""What recordings cannot show: `paddle.jit.save` turns dropout off, and draws differ from Paddle's."""

import json

import numpy as np
import pytest
from frontends.paddle import recordings

import tensorweld as tw

ONES = np.ones((200, 100), np.float32)


def changed(title, folder, **attributes):
    """The recorded model, with these values for its ops' attributes."""
    path = recordings.unpack("layers.pir", title, folder)
    document = json.loads((folder / "model.json").read_text())
    for op in document["program"]["regions"][0]["blocks"][0]["ops"]:
        for attribute in op["A"]:
            attribute["AT"]["D"] = attributes.get(attribute["N"], attribute["AT"].get("D"))
    (folder / "model.json").write_text(json.dumps(document))
    return tw.load(path, device="reference")


@pytest.mark.parametrize("fix_seed", [False, True])
def test_dropout_in_training(fix_seed, tmp_path):
    model = changed("nn.functional.dropout", tmp_path, is_test=False, fix_seed=fix_seed)
    upscaled, unscaled = model.run({"x0": ONES})
    assert (set(upscaled.flat), set(unscaled.flat)) == ({0, 4}, {0, 1})
    np.testing.assert_allclose([upscaled.mean(), unscaled.mean()], [1, 0.5], atol=0.08)
    assert np.array_equal(model.run({"x0": ONES})[0], upscaled) == fix_seed


def test_only_a_seeded_draw_repeats(tmp_path):
    model = changed("rand", tmp_path)
    first, second = (model.run({"x0": ONES}) for _ in range(2))
    assert [np.array_equal(*pair) for pair in zip(first, second)] == [False, False, True]


def test_multinomial_follows_its_weights(tmp_path):
    single, several, _ = changed("multinomial", tmp_path).run({"x0": np.tile(np.float32([1, 0, 3]), (20000, 1))})
    for draws in (single, several):
        np.testing.assert_allclose(np.bincount(draws.ravel()) / draws.size, [0.25, 0, 0.75], atol=0.03)
