"""Writes a Llama model of the transformers library as llama.cpp's GGUF file, with float16 matrices."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It lets NumPy read bfloat16.
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file


def write(repository: str, path: Path) -> None:
    config, tokenizer = (
        json.loads(Path(hf_hub_download(repository, name)).read_text(encoding="utf-8"))
        for name in ("config.json", "tokenizer.json")
    )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weight in load_file(hf_hub_download(repository, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, and not halves.
            weight = weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        dtype = np.float16 if weight.ndim == 2 else np.float32
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.astype(np.float32).astype(dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
