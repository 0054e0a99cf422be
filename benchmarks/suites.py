"""The rows that are measured."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks import model_files
from benchmarks.checks import expected_dropout_norm
from benchmarks.rows import Array, Decoding, Gradients, Kernel, Model, Module, Start, Steps, Suite

RUNTIMES = ("tensorweld", "onnxruntime", "openvino")
COMPILERS = ("tensorweld", "torch", "inductor", "jax")
SPARSE_TRAINERS = ("tensorweld", "torch", "paddle")
PADDLE_RUNTIMES = ("tensorweld", "paddle_inference", "paddle_onednn")
MINILM = "Xenova/all-MiniLM-L6-v2"


def floats(*shape: int, low: float = -1, high: float = 1) -> Array:
    return Array(shape, "float32", low, high)


def integers(*shape: int, low: int, high: int) -> Array:
    return Array(shape, "int64", low, high)


def complexes(*shape: int) -> Array:
    return Array(shape, "complex64")


def kernel(name: str, program: str, *, flops: int = 0, **arguments: object) -> Kernel:
    """Arrays among `arguments` are the program's inputs, in order. The rest are compile-time constants."""
    inputs = {key: value for key, value in arguments.items() if isinstance(value, Array)}
    constants = {key: value for key, value in arguments.items() if key not in inputs}
    return Kernel(name=name, program=program, inputs=inputs, constants=constants, flops=flops)


def einsum(equation: str, *, flops: int, **sizes: int) -> Kernel:
    """`flops` is for the cheapest order of contraction."""
    terms = equation.split("->")[0].split(",")
    operands = {term: floats(*(sizes[label] for label in term)) for term in terms}
    distinct = set(sizes.values())
    listed = f"all {distinct.pop()}" if len(distinct) == 1 else " ".join(f"{k}={v}" for k, v in sizes.items())
    return kernel(f"einsum `{equation}` {listed}", "einsum", flops=flops, equation=equation, **operands)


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
    kernel("RMS norm 1024x768", "rms_norm", x=floats(1024, 768), weight=floats(768)),
    kernel("RMS norm 1x768", "rms_norm", x=floats(1, 768), weight=floats(768)),
    Kernel(
        name="dropout + residual + layer norm 1024x768",
        program="dropout_norm",
        inputs={
            "x": floats(1024, 768, low=8, high=9),  # Far from the residual, so the mask shows in the result.
            "residual": floats(1024, 768),
            "weight": floats(768, low=0.5, high=1.5),
            "bias": floats(768),
        },
        constants={"p": 0.1},
        takes_key=True,
        expected=expected_dropout_norm,
    ),
    kernel(
        "scaled, masked softmax 4x12x128x128",
        "masked_softmax",
        scores=floats(4, 12, 128, 128, low=-30, high=30),
        mask=Array((4, 1, 128, 128), "bool"),
    ),
    kernel(
        "rotary embedding 4x256x12x64",
        "rotary",
        x=floats(4, 256, 12, 64),
        cos=floats(512, 32),
        sin=floats(512, 32),
        positions=integers(4, 256, low=0, high=512),
    ),
    kernel("SwiGLU 512x1536", "swiglu", gate=floats(512, 1536, low=-4, high=4), up=floats(512, 1536)),
    einsum("bqhd,bkhd->bhqk", b=4, q=128, k=128, h=12, d=64, flops=2 * 4 * 12 * 128 * 128 * 64),
    einsum("bi,oij,bj->bo", b=64, i=96, j=80, o=48, flops=2 * 64 * 48 * 80 * (96 + 1)),
    einsum("pqrs,pi,qj,rk,sl->ijkl", **dict.fromkeys("pqrsijkl", 24), flops=4 * 2 * 24**5),
]

