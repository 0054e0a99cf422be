"""Finds the sentences closest in meaning to a query, with a sentence encoder compiled by tensorweld.

Needs `pip install ".[examples]"`. The first run downloads the model (90 MB) from huggingface.co.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import tensorweld as tw

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
BATCH_SIZE = 32

SENTENCES = [
    "The kitten fell asleep on the windowsill.",
    "Knead the dough and let it rise for an hour.",
    "The central bank raised interest rates again.",
    "Our train was delayed by heavy snow.",
    "The compiler fuses loops to save memory traffic.",
    "She scored the winning goal in extra time.",
    "Astronomers found a planet orbiting a nearby star.",
    "Take two tablets a day to ease the headache.",
]


@tw.jit
def pool(token_vectors, mask):
    """One unit vector per sentence, in the direction of the mean of its tokens."""
    total = np.sum(token_vectors * mask[:, :, None].astype(np.float32), axis=1)
    return total / np.sqrt(np.sum(total * total, axis=-1, keepdims=True))


class Encoder:
    def __init__(self):
        self.model = tw.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.truncation = Truncation(MAX_TOKENS)
        # The model is compiled once for all sizes, so a batch is padded only to its own longest sentence.
        tokenizer.padding = Padding()
        self.tokenizer = tokenizer.compile()

    def encode(self, sentences):
        starts = range(0, len(sentences), BATCH_SIZE)
        return np.concatenate([self._encode_batch(sentences[start : start + BATCH_SIZE]) for start in starts])

    def _encode_batch(self, sentences):
        encodings = self.tokenizer.encode_batch(sentences)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return pool(self.model.run(inputs)[0], mask)


def read_sentences(path):
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path} as UTF-8 text: {error}") from None
    sentences = [line.strip() for line in lines if line.strip()]
    if not sentences:
        raise argparse.ArgumentTypeError(f"{path} has no sentences")
    return sentences


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument(
        "--file",
        dest="sentences",
        type=read_sentences,
        default=SENTENCES,
        metavar="PATH",
        help="a UTF-8 text file with one sentence a line (default: a built-in list)",
    )
    parser.add_argument("--top", type=int, default=3, metavar="N", help="how many to show (default: 3)")
    options = parser.parse_args()
    if options.top < 1:
        parser.error(f"--top must be at least 1, got {options.top}")

    encoder = Encoder()
    similarities = encoder.encode(options.sentences) @ encoder.encode([options.query])[0]
    print(f"Closest to {options.query!r}:")
    for position in np.argsort(-similarities)[: options.top]:
        print(f"{similarities[position]:6.3f}  {options.sentences[position]}")


if __name__ == "__main__":
    main()
