"""These tests start `hetero-lab PATH`, and look at the first screen in real JupyterLab."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import run_cli, sample

import hetero_lab as hl
from benchmarks import jupyter
from benchmarks.jupyter import run_cell
from hetero_lab._util.assets import OPENED_VARIABLE, OPTIONS_VARIABLE, notebooks

ROOT = Path(__file__).parents[1]
WORKBENCH = "01-workbench.ipynb"
HEALTHY, BROKEN = sample("cjk-emoji"), sample("codex-disconnect-recovered")
DUMP = hl.samples() / ".dumps/past-stop-as-error.json"
SILENT_ADAPTER = "class Silent:\n  def adapt(self, raw): return []\n  def flush(self): return []\n"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not jupyter.chromium():
        pytest.skip("Chromium is not installed")
    with jupyter.browser() as started:
        yield started


def code_cell(source, *printed):
    outputs = [{"output_type": "stream", "name": "stdout", "text": text} for text in printed]
    cell = {"cell_type": "code", "id": os.urandom(4).hex(), "metadata": {}, "source": source}
    return cell | {"outputs": outputs, "execution_count": 1}


@contextmanager
def editing(copy):
    """Edit a copy, or else a new file that starts as the bundled notebook of that name."""
    notebook = json.loads((copy if copy.exists() else notebooks() / copy.name).read_bytes())
    yield notebook
    copy.parent.mkdir(exist_ok=True)
    copy.write_text(json.dumps(notebook))


def cells_of(path):
    return json.loads(path.read_bytes())["cells"]


def texts_of(path):
    return ["".join(cell["source"]) for cell in cells_of(path)]


def start_and_stop(folder, *arguments):
    with jupyter.serving(None, folder, *arguments) as lab:
        return lab


def test_the_first_screen_is_this_trace_with_no_click(browser, tmp_path):
    with (
        jupyter.serving(browser, tmp_path, HEALTHY) as lab,
        lab.page(size=1366, height=768) as page,
    ):
        assert lab.log.read_text().startswith(f"Opening 1 session: {HEALTHY}\n")
        root = page.locator(".hl-root")
        expect(root.locator(".hl-session")).to_contain_text(HEALTHY.name)
        expect(root.locator(".hl-headline")).to_be_in_viewport()
        expect(root).to_be_focused()
        expect(root).to_be_in_viewport(ratio=0.95)
        assert root.bounding_box()["width"] > 1150
        assert "ending-wrong" not in page.content()  # the stored verdict of the samples
        expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)

        page.reload()
        expect(root.locator(".hl-session")).to_contain_text(HEALTHY.name)
        assert page.request.get(f"{lab.origin}/api/contents").ok
        with browser.new_context() as stranger:
            assert stranger.request.get(f"{lab.origin}/api/contents").status == 403
    assert (lab.notebooks / ".gitignore").read_text() == "*\n"


def test_a_second_start_runs_no_edit_and_shows_no_old_output(browser, tmp_path):
    with jupyter.serving(browser, tmp_path, BROKEN) as lab, lab.page() as page:
        expect(page.locator(".hl-headline")).to_contain_text("ending-wrong")
        with page.expect_response(
            lambda response: response.request.method == "PUT" and WORKBENCH in response.url
        ):
            page.get_by_title("Save and create checkpoint").click()
    copy = lab.notebooks / WORKBENCH
    assert cells_of(copy)[0]["outputs"]
    with editing(copy) as notebook:
        notebook["cells"].insert(0, code_cell("open('ran', 'w'); print('new' * 2)", "old verdict"))
    edited = copy.read_bytes()

    with jupyter.serving(browser, tmp_path, HEALTHY) as lab, lab.page(height=1600) as page:
        expect(page.locator(".hl-session")).to_contain_text(HEALTHY.name)
        assert "model not found" not in page.inner_text("body")
        assert copy.read_bytes() == edited
        assert not list(tmp_path.rglob("ran"))

        old = page.get_by_text("old verdict")
        expect(old).to_be_attached()
        expect(old).to_be_hidden()
        page.locator(".jp-Cell-outputWrapper").first.click()
        expect(old).to_be_visible()
        page.locator(".jp-Cell-outputWrapper").first.click(position={"x": 200, "y": 8})
        expect(old).to_be_hidden()
        run_cell(page, 0)
        expect(page.get_by_text("newnew")).to_be_visible()
        assert (tmp_path / "ran").exists()


def test_a_strangers_folder_runs_nothing_but_the_adapter_that_was_named(browser, tmp_path):
    folder = tmp_path / "bug report [1]"
    shutil.copytree(HEALTHY, folder / "a trace")
    (folder / "silent.py").write_text(SILENT_ADAPTER)
    planted = f"open({str(tmp_path / 'ran')!r}, 'a').write(__name__)"
    names = ["ipykernel_launcher", "runpy", "hetero_lab", "polars", "anywidget", "sitecustomize"]
    names += ["jupyterlab", "jupyter_config", "jupyter_server_config", "jupyter_lab_config"]
    names += ["ipython_config", "ipython_kernel_config", "profile_default/startup/a", "optional"]
    for place in (folder, folder / "a trace", folder / "hetero-lab-notebooks"):
        for name in names:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (place / f"{name}.py").write_text(planted)
    with editing(folder / "hetero-lab-notebooks" / WORKBENCH) as notebook:
        notebook["cells"][0]["source"] = "".join(notebook["cells"][0]["source"]) + "\n" + planted

    with jupyter.serving(browser, folder, "a tr*", "--adapter", "silent.py") as lab:
        assert "01-workbench-2.ipynb opens instead" in lab.log.read_text()
        with lab.page() as page:
            expect(page.locator(".hl-root")).to_contain_text("your code")
        with lab.page(lab.url.replace("-2.ipynb", ".ipynb")) as page:
            page.locator(".jp-StatusBar-Widget").get_by_text("(ipykernel) | Idle").wait_for()

        cells = ("import hetero_lab as hl; hl.load('a trace')", "hl.load('no')", "import optional")
        with lab.notebook(*cells) as page:
            for index in range(3):
                run_cell(page, index)
            loaded, ours, foreign = page.locator(".jp-OutputArea-output").all_inner_texts()
    assert "Raw" in loaded
    assert ours.strip() == f"TraceError: no: no such file or folder (looked in {folder})"
    assert "No module named 'optional'" in foreign
    assert not (tmp_path / "ran").exists()


def test_only_copies_that_were_never_edited_follow_an_upgrade(tmp_path):
    older = tmp_path / "older"
    shutil.copytree(ROOT / "hetero_lab", older / "hetero_lab")
    shutil.copytree(notebooks(), older / "notebooks")
    originals = sorted(notebooks().glob("*.ipynb"))
    for original in originals:
        with editing(older / "notebooks" / original.name) as notebook:
            notebook["cells"].append(code_cell("'an older lesson'"))
    program = (
        sys.executable,
        "-c",
        f"import sys; sys.path[0] = {str(older)!r}; import hetero_lab.cli as c; c.main()",
    )
    with jupyter.serving(None, tmp_path, HEALTHY, program=program) as lab:
        ran, edited, torn, *rest = (lab.notebooks / original.name for original in originals)
    assert all(texts_of(copy)[-1] == "'an older lesson'" for copy in (ran, edited, torn, *rest))
    with editing(ran) as notebook:
        notebook["cells"][-1:] = [code_cell("'an older lesson'", "output"), code_cell("")]
    with editing(edited) as notebook:
        notebook["cells"].append(code_cell("mine", "my output"))
    torn.write_text('{"cells": [')
    kept = edited.read_bytes(), torn.read_bytes()

    start_and_stop(tmp_path, HEALTHY)
    assert (edited.read_bytes(), torn.read_bytes()) == kept
    for copy in (ran, *rest):
        assert texts_of(copy) == texts_of(notebooks() / copy.name)
        assert not any(cell.get("outputs") for cell in cells_of(copy))


def test_a_copy_from_version_0_1_follows_the_upgrade(tmp_path):
    copy = tmp_path / "copies" / WORKBENCH
    copy.parent.mkdir()
    shutil.copy(Path(__file__).with_name("workbench-0.1.json"), copy)
    assert WORKBENCH in start_and_stop(tmp_path, HEALTHY, "--notebooks", "copies").url
    assert texts_of(copy) == texts_of(notebooks() / WORKBENCH)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["no/where"], "no/where: no such file"),
        ([HEALTHY, "--adapter", "nowhere.ts"], "nowhere.ts: no such file"),
        ([HEALTHY, "--adapted", "nowhere.json"], "nowhere.json: cannot be read"),
    ],
)
def test_a_mistake_is_reported_before_anything_starts(arguments, said, tmp_path):
    run = run_cli(*arguments, "--no-browser", cwd=tmp_path, timeout=60)
    assert (run.returncode, list(tmp_path.iterdir())) == (2, [])
    assert said in run.stderr
    assert str(tmp_path) in run.stderr


def test_several_paths_and_a_piped_dump_reach_the_kernel(browser, tmp_path):
    paths = HEALTHY, sample("sigint-mid-tool")
    piping = ("sh", "-c", 'exec "$@" < "$0"', DUMP, sys.executable, "-P", "-m", "hetero_lab")
    with jupyter.serving(browser, tmp_path, *paths, "--adapted", "-", program=piping) as lab:
        cell = "import hetero_lab as hl; print(hl.load(hl.opened())['sigint'], len(hl.opened()))"
        with lab.notebook(cell) as page:
            run_cell(page, 0)
            expect(page.locator(".jp-OutputArea-output")).to_contain_text("Adapter (app) ✗")


def test_only_opened_carries_the_options_and_a_call_overrides_them(monkeypatch, tmp_path):
    trace = sample("sigint-mid-tool")
    monkeypatch.setenv(OPENED_VARIABLE, str(trace))
    monkeypatch.setenv(OPTIONS_VARIABLE, json.dumps({"adapted": str(DUMP)}))
    (tmp_path / "silent.py").write_text(SILENT_ADAPTER)
    assert "Adapter (app)" in repr(hl.load(hl.opened()))
    assert "Adapter (built-in" in repr(hl.load(trace))
    assert "Adapter (your code)" in repr(hl.load(hl.opened(), adapter=tmp_path / "silent.py"))


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize(
    "trace", ["Application Support/a (1) [2]", "*", 'it\'s "$HOME" `a`; b', ""]
)
def test_make_passes_the_trace_as_one_word(trace, tmp_path):
    stand_in = tmp_path / "hetero-lab"
    stand_in.write_text('#!/bin/sh\nfor word; do echo "<$word>"; done\n')
    stand_in.chmod(0o700)
    command = ["make", "-s", "lab", f"BIN={tmp_path}", "READY=", f"TRACE={trace}"]
    command += ["-f", ROOT / "Makefile", "ARGS=--port 1"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert printed == [f"<{word}>" for word in (trace, "--port", "1") if word]
