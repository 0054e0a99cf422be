"""SimNet against Paddle's own run, and both training examples as a user would run them."""

import importlib.util
import re
from functools import cache, partial
from pathlib import Path

import numpy as np
import optree
import pytest
from training.processes import EXAMPLES, run_python

import tensorweld as tw

PADDLE_RUN = Path(__file__).parents[1] / "data" / "simnet_training.npz"
PADDLE_NAMES = {"table": "emb", "weight": "fc_w", "bias": "fc_b"}

specification = importlib.util.spec_from_file_location("simnet", EXAMPLES / "simnet.py")
simnet = importlib.util.module_from_spec(specification)
specification.loader.exec_module(simnet)
cached_local_step = cache(simnet.local_step)


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_simnet_follows_paddle(name):
    paddle = np.load(PADDLE_RUN)
    assert (paddle["padding_idx"], paddle["margin"]) == (simnet.PADDING, simnet.MARGIN)
    lr = float(paddle[f"{name}:lr"])
    optimizer = tw.optim.sgd(lr) if name == "sgd" else tw.optim.adam(lr, lazy=True)
    params = {ours: paddle[f"init:{theirs}"] for ours, theirs in PADDLE_NAMES.items()}
    state, step = optimizer.init(params), simnet.local_step(optimizer)
    state["step"]["table"][...] = 1  # Paddle's sparse Adam counts one step ahead.
    batches = zip(paddle["ids:query"], paddle["ids:pos"], paddle["ids:neg"])
    for batch, expected in zip(batches, paddle[f"{name}:loss"], strict=True):
        params, state, loss = step(params, state, batch)
        assert abs(loss - expected) <= 1e-5
    for ours, theirs in PADDLE_NAMES.items():
        compared = slice(1 if ours == "table" else 0, None)  # Paddle trains the padding row.
        np.testing.assert_allclose(params[ours][compared], paddle[f"{name}:{theirs}"][compared], rtol=0, atol=1e-5)
    np.testing.assert_array_equal(params["table"][0], paddle["init:emb"][0])

    for size, lengths in [(1, (1, 1, 1)), (3, (9, 2, 12))]:
        params, state, loss = step(params, state, tuple(np.full((size, length), length) for length in lengths))
        assert np.isfinite(loss)
    assert step.compile_count == 1


def accuracies(output):
    return [float(each) for each in re.findall(r"held-out accuracy ([\d.]+)", output)]


@pytest.fixture
def run_simnet(monkeypatch, capsys):
    """In this process, where all the runs can share one compiled step."""
    monkeypatch.setattr(simnet, "local_step", cached_local_step)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["simnet.py", *map(str, arguments)])
        simnet.main()
        return capsys.readouterr().out

    return run


@pytest.mark.lengthy
def test_two_ranks_and_a_resume_give_the_weights_of_one_uninterrupted_process(run_simnet, tmp_path):
    alone, shared = tmp_path / "alone.safetensors", tmp_path / "shared.safetensors"
    # Two ranks cannot halve an odd batch, except for the last of each epoch.
    options = ["--rows", 20000, "--width", 16, "--batch-size", 127, "--checkpoint"]
    first, *_, last = accuracies(run_simnet(*options, alone, "--epochs", 3))
    assert first < 0.6 and last > 0.95
    output = run_python(simnet.__file__, *options, shared, "--epochs", 2, two_ranks=True)
    output += run_simnet(*options, shared, "--epochs", 3)
    assert re.findall(r"Epoch (\d)", output) == ["1", "2", "3"]
    optree.tree_map(partial(np.testing.assert_allclose, rtol=0, atol=1e-5), *map(tw.load_arrays, (shared, alone)))


def test_simnet_trains_on_a_file(run_simnet, tmp_path):
    path = tmp_path / "texts.tsv"
    path.write_text("Cheap flights?\tLow fares to Rome\tA soup recipe\n晚饭\tA soup recipe\tLow fares\n" * 20, "utf-8")
    output = run_simnet(path, "--rows", 1000, "--batch-size", 12)
    assert "36 examples to train on, 4 held out" in output
    assert accuracies(output)[-1] == 1


@pytest.mark.parametrize(
    "content",
    [
        'Café hours\topen late\t"a, b"\n北京\tx\ty',
        "\ufeffCafé hours\topen late\ta, b\r\n\r\n\t\t\r\n北京\tx\ty\t\t\r\n",
        "id\tquery\tpositive\tnegative\tnote\n1\tcafé hours\topen late\ta b\told\n2\t北京\tx\ty\t\n",
        "Query\tNegative\tPositive\nCAFE\u0301\u00a0hours \ta b\topen late\r北京\ty\tx\r",
    ],
)
def test_simnet_reads_the_usual_spellings_of_a_file(content, tmp_path):
    path = tmp_path / "texts.tsv"
    path.write_bytes(content.encode())
    assert simnet.read_triples(path) == [
        [["café", "hours"], ["open", "late"], ["a", "b"]],
        [["北", "京"], ["x"], ["y"]],
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("दिन, दान। दीन", ["दिन", "दान", "दीन"]),
        ("ข้าว ขาว", ["ข้าว", "ขาว"]),
        ("கல் கால்", ["கல்", "கால்"]),
        ("عِلْم عَلَم", ["عِلْم", "عَلَم"]),
        ("İzmir", ["i\u0307zmir"]),
        ("co\u00adoperate क्\u200dष", ["cooperate", "क्ष"]),
        ("か\u3099き・\U00020bb7\U00020bb7a", ["が", "き", "\U00020bb7", "\U00020bb7", "a"]),
        ("nice \u2764\ufe0f", ["nice"]),
    ],
)
def test_simnet_keeps_each_word_whole(text, words):
    assert simnet.words_of(text) == words


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\tb\tc\n\na,b,c\n", "line 3: expected 3 texts with tabs between them, got 1"),
        (b"a\tb\tc\na\t?\tc\n", "line 2: the positive text has no words"),
        (b"a\tb\tc\ncaf\xe9\tb\tc\n", "line 2: this is not UTF-8"),
        (b"", "needs at least 2 lines"),
    ],
)
def test_simnet_explains_a_bad_file(content, message, tmp_path):
    path = tmp_path / "texts.tsv"
    path.write_bytes(content)
    with pytest.raises(simnet.InputError, match=message):
        simnet.read_triples(path)


def test_the_transformer_learns_its_task_with_one_compile():
    output = run_python(EXAMPLES / "train_transformer.py")
    assert accuracies(output)[-1] >= 0.99
    assert "compile_count = 1" in output
