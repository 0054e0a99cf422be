"""Writes a model with 4-bit weights, as ONNX Runtime's own tools do by default: `KIND REPOSITORY DESTINATION`."""

import runpy
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

sys.path.insert(0, str(Path(sys.prefix, "exporters")))  # Where `make bench` installs transformers and onnx_ir.


def decoder(repository: str, destination: str) -> None:
    for name in ("model.safetensors", "generation_config.json", "tokenizer.json", "tokenizer_config.json"):
        hf_hub_download(repository, name)
    source = str(Path(hf_hub_download(repository, "config.json")).parent)
    options = ["-p", "int4", "-e", "cpu", "-c", f"{destination}.cache", "--extra_options", "hf_token=false"]
    sys.argv[1:] = ["-i", source, "-o", destination, *options]
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


def encoder(repository: str, destination: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(hf_hub_download(repository, "onnx/model.onnx"), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(destination)


if __name__ == "__main__":
    {"decoder": decoder, "encoder": encoder}[sys.argv[1]](*sys.argv[2:])
