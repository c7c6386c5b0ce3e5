"""A user's tasks, in real JupyterLab."""

import json
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from support import assistant, init, result, sample, tool_result, tool_use, write_lines

import hetero_lab as hl
from benchmarks import jupyter
from benchmarks.jupyter import run_cell

pytestmark = pytest.mark.skipif(not jupyter.chromium(), reason="Chromium is not installed")
expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b id=planted>'


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyter.lab(tmp_path_factory.mktemp("lab")) as started:
        yield started


class Workbench:
    def __init__(self, page):
        self.page, self.root = page, page.locator(".hl-root").first
        self.crashes = []
        page.on("pageerror", lambda error: self.crashes.append(error.stack or ""))

    def __getitem__(self, selector):
        return self.root.locator(selector)

    def press(self, *keys, to=None):
        for key in keys:
            self.page.keyboard.press(key)
        if to:
            self.is_at(to)

    def type(self, key, text):
        self.page.keyboard.press(key)
        self.page.keyboard.type(text)

    def is_at(self, line):
        expect(self.root).to_have_attribute("data-line", str(line))

    def choose(self, session):
        self.type("s", session)
        expect(self[".hl-sessions .hl-pickable"]).to_have_count(1)
        self.press("Enter")
        expect(self[".hl-session"]).to_contain_text(session)

    def python_sees(self, cell, text):
        """The selection reaches Python a moment after the last key."""
        self.page.wait_for_timeout(500)
        run_cell(self.page, cell)
        expect(self.page.locator(".jp-CodeCell").nth(cell)).to_contain_text(text)


@contextmanager
def workbench(lab, *cells, name=""):
    first = [f"import hetero_lab as hl\n{cell}" for cell in cells[:1]]
    with lab.notebook(*first, *cells[1:], name=name) as page:
        bench = Workbench(page)
        run_cell(page, 0)
        expect(bench.root).to_be_visible()
        bench.root.focus()
        yield bench
        assert not [stack for stack in bench.crashes if "hetero-lab/" in stack]


def test_the_workbench_notebook_from_finding_to_boundary_to_heat_table(lab):
    assert "the samples" in lab.log.read_text()
    with workbench(lab, name="01-workbench.ipynb") as bench:
        bench.is_at(7)
        expect(bench[".hl-headline"]).to_contain_text("ending-wrong at line 7")
        expect(bench[".hl-bubble[data-touched=wrong]"]).to_contain_text("Reconnecting...")

        bench.choose("todo-write")
        steps = hl.load(sample("todo-write")).steps
        bench.is_at(1)
        bench.press("]", "]", to=steps["first_line"][1])
        expect(bench[".hl-notes"]).to_contain_text("message.id changed")

        bench.press("3")
        bench.root.get_by_label("Field", exact=True).fill("rate_limit")
        bench[".hl-completions .hl-byline"].first.click()
        bench.root.get_by_label("By", exact=True).first.fill("status")
        bench.press("Enter")
        rejected = bench[".hl-heat .hl-row"].filter(has_text="rejected")
        expect(rejected.locator("> *")).to_have_text(["rejected", "2", "2", "0", "0", "0", "2"])
        expect(bench[".hl-python"]).to_have_text("t.cooccur('rate_limit_info', by='status')")

        rejected.locator("[data-count=present]").click()
        expect(bench[".hl-session"]).to_contain_text("quota-rejected")
        bench.is_at(25)
        expect(bench[".hl-record"]).to_contain_text("five_hour")


def test_keys_move_one_cursor_that_python_reads_and_sets(lab):
    cells = ("w = hl.load(hl.samples())['parallel-tools'].explore()\nw", "print('at', w.line)")
    with workbench(lab, *cells, "w.line = 207") as bench:
        bench.is_at(1)
        bench.press("j", "j", to=3)
        bench.press("c", to=53)
        expect(bench[".hl-chat .hl-spinner"]).to_have_count(1)
        bench.press("j", "j", "j", to=62)  # the deltas of the next call are one row
        bench.press("ArrowLeft", to=61)
        bench.type("g", "200")
        bench.press("Enter", to=200)
        bench.type("/", "GIT LOG --ONELINE")
        bench.press("Enter", to=63)
        bench.press("End", to=270)
        bench.press("d", "d", "x", "a", "b")  # in the notebook, these delete and add cells
        bench.press("?")
        expect(bench[".hl-help"]).to_contain_text("step boundary")
        bench.press("Escape")
        expect(bench.page.locator(".jp-CodeCell")).to_have_count(3)

        bench.python_sees(1, "at 270")
        run_cell(bench.page, 2)
        bench.is_at(207)

        bench[".hl-block"].nth(1).click()
        bench.is_at(82)
        bench[".hl-record .hl-key"].filter(has_text=re.compile("^model$")).click()
        expect(bench[".hl-python"]).to_have_text("t.cooccur('event.message.model')")


