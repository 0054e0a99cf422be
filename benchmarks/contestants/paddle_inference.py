"""Paddle Inference with its graph optimisations, on its plain CPU kernels."""

from paddle import inference


def prepare(row, inputs, threads, *, uses_onednn=False):
    config = inference.Config(f"{row.path}/model.json", f"{row.path}/model.pdiparams")
    config.disable_gpu()
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    config.enable_onednn() if uses_onednn else config.disable_onednn()
    predictor = inference.create_predictor(config)
    handles = {name: predictor.get_input_handle(name) for name in inputs}

    def run():
        for name, handle in handles.items():
            handle.copy_from_cpu(inputs[name])
        predictor.run()
        return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    return run
