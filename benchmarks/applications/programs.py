"""What a user of each package would write. Nothing here knows of tensorweld.

`python programs.py NAME FOLDER RESULT` runs one, and writes its results and its time. Exports are kept in the folder.
"""

import importlib.metadata
import itertools
import pickle
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The bridge was closed for repairs.",
    "A compiler turns what people write into what machines run, and tries not to change its meaning on the way.",
    "Rain is expected over the weekend, with clearer skies from Monday.",
    "Good morning.",
]
SECONDS = 3


def exported(kind, name, folder, **options):
    if not (path := folder / name.replace("/", "--")).exists():
        kind.from_pretrained(name, export=True).save_pretrained(path)
    return kind.from_pretrained(path, **options)


def voice():
    from piper import PiperVoice

    files = (f"en/en_US/john/medium/en_US-john-medium.onnx{suffix}" for suffix in ("", ".json"))
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", each) for each in files))


def spoken(speaker, text):
    from piper import SynthesisConfig

    chunks = speaker.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([each.audio_float_array for each in chunks])


def speech(folder):
    """Piper's, at 22,050 samples a second. Both runtimes get the same."""
    if not (path := folder / "speech.npy").exists():
        np.save(path, spoken(voice(), " ".join(SENTENCES)))
    return np.load(path)


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model("minilm", PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    path = snapshot_download(MINILM, allow_patterns=["*.json", "onnx/model.onnx"])
    model = TextEmbedding("minilm", specific_model_path=path)
    return lambda: np.array(list(model.embed(SENTENCES * 8)))


def optimum(folder, use_io_binding=False):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    model = exported(ORTModelForCausalLM, "distilbert/distilgpt2", folder, use_io_binding=use_io_binding)
    prompt = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(SENTENCES[1], return_tensors="pt")
    return lambda: model.generate(**prompt, max_new_tokens=32, do_sample=False, pad_token_id=0).numpy()


def optimum_translation(folder):
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    model, texts = exported(ORTModelForSeq2SeqLM, "google-t5/t5-small", folder), SENTENCES[:3]
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    prompt = tokenizer([f"translate English to German: {it}" for it in texts], return_tensors="pt", padding=True)
    return lambda: model.generate(**prompt, max_new_tokens=32, num_beams=2).numpy()


def piper(folder):
    return partial(spoken, voice(), " ".join(SENTENCES))


def sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    if not (path := folder / "sentences").exists():
        SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", backend="onnx").save_pretrained(str(path))
    return partial(SentenceTransformer(str(path), backend="onnx").encode, SENTENCES * 8)


def kokoro(folder):
    """With a made-up voice. A last bit decides the phases of its empty bins, so only the length is compared."""
    from kokoro_onnx import Kokoro

    np.savez(folder / "voices.npz", plain=np.random.default_rng(0).normal(0, 0.1, (510, 1, 256)).astype(np.float32))
    model = Kokoro(
        hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), str(folder / "voices.npz")
    )

    return lambda: np.isfinite(model.create(SENTENCES[0], "plain", trim=False)[0])


def onnx_asr(folder):
    import onnx_asr
    from optimum.exporters.onnx import main_export

    if not (path := folder / "whisper").exists():
        main_export("openai/whisper-tiny", path, task="automatic-speech-recognition-with-past", do_validation=False)
    return partial(onnx_asr.load_model("whisper", path).recognize, speech(folder), sample_rate=22_050)


def insightface(folder):
    """Its own models are not on a hub, so a small network with their interface stands in for ArcFace."""
    import torch
    from insightface.model_zoo import get_model

    if not (path := folder / "faces.onnx").exists():
        layers, widths = [], (3, 64, 128, 256, 512)
        for before, after in itertools.pairwise(widths):
            layers += [
                torch.nn.Conv2d(before, after, 3, 2, 1),
                torch.nn.PReLU(after),
                torch.nn.Conv2d(after, after, 3, 1, 1),
            ]
        network = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(512 * 49, 512)).eval()
        torch.onnx.export(
            network, torch.zeros(1, 3, 112, 112), path, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False
        )
    faces = list(np.random.default_rng(0).integers(0, 256, (4, 112, 112, 3), np.uint8))
    return partial(get_model(str(path), providers=["CPUExecutionProvider"]).get_feat, faces)


def magika(folder):
    from magika import Magika

    model, texts = Magika(), [Path(each.__file__).read_bytes() for each in (statistics, pickle, np)]
    return lambda: np.array([model.identify_bytes(each).score for each in texts])


def silero_vad(folder):
    import torch
    from silero_vad import load_silero_vad

    model, sound = load_silero_vad(onnx=True), speech(folder)
    resampled = np.interp(np.arange(0, len(sound), 22_050 / 16_000), np.arange(len(sound)), sound).astype(np.float32)
    return lambda: model.audio_forward(torch.from_numpy(resampled), 16_000).numpy()


def rapidocr(folder):
    import cv2
    from rapidocr import RapidOCR

    page, model = np.full((400, 900, 3), 255, np.uint8), RapidOCR()
    for line, text in enumerate(SENTENCES):
        cv2.putText(page, text[:40], (20, 70 + 90 * line), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
    return lambda: "\n".join(model(page).txts)


# Each program, its package, and how far its results may differ, relative to the largest.
PROGRAMS = {
    "fastembed": (fastembed, "fastembed", 1e-4),
    "optimum": (optimum, "optimum-onnx", 0),
    "optimum-bound": (partial(optimum, use_io_binding=True), "optimum-onnx", 0),
    "optimum-translation": (optimum_translation, "optimum-onnx", 0),
    "piper": (piper, "piper-tts", 2e-3),
    "sentence-transformers": (sentence_transformers, "sentence-transformers", 1e-4),
    "kokoro": (kokoro, "kokoro-onnx", 0),
    "onnx-asr": (onnx_asr, "onnx-asr", 0),
    "insightface": (insightface, "insightface", 1e-4),
    "magika": (magika, "magika", 1e-4),
    "silero-vad": (silero_vad, "silero-vad", 1e-3),
    "rapidocr": (rapidocr, "rapidocr", 0),
}

if __name__ == "__main__":
    program, package, _ = PROGRAMS[sys.argv[1]]
    call, times = program(Path(sys.argv[2])), []
    result = call()
    while len(times) < 3 or sum(times) < SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    import onnxruntime

    facts = (
        result,
        statistics.median(times),
        importlib.metadata.version(package),
        onnxruntime.InferenceSession.__module__,
    )
    Path(sys.argv[3]).write_bytes(pickle.dumps(facts))
