"""Key-value caches that grow in place, beside ONNX Runtime, which copies them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from frontends.onnx.models import save
from frontends.onnx.single_nodes import floats, node_model

import tensorweld as tw
import tensorweld.onnx

JOINED = """(float[b, 2, p, 4] past, float[b, 2, n, 4] new) => (float[b, 2, t, 4] present, float[] mean)
    { twice = Add(new, new)  present = Concat<axis = 2>(past, twice)  mean = ReduceMean(present) }"""
EMPTY = np.zeros((1, 2, 0, 4), np.float32)


class Pair:
    """Runs both, and keeps every result with what it should be."""

    def __init__(self, path, **options):
        self.model, self.session = tw.load(path, grow_caches=True, **options), onnxruntime.InferenceSession(path)
        self.held = []

    def run(self, **feed):
        results = self.model.run(feed)
        self.held += zip(results, self.session.run(None, {name: np.array(each) for name, each in feed.items()}))
        for result, wanted in self.held:
            np.testing.assert_allclose(result, wanted, atol=1e-5)
        return results

    def step(self, past, count=1):
        return self.run(past=past, new=floats(len(past), 2, count, 4, seed=len(self.held)))[0]


@pytest.fixture(params=["cpu", "reference"])
def pair(request, tmp_path):
    return Pair(save(tmp_path, JOINED), device=request.param)


def test_a_result_that_is_fed_back_is_not_copied_until_its_room_is_full(pair):
    past, moves = pair.step(EMPTY, 3), 0
    for count in (1, 1, 0, 100, 100, 100, 1):
        past, before = pair.step(past, count), past
        moves += not np.shares_memory(past, before)
    assert (moves, pair.model.compile_count) == (1, 1)


def test_two_continuations_of_one_past_stay_apart(pair):
    past = pair.step(EMPTY, 5)
    first, second, shorter = pair.step(past), pair.step(past), pair.step(past[:, :, :3], 4)
    for each in (second, first, shorter, first, past, np.concat([first, second])):
        pair.step(each, 2)


def test_a_room_is_reused_only_when_nothing_shows_it(pair):
    past = pair.step(EMPTY, 5)
    feed = {"past": past[:], "new": floats(1, 2, 1, 4)}
    part = pair.model.run(feed)[0][0, 1]
    wanted = part.copy()
    for seed in range(4):
        pair.model.run({"past": floats(1, 2, 5, 4, seed=seed), "new": floats(1, 2, 1, 4, seed=seed)})
    np.testing.assert_array_equal(part, wanted)


def test_a_cache_cannot_be_written(pair):
    past = pair.step(EMPTY, 5)
    with pytest.raises(ValueError, match="read-only"):
        past[...] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        past.flags.writeable = True


def test_bad_inputs_get_the_usual_errors_and_spoil_nothing(pair):
    past = pair.step(EMPTY, 5)
    for feed, error in [
        ({"past": past}, tw.ArgumentError),
        ({"past": past[0], "new": EMPTY}, tw.ShapeError),
        ({"past": past.astype(np.float64), "new": EMPTY}, tw.DTypeError),
        ({"past": past, "new": floats(3, 2, 1, 4)}, tw.ShapeError),
    ]:
        with pytest.raises(error):
            pair.model.run(feed)
    pair.step(past)


def test_reports_and_saving_see_the_model_as_it_is_declared(tmp_path):
    pair = Pair(save(tmp_path, JOINED))
    feed = {"past": pair.step(EMPTY, 5), "new": floats(1, 2, 1, 4)}
    assert [port.name for port in (*pair.model.inputs, *pair.model.outputs)] == ["past", "new", "present", "mean"]
    assert "bytes between kernels: 0" in str(pair.model.explain(feed))
    assert "scatter" in str(pair.model.profile(feed))
    pair.model.save(tmp_path / "model.twm")
    for grows in (False, True):
        present = tw.load(tmp_path / "model.twm", grow_caches=grows).run(feed)[0]
        np.testing.assert_array_equal(present, pair.run(**feed)[0])


@pytest.mark.parametrize("body", ["y = Neg(x)", "y = Concat<axis = 0>(x, x)", "z = Neg(x)  y = Concat<axis = 0>(x, z)"])
def test_a_model_without_a_cache_that_can_grow_is_refused(tmp_path, body):
    with pytest.raises(tw.UnsupportedError, match="that extends one of its inputs"):
        tw.load(save(tmp_path, f"(float[n] x) => (float[m] y) {{ {body} }}"), grow_caches=True)


def test_grouped_attention_grows_in_place_while_its_rows_end_together(tmp_path):
    def feed(count, ends, past):
        new = [floats(2, count, width, seed=sum(ends) + at) for at, width in enumerate((64, 32, 32))]
        return dict(zip([f"in{at}" for at in range(7)], [*new, *past, np.int32(ends) - 1, np.int32(max(ends))]))

    past = [np.zeros((2, 2, 0, 16), np.float32)] * 2
    attributes = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2}
    model, _ = node_model("com.microsoft.GroupQueryAttention", [*feed(5, [5, 5], past).values()], **attributes)
    # As in real models, the total length is that of a mask.
    graph = model.graph
    graph.input.pop()
    graph.input.append(onnx.helper.make_tensor_value_info("mask", onnx.TensorProto.FLOAT, ["total"]))
    graph.node.insert(0, onnx.helper.make_node("Size", ["mask"], ["size"]))
    graph.node.insert(1, onnx.helper.make_node("Cast", ["size"], ["in6"], to=onnx.TensorProto.INT32))
    for at, each in enumerate(graph.input[:5]):
        sizes = ["b", "n", (64, 32, 32)[at]] if at < 3 else ["b", 2, "p", 16]
        each.CopyFrom(onnx.helper.make_tensor_value_info(each.name, onnx.TensorProto.FLOAT, sizes))
    pair, stays = Pair(save(tmp_path, model)), []
    for count, ends in ((5, [5, 5]), (1, [6, 6]), (1, [7, 7]), (1, [4, 8]), (1, [9, 9])):
        inputs = feed(count, ends, past)
        _, *present = pair.run(mask=np.ones(inputs.pop("in6"), np.float32), **inputs)
        stays.append(np.shares_memory(present[1], past[1]))
        past = present
    assert stays == [False, True, True, False, True]


def test_a_session_grows_its_caches_when_it_is_asked_to(tmp_path):
    options = tw.onnx.SessionOptions()
    options.add_session_config_entry("tensorweld.grow_caches", "1")
    session, new = tw.onnx.InferenceSession(save(tmp_path, JOINED), options), floats(1, 2, 3, 4)
    for names in (None, ["mean", "present"]):
        at = names.index("present") if names else 0
        past = session.run(names, {"past": EMPTY, "new": new})[at]
        present = session.run(names, {"past": past, "new": new})[at]
        assert np.shares_memory(past, present)
        np.testing.assert_array_equal(present, np.concat([2 * new, 2 * new], axis=2))
