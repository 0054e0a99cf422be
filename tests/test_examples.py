"""The examples run as a user would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, *arguments, status=0):
    process = subprocess.run(
        [sys.executable, EXAMPLES / name, *arguments],
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, "PYTHONUTF8": "1"},
        timeout=600,
    )
    assert process.returncode == status, process.stderr
    return process


def search(*arguments):
    """The printed matches, as (similarity, sentence)."""
    lines = run_example("sentence_search.py", *arguments).stdout.splitlines()[1:]
    return [(float(score), sentence) for score, sentence in (line.split(maxsplit=1) for line in lines)]


def test_transformer_block_matches_numpy_with_one_compile():
    output = run_example("transformer_block.py").stdout
    assert "kernel" in output.lower()
    assert re.findall(r"matches NumPy within \S+, compile_count = (\d+)", output) == ["1"] * 4
    assert re.search(r"Speed-up over NumPy: \d+\.\d+x", output)


def test_the_fit_of_an_epidemic_finds_its_parameters():
    output = run_example("fit_epidemic.py").stdout
    fits = [(float(fitted), float(true)) for fitted, true in re.findall(r"fitted (\S+)  true (\S+)", output)]
    assert len(fits) == 4
    assert all(fitted == pytest.approx(true, 0.05) for fitted, true in fits)
    assert "compile_count = 1" in output


def test_sentence_search_finds_meaning_without_shared_words():
    matches = search()
    assert len(matches) == 3
    assert matches[0][1] == "Knead the dough and let it rise for an hour."
    assert matches[0][0] > matches[1][0] + 0.1


def test_sentence_search_reads_a_file_of_several_batches(tmp_path):
    wanted = "The café serves crème brûlée."
    too_long = "word " * 1000
    lines = [*(f"Invoice {number} is overdue." for number in range(40)), "", too_long, wanted]
    path = tmp_path / "sentences.txt"
    path.write_text("\n".join(lines), encoding="utf-8")
    # The sentence is padded in its batch and the query is not, so this also tests the mask.
    assert search(wanted, "--file", path, "--top", "1") == [(1.0, wanted)]


@pytest.mark.parametrize(("content", "message"), [(b"\n \n", "has no sentences"), (b"\xff\xfe", "UTF-8")])
def test_sentence_search_explains_a_bad_file(tmp_path, content, message):
    path = tmp_path / "sentences.txt"
    path.write_bytes(content)
    assert message in run_example("sentence_search.py", "--file", path, status=2).stderr


@pytest.mark.slow
def test_chat_gives_the_words_that_transformers_does():
    process = run_example("chat.py", "What is the capital of France?")
    assert process.stdout.startswith("The capital of France is Paris. Paris is a city located in the northern part")
    assert process.stdout.endswith("the Louvre Museum, Notre-Dame Cathedral, and the Arc de Triomphe. It\n")
    assert "from 1 program" in process.stderr
