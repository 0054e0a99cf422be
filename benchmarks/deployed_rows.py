"""Rows for what is commonly deployed on CPUs: 4-bit language models, speech and audio, and unusual convolutions."""

from functools import partial

from benchmarks import model_files
from benchmarks.kernel_rows import floats, integers
from benchmarks.programs.convolution_stacks import Layer, Stack
from benchmarks.rows import Array, Continuation, Model, Start

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM_WEIGHTS = 106_168_320 + 28_311_552  # Those of the layers, and of the head.
_four_bit_smollm = partial(model_files.four_bit_decoder, SMOLLM)


def continuation(past: int, new: int) -> Continuation:
    return Continuation(
        name=f"4-bit SmolLM2, {new:,} after {past:,}" if past else f"4-bit SmolLM2, a prompt of {new:,}",
        fetch=_four_bit_smollm,
        inputs={},
        past=past,
        new=new,
        flops=2 * SMOLLM_WEIGHTS * new,
        least_cosine=0.995,  # Each runtime rounds the activations to 8 bits, and small differences then grow.
    )


LANGUAGE_ROWS = [continuation(*each) for each in ((16, 1), (510, 1), (2000, 1), (128, 4), (0, 128), (0, 1024))]

PIPER = Model(
    name="Piper, 100 phonemes",
    fetch=partial(model_files.from_hub, "rhasspy/piper-voices", "en/en_US/john/medium/en_US-john-medium.onnx"),
    inputs={
        "input": integers(1, 100, low=1, high=100),
        "input_lengths": integers(1, low=100, high=101),
        "scales": Array((3,), low=(0, 1, 0), high=(0, 1, 0)),  # Without noise, so that the results can be compared.
    },
    least_cosine=0.9999,  # Its sound passes through zero all the time.
)


def wake_word(name: str, file: str, **inputs: Array) -> Model:
    return Model(name=f"openWakeWord {name}", fetch=partial(model_files.wake_word, file), inputs=inputs)


def convolutions(name: str, shape: tuple[int, ...], *layers: Layer) -> Model:
    stack = Stack(shape, layers)
    fetch = partial(model_files.convolution_stack, stack)
    return Model(name=name, fetch=fetch, inputs={"x": floats(*shape)}, flops=2 * stack.multiply_adds)


AUDIO_ROWS = [
    PIPER,
    Model(
        name="basic-pitch, 2 s",
        fetch=model_files.basic_pitch,
        inputs={"serving_default_input_2:0": floats(1, 43_844, 1)},
    ),
    wake_word("spectrogram", "melspectrogram.onnx", input=floats(1, 1760, low=-1000, high=1000)),
    wake_word("embedding", "embedding_model.onnx", input_1=floats(1, 76, 32, 1)),
    convolutions("3x3 32 to 32, then 1x1 to 128, on 160x160", (1, 32, 160, 160), Layer(32, 3), Layer(128, 1)),
    convolutions("three depthwise 7x7 of 96 on 56x56", (1, 96, 56, 56), *[Layer(96, 7, groups=96)] * 3),
]

_NO_CACHE = {f"past_key_values.{layer}.{kind}": floats(1, 3, 0, 64) for layer in range(30) for kind in ("key", "value")}
LARGE_STARTS = [
    Start(name="Piper, empty cache", fetch=PIPER.fetch, inputs=PIPER.inputs, least_cosine=PIPER.least_cosine),
    Start(
        name="4-bit SmolLM2, empty cache",
        fetch=_four_bit_smollm,
        inputs={
            "input_ids": integers(1, 8, low=500, high=900),
            "attention_mask": integers(1, 8, low=1, high=2),
            **_NO_CACHE,
        },
        least_cosine=0.99,
    ),
]
