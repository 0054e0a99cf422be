"""The rows that are measured."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks import kernel_rows, model_files
from benchmarks.deployed_rows import AUDIO_ROWS, LANGUAGE_ROWS, LARGE_STARTS, SMOLLM_WEIGHTS
from benchmarks.kernel_rows import floats, integers, kernel
from benchmarks.loop_rows import ARRAY_LOOP_ROWS, SCALAR_LOOP_ROWS
from benchmarks.numerical_rows import FFT_ROWS, LINALG_ROWS
from benchmarks.rows import Array, Decoding, Gradients, Kernel, Model, Module, Start, Steps, Suite

RUNTIMES = ("tensorweld", "onnxruntime", "openvino")
COMPILERS = ("tensorweld", "torch", "inductor", "jax")
LOOP_RUNNERS = ("tensorweld", "numpy", "numba", "numba_parallel")
SPARSE_TRAINERS = ("tensorweld", "torch", "paddle")
PADDLE_RUNTIMES = ("tensorweld", "paddle_inference", "paddle_onednn")
MINILM = "Xenova/all-MiniLM-L6-v2"


def minilm(batch: int, length: int) -> Model:
    layers, width, hidden, vocabulary = 6, 384, 1536, 30522
    multiply_adds_per_token = layers * (4 * width * width + 2 * width * hidden + 2 * length * width)
    return Model(
        name=f"MiniLM {batch}x{length}",
        fetch=partial(model_files.from_hub, MINILM, "onnx/model.onnx"),
        inputs={
            "input_ids": integers(batch, length, low=0, high=vocabulary),
            "attention_mask": integers(batch, length, low=1, high=2),
            "token_type_ids": integers(batch, length, low=0, high=1),
        },
        flops=2 * batch * length * multiply_adds_per_token,
    )


def image_model(name: str, fetch: Callable[[], str], *shape: int, multiply_adds: int, input_name: str = "x") -> Model:
    """`multiply_adds` are those of the graph's convolutions and matrix products at this shape."""
    title = f"{name} {'x'.join(map(str, shape))}"
    return Model(name=title, fetch=fetch, inputs={input_name: floats(*shape)}, flops=2 * multiply_adds)


def simnet(height: int) -> Steps:
    batch_count, batch, length, width = 128, 128, 20, 128
    return Steps(
        name=f"SimNet step, {height:,} rows",
        program="simnet",
        inputs={
            "batches": integers(batch_count, 3, batch, length, low=0, high=height),
            "table": floats(height, width, low=-0.1, high=0.1),
            "weight": floats(width, width, low=-0.1, high=0.1),
            "bias": floats(width, low=-0.1, high=0.1),
        },
        # The libraries add eps at different points of the bias correction. One this small hides that.
        constants={"margin": 0.5, "lr": 1e-4, "eps": 1e-12},
    )


def encoder(batch: int, length: int) -> Gradients:
    width, heads, hidden = 384, 6, 1536
    matrices = {"qkv": (3 * width, width), "out": (width, width), "up": (hidden, width), "down": (width, hidden)}
    inputs = {"x": floats(batch, length, width), "cotangent": floats(batch, length, width)}
    for name, (rows, columns) in matrices.items():
        inputs[f"{name}_weight"] = floats(rows, columns, low=-0.1, high=0.1)
        inputs[f"{name}_bias"] = floats(rows, low=-0.1, high=0.1)
    for name in ("norm1", "norm2"):
        inputs |= {f"{name}_weight": floats(width, low=0.5, high=1.5), f"{name}_bias": floats(width)}
    multiply_adds_per_token = 4 * width * width + 2 * width * hidden + 2 * length * width
    return Gradients(
        name=f"encoder layer gradients {batch}x{length}",
        program="encoder_loss",
        inputs=inputs,
        constants={"heads": heads, "p": 0.1},
        takes_key=True,
        flops=3 * 2 * batch * length * multiply_adds_per_token,  # Each product has two more in the backward pass.
    )


MODEL_ROWS = [minilm(1, 16), minilm(1, 128), minilm(8, 128), minilm(1, 512)]

RESNET = image_model(
    "ResNet-50", model_files.resnet_50, 1, 3, 224, 224, multiply_adds=4_089_184_256, input_name="pixel_values"
)
DETECTION = image_model("PP-OCR detection", model_files.ocr_detection, 1, 3, 640, 640, multiply_adds=4_332_999_936)
RECOGNITION = image_model("PP-OCR recognition", model_files.ocr_recognition, 6, 3, 48, 320, multiply_adds=6_550_710_912)
QUANTISED_MINILM = replace(
    minilm(1, 128),
    name="quantised MiniLM 1x128",
    fetch=partial(model_files.from_hub, MINILM, "onnx/model_quantized.onnx"),
    least_cosine=0.985,  # ONNX Runtime differs from itself about this much, between its levels of optimisation.
)
FOUR_BIT_MINILM = replace(minilm(1, 12), name="4-bit MiniLM 1x12", fetch=partial(model_files.four_bit_encoder, MINILM))