EXTRA_ROWS = [
    kernel("column sum 2048x1024", "total", x=floats(2048, 1024), axis=0),
    kernel("whole-array sum 2048x1024", "total", x=floats(2048, 1024, low=0), axis=None),
    kernel("transposed read `x + y.T` 1024x1024", "add_transposed", x=floats(1024, 1024), y=floats(1024, 1024)),
    kernel("short-axis sum 300000x3", "total", x=floats(300_000, 3), axis=-1),
    kernel("short-axis softmax 200000x4", "softmax", x=floats(200_000, 4)),
    kernel("long-axis softmax 2x2000000", "softmax", x=floats(2, 2_000_000)),
    kernel("long-axis RMS norm 2x2000000", "rms_norm", x=floats(2, 2_000_000), weight=floats(2_000_000)),
    kernel("odd layer norm 1021x771", "layer_norm", x=floats(1021, 771), weight=floats(771), bias=floats(771)),
    kernel("odd softmax 7x13x101x37", "softmax", x=floats(7, 13, 101, 37)),
    kernel(
        "complex64 multiply-add 512x768",
        "multiply_add",
        x=complexes(512, 768),
        y=complexes(512, 768),
        z=complexes(512, 768),
    ),
    kernel("complex64 abs 512x768", "magnitude", x=complexes(512, 768)),
    kernel("matmul 512x768x1024", "matmul", x=floats(512, 768), y=floats(768, 1024), flops=2 * 512 * 768 * 1024),
    kernel("odd matmul 257x383x191", "matmul", x=floats(257, 383), y=floats(383, 191), flops=2 * 257 * 383 * 191),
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
    repository="HuggingFaceTB/SmolLM2-135M-Instruct",
    prompt=(6403, 1980, 253, 655, 28, 665, 436, 253),  # Once upon a time, there was a
    new_tokens=64,
    weight_bytes=2 * (106_168_320 + 28_311_552),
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

SUITES = [
    Suite("model", "`Xenova/all-MiniLM-L6-v2`, loaded once for all sizes", RUNTIMES, MODEL_ROWS),
    # A suite for each file, so that each is measured in processes that have loaded no other.
    Suite("model", "`microsoft/resnet-50`, as PyTorch exports it", RUNTIMES, [RESNET]),
    Suite("model", "PP-OCRv6 text detection, from `rapidocr`", RUNTIMES, [DETECTION]),
    Suite("model", "PP-OCRv6 text recognition, from `rapidocr`", RUNTIMES, [RECOGNITION]),
    Suite("model", "`Xenova/all-MiniLM-L6-v2`, quantised to 8 bits", RUNTIMES, [QUANTISED_MINILM]),
    *(Suite("paddle", f"{row.name}, exported by Paddle 3.3.1", PADDLE_RUNTIMES, [row]) for row in PADDLE_ROWS),
    Suite("compile", "`torch.compile` on models of the transformers library", COMPILERS[:3], TORCH_ROWS),
    Suite("decoding", "Decoding with `examples/chat.py`, at 16 bits", ("tensorweld", "llama_cpp"), [DECODING]),
    Suite("fused", "Fused kernels and einsum", COMPILERS, FUSED_ROWS),
    Suite("extra", "Awkward shapes, complex numbers and matmul", COMPILERS, EXTRA_ROWS),
    Suite("square", "Matmul alone, of square matrices", ("tensorweld", "numpy"), MATMUL_ROWS),
    Suite("overhead", "A tiny call", COMPILERS, [TINY_CALL]),
    Suite("start", "From a new process to the first result", RUNTIMES, STARTS),
    Suite("training", "SimNet: sparse embedding and lazy Adam", SPARSE_TRAINERS, [simnet(200_000), simnet(2_000_000)]),
    Suite("training", "Transformer encoder layer with dropout", COMPILERS, [encoder(8, 128)]),
    *(Suite("further", f"{row.name}, as PyTorch exports it", RUNTIMES, [row]) for row in FURTHER_MODELS),
    Suite("further", "Further fused expressions", COMPILERS, FURTHER_ROWS),
]
