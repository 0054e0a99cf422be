import json
import os
import re
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from cli.samples import HOSTILE, layers
from frontends.onnx.models import save

from tensorweld.cli.picture.folding import find_folds

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.mark.parametrize(
    "kinds, skips, folds",
    [
        ("xabcabcabcy", [], [(1, 3, 3)]),
        ("aaaaxbcdbcd", [], [(0, 1, 4), (5, 3, 2)]),
        ("abab", [], []),
        ("abcdefg", [], []),
        ("", [], []),
        ("abcabc", [(0, 2)], []),  # The copies are wired differently.
        ("cabcabc", [(1, 3), (4, 6)], [(1, 3, 2)]),  # Starting earlier would cut a layer in two.
    ],
)
def test_folds_follow_the_structure(kinds, skips, folds):
    assert find_folds(kinds, [*pairwise(range(len(kinds))), *skips]) == folds


def test_edges_pass_through_branches(command, tmp_path):
    branches = "then_branch = a () => (float[n] p) { p = Exp(x) }, else_branch = b () => (float[n] q) { q = Sin(y) }"
    ports = "(float t, float[n] x, float[n] y) => (float[n] z)"
    model = save(tmp_path, f"{ports} {{ c = Cast<to=9>(t) z = If<{branches}>(c) }}")
    command.text("explain", model, "--html", "page.html")
    facts = json.loads(re.search('application/json">(.*?)</script>', Path("page.html").read_text())[1])
    named = {tuple(facts["boxes"][end]["summary"] for end in edge) for edge in facts["edges"]}
    deciding = {("t", "cast"), ("cast", "exp"), ("cast", "sin")}
    assert named == deciding | {("x", "exp"), ("y", "sin"), ("exp", "z"), ("sin", "z")}


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    assert chromium is not None
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        yield lambda **options: browser.new_page(offline=True, **options)


@pytest.mark.parametrize("bypass_csp", [False, True])  # Names must stay text without the policy, too.
@pytest.mark.lengthy
def test_the_page_folds_layers_shows_code_and_keeps_names_as_text(command, tmp_path, page, bypass_csp):
    model = layers(tmp_path, 5, HOSTILE + "{}").rename(tmp_path / "<img src=x>.onnx")
    command.text("explain", model, "--html", "page.html")
    page, requests, faults = page(bypass_csp=bypass_csp), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.goto(address := (tmp_path / "page.html").as_uri())

    kernels = page.locator(".box:has(.meter)")
    assert page.locator(".fold-title b").all_inner_texts() == ["\u00d7 4"]
    assert (kernels.count(), page.locator(".edge.again").count()) == (6, 2)
    page.get_by_role("button", name="Expand").click()
    assert (kernels.count(), page.locator(".edge").count()) == (15, 21)  # Four edges a layer, and the output's.

    kernels.nth(3).click()
    assert re.search(r"matmul, tanh\s+f32\[1, 24\]", kernels.nth(3).inner_text())
    assert re.search(r"\d (µs|ms)", kernels.nth(3).inner_text())
    assert '<img src=x onerror="window.hacked=1">' in page.locator("aside dl").inner_text()
    for language, sign in [("Kernel IR", "tanh"), ("LLVM IR", "define "), ("Assembly", "kernel:")]:
        page.get_by_role("button", name=language).click()
        assert sign in page.locator("pre").inner_text()

    assert page.title() == page.locator("h1").inner_text() == model.name
    assert page.locator(".input .summary").text_content().startswith(HOSTILE[:60])
    assert (page.locator("img").count(), page.evaluate("window.hacked")) == (0, None)
    assert (requests, faults) == ([address], [])
