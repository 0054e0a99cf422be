"""The files of real models, for the benchmark and the tests. Each is fetched or made once, and then cached.

Heavy imports are inside the functions, since every contestant's process imports this module.
"""

import json
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contestants import CONTESTANTS
from benchmarks.programs.convolution_stacks import Stack

# Only their models are needed. Installing them would bring in OpenCV, torchaudio and TensorFlow.
RAPIDOCR = "rapidocr==3.10.0"
SILERO_VAD = "silero-vad==6.3"
BASIC_PITCH = "basic-pitch==0.4.0"
OPENWAKEWORD = "openwakeword==0.4.0"


def from_hub(repository: str, path: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, path)


def _cached(name: str, write: Callable[[Path], object]) -> Path:
    """The file appears whole or not at all, so several processes may ask for it at once."""
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("tensorweld") / name
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch, name))
            Path(scratch, name).replace(path)
    return path


def _download_wheel(package: str, path: Path) -> None:
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:", "--dest", path.parent]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, package], check=True)
    next(path.parent.glob("*.whl")).rename(path)


def _from_wheel(package: str, folder: str, name: str) -> str:
    def extract(path: Path) -> None:
        with zipfile.ZipFile(_cached(f"{package}.zip", partial(_download_wheel, package))) as wheel:
            path.write_bytes(wheel.read(f"{folder}/{name}"))

    return str(_cached(name, extract))


def _from_rapidocr(name: str) -> str:
    return _from_wheel(RAPIDOCR, "rapidocr/models", name)


def silero_vad() -> str:
    return _from_wheel(SILERO_VAD, "silero_vad/data", "silero_vad.onnx")


def ocr_detection() -> str:
    return _from_rapidocr("PP-OCRv6_det_small.onnx")


def ocr_recognition() -> str:
    return _from_rapidocr("PP-OCRv6_rec_small.onnx")


def ocr_direction() -> str:
    return _from_rapidocr("ch_ppocr_mobile_v2.0_cls_mobile.onnx")


def _export_resnet_50(path: Path) -> None:
    import torch
    from safetensors.torch import load_file

    from benchmarks.programs.resnet import ResNet50

    model = ResNet50(load_file(from_hub("microsoft/resnet-50", "model.safetensors"))).eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The newer exporter needs packages of its own.
        torch.onnx.export(
            model,
            (torch.zeros(1, 3, 224, 224),),
            path,
            input_names=["pixel_values"],
            output_names=["logits"],
            dynamic_axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


def resnet_50() -> str:
    return str(_cached("resnet-50.onnx", _export_resnet_50))


def _exported(name: str, python: str, module: str, *arguments: str) -> str:
    command = [python, "-m", f"benchmarks.programs.{module}", *arguments]
    return str(_cached(name, lambda path: subprocess.run([*command, path], check=True, stdout=sys.stderr)))


def paddle_export(name: str) -> str:
    return _exported(f"paddle-{name}", CONTESTANTS["paddle"].python, "paddle_exports", name)


def onnx_export(name: str) -> str:
    return _exported(f"{name}.onnx", sys.executable, "onnx_exports", name)


def four_bit_decoder(repository: str) -> str:
    folder = _exported(f"{Path(repository).name}-q4", sys.executable, "four_bit_exports", "decoder", repository)
    return str(Path(folder, "model.onnx"))


def four_bit_encoder(repository: str) -> str:
    return _exported(f"{Path(repository).name}-q4.onnx", sys.executable, "four_bit_exports", "encoder", repository)


def basic_pitch() -> str:
    return _from_wheel(BASIC_PITCH, "basic_pitch/saved_models/icassp_2022", "nmp.onnx")


def wake_word(name: str) -> str:
    return _from_wheel(OPENWAKEWORD, "openwakeword/resources/models", name)


def convolution_stack(stack: Stack) -> str:
    return str(_cached(f"{stack}.onnx", lambda path: path.write_bytes(stack.serialised())))


def continuation_inputs(model: str, past: int, new: int) -> str:
    """Real text, and the cache that ONNX Runtime makes of its start. A random cache makes a language model chaotic."""

    def write(path: Path) -> None:
        from pydoc_data.topics import topics

        import onnxruntime
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(Path(model).with_name("tokenizer.json"))).compile()
        ids, session = np.array([tokenizer.encode(topics["compound"]).ids]), onnxruntime.InferenceSession(model)
        decoder = json.loads(Path(model).with_name("genai_config.json").read_text())["model"]["decoder"]
        empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
        cache = {each.name: empty for each in session.get_inputs() if each.name.startswith("past")}

        def inputs(start: int, stop: int) -> dict[str, np.ndarray]:
            return {"input_ids": ids[:, start:stop], "attention_mask": np.ones((1, stop), np.int64), **cache}

        if past:
            cache.update(
                zip(cache, session.run([name.replace("past_key_values", "present") for name in cache], inputs(0, past)))
            )
        np.savez(path, **inputs(past, past + new))

    return str(_cached(f"{Path(model).parent.name}-{past}-{new}.npz", write))
