"""Trains SimNet, a bag-of-words text matcher, to rank a query's positive text above its negative one.

Needs `pip install ".[examples]"`. With `".[mpi]"` too, `mpiexec -n 2 python examples/simnet.py` shares each batch
between two processes.
"""

import argparse
import re
import sys
import unicodedata
import zlib
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

import tensorweld as tw

PADDING = 0
MARGIN = 0.5
MAX_WORDS = 256
HELD_OUT_SHARE = 0.1
COLUMNS = ["query", "positive", "negative"]

# `\w` leaves out combining marks, such as the vowels of Hindi and Thai. Unicode has them in its first two planes.
MARKS = "".join(each for each in map(chr, range(0x20000)) if unicodedata.category(each).startswith("M"))
# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
UNSPACED = r"\u3040-\u9fff\U00020000-\U0003ffff"
WORD = re.compile(rf"(?=\w)(?:[{UNSPACED}][{MARKS}]*|(?:[^\W{UNSPACED}]|[{MARKS}])+)")
# Soft hyphens and joiners only say how a word is drawn.
INVISIBLE = re.compile(r"[\u00ad\u200c\u200d\u2060]")


class InputError(Exception):
    """Something that the user can fix."""


# The model


def initial_parameters(rows, width):
    generator = np.random.default_rng(0)
    return {
        "table": 0.1 * generator.standard_normal((rows, width), np.float32),
        "weight": width**-0.5 * generator.standard_normal((width, width), np.float32),
        "bias": np.zeros(width, np.float32),
    }


def encode(params, ids):
    words = tw.nn.embedding(params["table"], ids, sparse=True, padding_idx=PADDING)
    return tw.nn.softsign(words.sum(axis=1)) @ params["weight"] + params["bias"]


def cosine(a, b):
    return np.sum(a * b, axis=1) / np.sqrt(np.maximum(np.sum(a * a, axis=1) * np.sum(b * b, axis=1), 1e-16))


def advantages(params, batch):
    """How much closer each query is to its positive text than to its negative one."""
    query, positive, negative = (encode(params, ids) for ids in batch)
    return cosine(query, positive) - cosine(query, negative)


def hinge_loss(params, batch, batch_size):
    return np.sum(tw.nn.relu(MARGIN - advantages(params, batch))) / batch_size


compiled_advantages = tw.jit(advantages)


# Training


def local_step(optimizer):
    """Forward, backward and update as one program, which touches only the table rows of the batch's words."""

    @tw.jit(donate=("params", "state"))
    def step(params, state, batch):
        loss, grads = tw.value_and_grad(hinge_loss)(params, batch, batch[0].shape[0])
        return *optimizer.update(params, grads, state), loss

    return step


def distributed_step(optimizer):
    """The same step, with each rank differentiating its share of the batch."""
    rank, size = tw.distributed.rank(), tw.distributed.size()
    differentiate = tw.jit(tw.value_and_grad(hinge_loss))
    update = tw.jit(optimizer.update, donate=("params", "state"))

    def step(params, state, batch):
        share = [np.array_split(ids, size)[rank] for ids in batch]
        # Dividing by the mean share, and not this rank's, keeps the result right when a batch splits unevenly.
        loss, grads = tw.distributed.average(differentiate(params, share, len(batch[0]) / size))
        return *update(params, grads, state), loss

    return step


def ranking_accuracy(params, batches):
    return np.mean(np.concatenate([compiled_advantages(params, batch) for batch in batches]) > 0)


# Data


def words_of(text):
    return WORD.findall(unicodedata.normalize("NFKC", INVISIBLE.sub("", text)).casefold())


def read_triples(path):
    """Each line's three texts as lists of words. A header may put the columns in another order, or among others."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {number}: this is not UTF-8 text; save the file as UTF-8") from None
    triples, header = [], COLUMNS
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        texts = [words_of(field) for field in line.rstrip().split("\t")]
        if set(names := [" ".join(words) for words in texts]).issuperset(COLUMNS):
            header = names
            continue
        positions = [header.index(column) for column in COLUMNS]
        if not max(positions) < len(texts) <= len(header):
            raise InputError(
                f"{path}, line {number}: expected {len(header)} texts with tabs between them, got {len(texts)}. "
                f"A text cannot hold a tab or a line break, and more columns need a header with {', '.join(COLUMNS)}"
            )
        triple = [texts[position] for position in positions]
        if [] in triple:
            raise InputError(f"{path}, line {number}: the {COLUMNS[triple.index([])]} text has no words")
        triples.append(triple)
    if len(triples) < 2:
        raise InputError(f"{path} needs at least 2 lines of texts, because some are held out; it has {len(triples)}")
    return triples


def generate_triples(count=6000, topics=40, words_per_topic=25):
    """Queries and answers share topics but no words, so an untrained model only guesses."""
    generator = np.random.default_rng(1)

    def text(kind, topic):
        return [f"{kind}{topic}_{word}" for word in generator.integers(words_per_topic, size=generator.integers(2, 9))]

    pairs = (generator.choice(topics, 2, replace=False) for _ in range(count))
    return [[text("query", topic), text("answer", topic), text("answer", other)] for topic, other in pairs]


def word_ids(words, rows):
    """A hash that is the same in every run takes the place of a vocabulary, so a checkpoint suits any file."""
    return [1 + zlib.crc32(word.encode()) % (rows - 1) for word in words[:MAX_WORDS]]


def padded(texts):
    """Only to the batch's own longest text, because one compile serves every length."""
    length = max(map(len, texts))
    return np.array([ids + [PADDING] * (length - len(ids)) for ids in texts], np.int64)