def paddle_model(name: str, export: str, *shape: int, multiply_adds: int) -> Model:
    return image_model(name, partial(model_files.paddle_export, export), *shape, multiply_adds=multiply_adds)


PADDLE_ROWS = [
    paddle_model("Paddle ResNet-50", "resnet50", 1, 3, 224, 224, multiply_adds=4_089_184_256),
    paddle_model("Paddle MobileNetV3", "mobilenet_v3_large", 1, 3, 224, 224, multiply_adds=216_589_760),
    paddle_model("Paddle encoder", "encoder", 1, 128, 768, multiply_adds=128 * 6 * (12 * 768 * 768 + 2 * 128 * 768)),
]

SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
TORCH_ROWS = [
    Module(
        name="torch MiniLM 1x128",
        program="infer",
        kind="AutoModel",
        repository=SENTENCES,
        inputs=minilm(1, 128).inputs,
        flops=minilm(1, 128).flops,
    ),
    Module(
        name="torch ResNet-50 1x3x224x224",
        program="infer",
        kind="AutoModelForImageClassification",
        repository="microsoft/resnet-50",
        inputs=RESNET.inputs,
        flops=RESNET.flops,
    ),
    Module(
        name="torch SmolLM2-135M, 32 tokens in and 24 out",
        program="generate",
        kind="AutoModelForCausalLM",
        repository="HuggingFaceTB/SmolLM2-135M-Instruct",
        inputs={"input_ids": integers(1, 32, low=100, high=10_000), "attention_mask": integers(1, 32, low=1, high=2)},
        constants={"new_tokens": 24},
        flops=2 * (106_168_320 * (32 + 23) + 28_311_552 * 24),  # The layers for each token, and the head for each step.
    ),
    Module(
        name="torch MiniLM fine-tuning step 8x128",
        program="fine_tune",
        kind="AutoModelForSequenceClassification",
        repository=SENTENCES,
        inputs={**minilm(8, 128).inputs, "labels": integers(8, low=0, high=2)},
        check_settings={"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0},
        flops=3 * minilm(8, 128).flops,
    ),
]

FUSED_ROWS = [
    kernel_rows.rms_norm(1024, 768),
    kernel_rows.rms_norm(1, 768),
    kernel_rows.dropout_norm(1024, 768),
    kernel_rows.masked_softmax(4, 12, 128),
    kernel_rows.rotary(4, 256, 12, 64),
    kernel_rows.swiglu(512, 1536),
    kernel_rows.attention_scores(4, 128, 12, 64),
    kernel_rows.bilinear(64, 96, 80, 48),
    kernel_rows.change_of_basis(24),
]

EXTRA_ROWS = [
    kernel_rows.total("column", floats(2048, 1024), axis=0),
    kernel_rows.total("whole-array", floats(2048, 1024, low=0), axis=None),
    kernel_rows.add_transposed(1024),
    kernel_rows.total("short-axis", floats(300_000, 3), axis=-1),
    kernel_rows.softmax("short-axis", 200_000, 4),
    kernel_rows.softmax("long-axis", 2, 2_000_000),
    kernel_rows.rms_norm(2, 2_000_000, title="long-axis RMS norm"),
    kernel_rows.odd_layer_norm(1021, 771),
    kernel_rows.softmax("odd", 7, 13, 101, 37),
    kernel_rows.complex_multiply_add(512, 768),
    kernel_rows.complex_abs(512, 768),
    kernel_rows.matmul(512, 768, 1024),
    kernel_rows.matmul(257, 383, 191, title="odd matmul"),
]

MATMUL_ROWS = [
    kernel(f"matmul {side}", "matmul", x=floats(side, side), y=floats(side, side), flops=2 * side**3)
    for side in (64, 128, 256, 512, 1024, 2048)
]

TINY_CALL = kernel("`x * y + z` of 8 elements", "multiply_add", x=floats(8), y=floats(8), z=floats(8))
STARTS = [
    Start(
        name=f"MiniLM 1x128, {state} cache", fetch=minilm(1, 128).fetch, inputs=minilm(1, 128).inputs, is_warm=is_warm
    )
    for state, is_warm in (("empty", False), ("warm", True))
]
DECODING = Decoding(
    name="SmolLM2-135M, 8 tokens in and 64 out",
    inputs={},
    prompt=(6403, 1980, 253, 655, 28, 665, 436, 253),  # Once upon a time, there was a
    new_tokens=64,
    weight_bytes=2 * SMOLLM_WEIGHTS,
)


def layers_of(count: int, width: int, length: int) -> int:
    """The multiply-adds of a stack of transformer layers."""
    return count * length * (12 * width * width + 2 * length * width)


def exported_model(name: str, export: str, x: Array, multiply_adds: int) -> Model:
    title, fetch = f"{name} {'x'.join(map(str, x.shape))}", partial(model_files.onnx_export, export)
    return Model(name=title, fetch=fetch, inputs={"x": x}, flops=2 * multiply_adds)


# No schedule or block size was chosen on these.
FURTHER_MODELS = [
    exported_model("ViT-base", "vit", floats(1, 3, 224, 224), layers_of(12, 768, 197) + 196 * 768 * 768),
    exported_model("distilgpt2", "gpt2", integers(1, 64, low=0, high=50_000), layers_of(6, 768, 64) + 64 * 768 * 50257),
    exported_model(
        "Whisper-tiny encoder",
        "whisper",
        floats(1, 80, 3000),
        layers_of(4, 384, 1500) + 3 * 384 * (3000 * 80 + 1500 * 384),
    ),
]
FURTHER_ROWS = [
    kernel(
        "cross entropy 512x8000",
        "cross_entropy",
        logits=floats(512, 8000, low=-5, high=5),
        labels=integers(512, low=0, high=8000),
    ),
    kernel(
        "group norm + SiLU 4x128x48x48", "group_norm", x=floats(4, 128, 48, 48), weight=floats(128), bias=floats(128)
    ),
    kernel("LSTM cell's gates 256x2048", "lstm_gates", gates=floats(256, 2048, low=-3, high=3), cell=floats(256, 512)),
    kernel("five-point stencil 1024x1024", "stencil", x=floats(1024, 1024)),
    kernel("distance to the nearest of 200 points 20000x3", "nearest", x=floats(20_000, 3), centres=floats(200, 3)),
]


def loop_gradient(name: str, loss: str, first: Array, size: int, **constants: int) -> Kernel:
    return kernel(name, "loop_gradient", first=first, second=Array((size,), "float64"), loss=loss, **constants)


LOOP_GRADIENT_ROWS = [
    loop_gradient("GARCH likelihood, 100,000 steps", "garch", Array((3,), "float64", 0.5, 0.8), 100_000),
    loop_gradient("soft time warping 300x300", "soft_warping", Array((300,), "float64"), 300),
    loop_gradient("Burgers' equation, 500 steps of 4,096", "burgers", Array((4096,), "float64"), 4096, steps=500),
]

SUITES = [
    Suite("model", "`Xenova/all-MiniLM-L6-v2`, loaded once for all sizes", RUNTIMES, MODEL_ROWS),
    # A suite for each file, so that each is measured in processes that have loaded no other.
    Suite("model", "`microsoft/resnet-50`, as PyTorch exports it", RUNTIMES, [RESNET]),
    Suite("model", "PP-OCRv6 text detection, from `rapidocr`", RUNTIMES, [DETECTION]),
    Suite("model", "PP-OCRv6 text recognition, from `rapidocr`", RUNTIMES, [RECOGNITION]),
    Suite("model", "`Xenova/all-MiniLM-L6-v2`, quantised to 8 bits", RUNTIMES, [QUANTISED_MINILM]),
    *(Suite("paddle", f"{row.name}, exported by Paddle 3.3.1", PADDLE_RUNTIMES, [row]) for row in PADDLE_ROWS),
    Suite("compile", "`torch.compile` on models of the transformers library", COMPILERS[:3], TORCH_ROWS),
    Suite("decoding", "Decoding with `examples/chat.py`, at 16 bits", ("tensorweld",), [DECODING]),
    Suite("language", "SmolLM2-135M in 4 bits, from ONNX Runtime GenAI's builder", RUNTIMES[:2], LANGUAGE_ROWS),
    Suite("language", "MiniLM in 4 bits, from ONNX Runtime's quantiser", RUNTIMES, [FOUR_BIT_MINILM]),
    *(Suite("audio", row.name, RUNTIMES, [row]) for row in AUDIO_ROWS),
    Suite("fused", "Fused kernels and einsum", COMPILERS, FUSED_ROWS),
    Suite("extra", "Awkward shapes, complex numbers and matmul", COMPILERS, EXTRA_ROWS),
    Suite("square", "Matmul alone, of square matrices", ("tensorweld", "numpy"), MATMUL_ROWS),
    Suite("scalars", "Loops over scalars", LOOP_RUNNERS, SCALAR_LOOP_ROWS),
    Suite("arrays", "Loops over arrays", LOOP_RUNNERS, ARRAY_LOOP_ROWS),
    Suite("fft", "`np.fft` alone", ("tensorweld", "numpy"), FFT_ROWS),
    Suite("linalg", "`np.linalg` alone", ("tensorweld", "numpy"), LINALG_ROWS),
    Suite("overhead", "A tiny call", COMPILERS, [TINY_CALL]),
    Suite("start", "From a new process to the first result", RUNTIMES, STARTS),
    Suite("start", "From a new process to a larger model's first result", RUNTIMES[:2], LARGE_STARTS),
    Suite("training", "SimNet: sparse embedding and lazy Adam", SPARSE_TRAINERS, [simnet(200_000), simnet(2_000_000)]),
    Suite("training", "Transformer encoder layer with dropout", COMPILERS, [encoder(8, 128)]),
    Suite("backward", "Gradients of plain loops, beside `jax.lax.scan`", ("tensorweld", "jax"), LOOP_GRADIENT_ROWS),
    *(Suite("further", f"{row.name}, as PyTorch exports it", RUNTIMES, [row]) for row in FURTHER_MODELS),
    Suite("further", "Further fused expressions", COMPILERS, FURTHER_ROWS),
]