def test_a_broken_call_leads_to_its_row_and_to_a_fixture(lab):
    rows = hl.samples() / ".dumps" / "injected-orphan-row.json"
    cell = f"hl.load({str(sample('cjk-emoji'))!r}, rows={str(rows)!r}).explore(tab='calls')"
    with workbench(lab, cell) as bench:
        expect(bench[".hl-calls .hl-pickable"]).to_have_count(3)
        bench.root.get_by_text("broken only").click()
        expect(bench[".hl-calls .hl-pickable"]).to_have_count(1)
        bench[".hl-hop[data-state=wrong]"].click()
        expect(bench[".hl-bubble[aria-current=true]"]).to_contain_text("tool-row-orphan")
        expect(bench[".hl-outcome"]).to_contain_text("tool_call_id")

        bench[".hl-finding button"].first.click()
        expect(bench[".hl-notice"]).to_contain_text("Wrote stdout.jsonl")
        assert (lab.notebooks / "fixtures" / "tool-row-orphan" / "stdout.jsonl").is_file()


def test_a_rule_is_audited_and_a_mistake_is_explained(lab):
    with workbench(lab, "hl.load(hl.samples()).field_explorer('rate_limit_inf')") as bench:
        expect(bench[".hl-message"].first).to_contain_text("rate_limit_info")
        bench.root.get_by_role("button", name="Audit").click()
        bench.root.get_by_label("rule").fill("rate_limit_info.resetsAt IS NOT NULL")
        bench.root.get_by_label("truth").fill("@ending = 'usage_limit'")
        bench.root.get_by_label("at", exact=True).select_option("ending")
        bench.root.get_by_label("truth").press("Enter")
        expect(bench[".hl-outcomes"]).to_contain_text("misfires on 5 of 30 sessions")
        bench[".hl-places .hl-pickable"].filter(has_text="connection-reset").click()
        bench.is_at(22)
        expect(bench[".hl-record"]).to_contain_text("allowed")


def test_a_growing_file_is_followed(lab, tmp_path):
    folder = shutil.copytree(sample("parallel-tools"), tmp_path / "growing")
    stdout, exit = folder / "stdout.jsonl", folder / "exit.json"
    lines, exited = stdout.read_bytes().splitlines(keepends=True), exit.read_bytes()
    exit.unlink()
    stdout.write_bytes(b"".join(lines[:10]))
    with (
        workbench(lab, f"hl.load({str(folder)!r}).explore()") as bench,
        stdout.open("ab", 0) as out,
    ):
        bench.is_at(1)
        bench.press("t", to=10)
        out.write(b"".join(lines[10:53]) + lines[53][:20])
        bench.is_at(53)
        expect(bench[".hl-about"]).to_contain_text("running")
        out.write(lines[53][20:] + b"".join(lines[54:]))
        exit.write_bytes(exited)
        bench.is_at(270)
        expect(bench[".hl-about"]).to_contain_text("ended: completed")
        expect(bench[".hl-verdict"]).to_have_attribute("data-status", "holds")


def test_markup_in_a_trace_stays_text_and_an_image_shows(lab, tmp_path):
    call = tool_use(MARKUP, MARKUP, description=MARKUP, **{MARKUP: MARKUP})
    events = [init(), MARKUP, assistant("m1", MARKUP, call), tool_result(MARKUP, MARKUP), result()]
    trace = write_lines(tmp_path / "<img src=x onerror=window.ran=1>.jsonl", events)
    cell = f"t = hl.load({json.dumps([str(trace), str(sample('read-image'))])})\nt.explore()"
    with workbench(lab, cell, "t[0]") as bench:
        bench.is_at(1)
        bench.press("c", to=3)
        for part in (".hl-chat", ".hl-lines", ".hl-record", ".hl-outcome"):
            expect(bench[part]).to_contain_text(MARKUP)
        bench.press("2")
        expect(bench[".hl-calls"]).to_contain_text(MARKUP)
        bench.press("4")
        expect(bench[".hl-findings"]).to_contain_text("<img src=x")
        bench.python_sees(1, "<img src=x onerror=window.ran=1>:")
        assert bench.page.locator(".jp-OutputArea :is(img, script, #planted)").count() == 0
        assert bench.page.evaluate("window.ran") is None

        bench.root.focus()
        bench.choose("read-image")
        bench.is_at(1)
        bench.press("c", "c", to=20)
        picture = bench[".hl-record img"].first
        expect(picture).to_have_js_property("complete", True)
        assert picture.evaluate("image => image.naturalWidth") > 0


def test_the_server_wants_its_token_and_git_ignores_the_notebooks(lab):
    with lab.browser.new_context() as context:
        assert context.request.get(f"{lab.origin}/api/contents").status == 403
    assert (lab.notebooks / ".gitignore").read_text() == "*\n"
    assert len(list(lab.notebooks.glob("0?-*.ipynb"))) == 8
