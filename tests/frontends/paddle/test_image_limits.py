"""What the ops over images and boxes do where Paddle's results were not recorded: bad sizes, and empty lists."""

import json

import numpy as np
import pytest
from frontends.paddle import recordings

import tensorweld as tw


def load(folder, family, title, device="reference", **changes):
    """With these values in place of the attributes of the same names."""
    recordings.unpack(f"{family}.pir", title, folder)
    root = json.loads((folder / "model.json").read_text())
    for op in root["program"]["regions"][0]["blocks"][0]["ops"]:
        for attribute in op["A"] if op["#"] != "p" else ():
            if attribute["N"] in changes:
                attribute["AT"]["D"] = changes[attribute["N"]]
    (folder / "model.json").write_text(json.dumps(root))
    return tw.load(folder, device=device)


def first_inputs(folder):
    return next(recordings.runs(folder))[0]


@pytest.mark.parametrize(
    ("family", "title", "changes", "error", "message"),
    [
        ("images", "nn.Conv2D", {"data_format": "CHWN"}, tw.UnsupportedError, "data_format"),
        ("images", "nn.Conv2D", {"padding_algorithm": "FULL"}, tw.UnsupportedError, "padding_algorithm"),
        ("images", "nn.Conv2D", {"groups": 3}, tw.ShapeError, "groups"),
        ("images", "nn.MaxPool2D", {"adaptive": True}, tw.UnsupportedError, "adaptive=True"),
        ("images", "nn.GroupNorm", {"groups": 3}, tw.ShapeError, "3 groups"),
        ("resampling", "nn.Upsample", {"interp_method": "lanczos"}, tw.UnsupportedError, "interp_method"),
        ("resampling", "nn.PixelShuffle", {"upscale_factor": 3}, tw.ShapeError, "blocks of 9"),
        ("resampling", "nn.functional.pad, cropping", {"mode": "circular"}, tw.UnsupportedError, "negative"),
        ("detection", "vision.ops.yolo_box", {"class_num": 3}, tw.ShapeError, "features of shape"),
        ("detection", "_C_ops.multiclass_nms3", {"nms_threshold": 0.7, "nms_eta": 0.9}, tw.UnsupportedError, "eta"),
    ],
)
def test_refused_attributes(tmp_path, family, title, changes, error, message):
    with pytest.raises(error, match=message):
        load(tmp_path, family, title, **changes).run(first_inputs(tmp_path))


def test_an_image_without_room_for_a_window(tmp_path):
    with pytest.raises(tw.ShapeError, match="no room"):
        load(tmp_path, "images", "nn.Conv2D, small image").run({"x0": np.ones((1, 2, 2, 1), np.float32)})


def test_boxes_that_belong_to_no_image(tmp_path):
    model = load(tmp_path, "detection", "vision.ops.roi_align")
    with pytest.raises(IndexError):
        model.run(first_inputs(tmp_path) | {"x2": np.array([1, 1], np.int32)})


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("title", ["_C_ops.multiclass_nms3", "vision.ops.matrix_nms"])
def test_no_boxes_to_suppress(tmp_path, title, device):
    inputs = {"x0": np.zeros((2, 0, 4), np.float32), "x1": np.zeros((2, 3, 0), np.float32)}
    results = load(tmp_path, "detection", title, device).run(inputs)
    assert sorted(each.shape for each in results) == [(0, 1), (0, 6), (2,)]
    assert not any(each.any() for each in results)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_no_regions_to_pool(tmp_path, device):
    model = load(tmp_path, "detection", "vision.ops.roi_align", device)
    empty = {"x1": np.zeros((0, 4), np.float32), "x2": np.zeros(2, np.int32)}
    assert [each.shape for each in model.run(first_inputs(tmp_path) | empty)] == [(0, 2, 2, 3), (0, 2, 2, 2)]