def as_batches(examples, batch_size):
    starts = range(0, len(examples), batch_size)
    return [[padded(texts) for texts in zip(*examples[start : start + batch_size])] for start in starts]


def shuffled(examples, seed):
    return [examples[position] for position in np.random.default_rng(seed).permutation(len(examples))]


# The command


def starting_point(options, optimizer):
    if not (options.checkpoint and options.checkpoint.exists()):
        params = initial_parameters(options.rows, options.width)
        return {"params": params, "state": optimizer.init(params), "epoch": 0}
    saved = tw.load_arrays(options.checkpoint)
    if not isinstance(saved, dict) or saved.keys() != {"params", "state", "epoch"}:
        raise InputError(f"{options.checkpoint} is not a checkpoint of this example")
    return saved


def train(options):
    is_distributed = tw.distributed.is_launched()
    is_leader = not is_distributed or tw.distributed.rank() == 0
    console = Console(quiet=not is_leader, highlight=False)
    if options.checkpoint and not options.checkpoint.parent.is_dir():
        raise InputError(f"the folder of {options.checkpoint} does not exist")

    triples = read_triples(options.file) if options.file else generate_triples()
    optimizer = tw.optim.adam(options.lr, lazy=True)
    start = starting_point(options, optimizer)
    if is_distributed:
        start = tw.distributed.broadcast(start)
    params, state = start["params"], start["state"]
    step = distributed_step(optimizer) if is_distributed else local_step(optimizer)

    rows = len(params["table"])
    examples = shuffled([[word_ids(words, rows) for words in triple] for triple in triples], seed=0)
    held_out_count = max(1, round(HELD_OUT_SHARE * len(examples)))
    held_out, training = as_batches(examples[:held_out_count], options.batch_size), examples[held_out_count:]
    console.print(f"{len(training)} examples to train on, {held_out_count} held out")
    console.print(f"Starting after epoch {start['epoch']}: held-out accuracy {ranking_accuracy(params, held_out):.3f}")

    for epoch in range(start["epoch"] + 1, options.epochs + 1):
        # The order depends on the epoch alone, so a resumed run ends as an uninterrupted one does.
        batches, losses = as_batches(shuffled(training, seed=epoch), options.batch_size), []
        for batch in track(batches, f"Epoch {epoch}", console=console, transient=True, disable=not console.is_terminal):
            params, state, loss = step(params, state, batch)
            losses.append(loss)
        accuracy = ranking_accuracy(params, held_out)
        console.print(f"Epoch {epoch}: loss {np.mean(losses):.4f}, held-out accuracy {accuracy:.3f}")
        if options.checkpoint and is_leader:
            tw.save_arrays(options.checkpoint, {"params": params, "state": state, "epoch": epoch})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="UTF-8 lines of query<TAB>positive<TAB>negative (default: generated data)")
    add("--checkpoint", type=Path, metavar="PATH", help="saved after each epoch, and resumed from if it exists")
    add("--epochs", type=int, default=3, help="in all, counting those of the checkpoint (default: %(default)s)")
    add("--batch-size", type=int, default=128, help="over all processes (default: %(default)s)")
    add("--lr", type=float, default=0.01, help="the learning rate (default: %(default)s)")
    add("--rows", type=int, default=100_000, help="of a new model's table of words (default: %(default)s)")
    add("--width", type=int, default=64, help="of a new model's vectors (default: %(default)s)")
    options = parser.parse_args()
    for name, least in {"epochs": 0, "batch_size": 1, "rows": 2, "width": 1}.items():
        if getattr(options, name) < least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}")
    try:
        train(options)
    except (InputError, OSError, tw.TensorweldError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
