"""The manual's samples run, its links lead somewhere, and it names the whole interface.

A page's Python blocks make one script, and its `tensorweld` commands run after that, in the same folder. The script
must print what the page shows: the comment on each line that prints, or else a text block right after the sample.
"""

import inspect
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from frontends.paddle import recordings

import tensorweld as tw
import tensorweld.onnx
from tensorweld.cli.main import main
from tools import generate_walkthrough

ROOT = Path(__file__).parents[1]
PACKAGE = Path(tw.__file__).parent
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)

ENCODER = """
<ir_version: 10, opset_import: ["": 18]>
encoder (
    int64[batch_size, sequence_length] input_ids,
    int64[batch_size, sequence_length] attention_mask,
    int64[batch_size, sequence_length] token_type_ids
) => (float[batch_size, sequence_length, 384] last_hidden_state) {
    kept = Mul(input_ids, attention_mask)
    ids = Add(kept, token_type_ids)
    rows = Gather(table, ids)
    last_hidden_state = Tanh(rows)
}
"""


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return [(code, output) for kind, code, output in BLOCK.findall(text_of(page)) if kind == language]


def commands(page):
    lines = [line for code, _ in blocks(page, "sh") for line in code.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tensorweld ")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with stand-ins for the files that the samples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSORWELD_CACHE_MB", raising=False)
    encoder = onnx.parser.parse_model(ENCODER)
    table = np.random.default_rng(0).normal(size=(4, 384)).astype(np.float32)
    encoder.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(encoder, "model.onnx")
    for name in ("ids.npy", "mask.npy", "types.npy"):
        np.save(name, np.ones((2, 16), np.int64))
    (tmp_path / "export").mkdir()
    recordings.unpack("layers.pir", "nn.LayerNorm", tmp_path / "export")
    return tmp_path


def run_script(samples, folder):
    script = "\n".join(code for code, _ in samples).replace('"cuda"', '"cuda-sim"')
    (folder / "example.py").write_text(script, encoding="utf-8")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(PACKAGE.parent), str(ROOT / "tests")])}
    process = subprocess.run(
        [sys.executable, "example.py"], capture_output=True, encoding="utf-8", env=environment, timeout=300
    )
    assert process.returncode == 0, process.stderr
    assert not re.search("RetraceWarning|FallbackWarning", process.stderr)
    return process.stdout


def shown_output(code, output):
    return output.splitlines() or re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") or commands(page)])
def test_samples_run_and_print_what_is_shown(page, folder):
    if samples := blocks(page, "python"):
        assert run_script(samples, folder).splitlines() == [line for each in samples for line in shown_output(*each)]
    for arguments in commands(page):
        with pytest.raises(SystemExit) as stop:
            main([*arguments, "--seconds", "0.1"] if arguments[0] == "bench" else arguments)
        assert not stop.value.code, arguments


def test_no_sample_hides_under_another_language():
    assert {kind for page in PAGES for kind, *_ in BLOCK.findall(text_of(page))} <= {"python", "sh", "text"}


def prose_of(path):
    return BLOCK.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)$", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    without_code = re.sub(r"`[^`]*`", "", prose_of(PAGES[page]))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code):
        yield (PAGES[page].parent / name if name else PAGES[page]), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = [
        (path.name, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_or_the_tour_links_to_every_page():
    linked = {path.name for page in ("README.md", "architecture.md") for path, _ in links(page)}
    assert set(PAGES) - linked == {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_the_files_that_a_page_names_exist(page):
    names = re.findall(r"`((?:\w+/)+(?:\w+\.(?:py|txt))?)`", prose_of(PAGES[page]))
    homes = [ROOT, PACKAGE, PACKAGE / "ir"]
    assert page == "CHANGELOG.md" or not [name for name in names if not any((home / name).exists() for home in homes)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its listings are x86's")
def test_the_walkthrough_shows_real_dumps():
    page = text_of("walkthrough.md")
    assert generate_walkthrough.renewed(page) == page, "run tools/generate_walkthrough.py"


def names_in_code(text):
    """The name that each piece of code starts with, without its module."""
    return set(re.findall(r"^(?:\w+\.)*(\w+)", "\n".join(re.findall(r"`([^`\n]*)`", text)), re.MULTILINE))


@pytest.mark.parametrize("module", [tw, tw.nn, tw.random, tw.optim, tw.distributed, tensorweld.onnx])
def test_the_interface_page_has_every_public_name(module):
    array_functions = re.findall(r"`tw\.(\w+)`", text_of("functions.md")) if module is tw else []
    assert not set(module.__all__) - names_in_code(prose_of(PAGES["interface.md"])) - set(array_functions)


def test_the_interface_page_has_every_option_member_and_variable():
    options = {*inspect.signature(tw.jit).parameters, *inspect.signature(tw.load).parameters} - {"function", "path"}
    members = {name for kind in (tw.CompiledFunction, tw.Model) for name in vars(kind) if not name.startswith("_")}
    source = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    variables = set(re.findall(r'"(TENSORWELD_\w+)"', source))
    assert not (options | members | variables) - names_in_code(prose_of(PAGES["interface.md"]))


def test_the_layout_table_matches_the_tree():
    layout = text_of("architecture.md").partition("## Layout")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", layout, re.MULTILINE))
    packages = {f"{path.parent.name}/" for path in PACKAGE.glob("*/__init__.py")}
    assert set(re.findall(r"`(.*?)`", first_cells)) == packages | {path.name for path in PACKAGE.glob("*.py")}
