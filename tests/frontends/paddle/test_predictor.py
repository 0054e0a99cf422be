"""Paddle Inference's interface, against the results that Paddle recorded."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from frontends.paddle import recordings

import tensorweld as tw
import tensorweld.paddle as paddle_infer
from tensorweld.paddle import Config, create_predictor


@pytest.fixture(params=["pir", "legacy"])
def files(request, tmp_path):
    folder = recordings.unpack(f"shapes.{request.param}", "nn.Linear", tmp_path)
    return folder / ("model.json" if request.param == "pir" else "model.pdmodel"), folder / "model.pdiparams"


def predicted(predictor, inputs):
    for name in predictor.get_input_names():
        handle = predictor.get_input_handle(name)
        handle.reshape(inputs[name].shape)
        handle.copy_from_cpu(inputs[name])
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def assert_like_paddle(predictor, folder):
    for inputs, wanted in recordings.runs(folder):
        for results in (predicted(predictor, inputs), predictor.run(list(inputs.values()))):
            np.testing.assert_allclose(results, wanted, atol=1e-5, strict=True)


def test_a_deployment_script(files):
    config = Config(*map(str, files))
    config.disable_gpu()
    config.enable_mkldnn()
    config.set_mkldnn_cache_capacity(10)
    config.set_cpu_math_library_num_threads(2)
    config.enable_memory_optim()
    config.pass_builder().delete_pass("fc_fuse_pass")
    config.switch_ir_optim(True)
    predictor = create_predictor(config)
    assert_like_paddle(predictor, files[0].parent)
    assert predictor.model.compile_count == 1 and not config.tensorrt_engine_enabled()
    assert predictor.get_input_handle("x0").type() is paddle_infer.DataType.FLOAT32


def test_every_way_to_name_a_model(files):
    (folder := files[0].parent).joinpath("other").mkdir()
    program, weights = (each.read_bytes() for each in files)
    (in_memory := Config()).set_model_buffer(program, len(program), weights, len(weights))
    for path in (renamed := folder / "params", apart := folder / "other" / "weights"):
        path.write_bytes(weights)
    for config in (
        Config(folder),
        Config(folder, "model"),
        Config(in_memory),
        *(Config(files[0], it) for it in (renamed, apart)),
    ):
        assert_like_paddle(create_predictor(config), folder)


def test_handles_hold_copies_unless_they_share(files):
    predictor, (inputs, (wanted,)) = create_predictor(Config(*files)), next(recordings.runs(files[0].parent))
    given, taken = predictor.get_input_handle("x0"), predictor.get_output_handle(predictor.get_output_names()[0])
    for hand_over, is_shared in ((given.copy_from_cpu, False), (given.share_external_data, True)):
        hand_over(x := inputs["x0"].copy())
        x += 1
        predictor.run()
        taken.copy_to_cpu().fill(0)
        assert np.allclose(taken.copy_to_cpu(), wanted, atol=1e-5) != is_shared and taken.shape() == list(wanted.shape)


def test_a_pool_serves_threads(files):
    pool = paddle_infer.PredictorPool(Config(*files), 3)
    with ThreadPoolExecutor(3) as threads:
        list(
            threads.map(lambda at: [assert_like_paddle(pool.retrieve(at), files[0].parent) for _ in range(9)], range(3))
        )
    assert pool.retrieve(0).model.compile_count == 1


def test_mistakes_are_named(files):
    predictor = create_predictor(Config(*files))
    with pytest.raises(tw.ArgumentError, match="x0 has no data"):
        predictor.run()
    with pytest.raises(tw.ArgumentError, match=r"no input 'image': expected one of \['x0'\]"):
        predictor.get_input_handle("image")
    with pytest.raises(tw.UnsupportedError, match="enable_xpu"):
        Config(*files).enable_xpu()
    with pytest.raises(tw.FileFormatError, match="absent"):
        create_predictor(Config(files[0], files[1].with_name("absent")))
