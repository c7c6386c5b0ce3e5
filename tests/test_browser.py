"""A user's tasks, in real JupyterLab."""

import json
import re
import shutil
import subprocess
import sys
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
# Notebook 7 looks for a shortcut before a key reaches its target. This is Lumino's rule for that.
SHORTCUTS_OF_NOTEBOOK_7 = """() => document.addEventListener("keydown", ({ key, target }) => {
  const isTaken = target.closest(".hl-root") && !target.closest("[data-lm-suppress-shortcuts]");
  if (isTaken) (window.notebookKeys ??= []).push(key);
}, true)"""
# anywidget gives a module two seconds. This holds the first one back until it has given up.
LATE_MODULES = """() => {
  const create = URL.createObjectURL;
  URL.createObjectURL = (blob) => {
    URL.createObjectURL = create;
    const wait = "await new Promise((go) => AbortSignal.timeout(2100).onabort = go);";
    return create(new Blob([wait, blob], { type: blob.type }));
  };
}"""
# This CLI prints a few lines at a time, until the file `stop` exists. Then it ends as it should.
ENDLESS_CLI = """#!{python}
import itertools, json, os, time
def say(**event): print(json.dumps(event), flush=True)
say(type="system", subtype="init", session_id="s", model="m")
for n in itertools.count():
    call = dict(type="tool_use", id=f"c{{n}}", name="Bash", input=dict(command=f"job {{n}}."))
    say(type="assistant", message=dict(id=f"m{{n}}", content=[call]))
    answer = dict(type="tool_result", tool_use_id=f"c{{n}}", content="ok")
    say(type="user", message=dict(content=[answer]))
    if os.path.exists("stop") or n > 3000: break
    time.sleep(0.1 * (n > 100))
say(type="assistant", message=dict(id="last", content=[dict(type="text", text="Done.")]))
say(type="result", subtype="success", is_error=False, result="Done.")
"""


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

    def go_to(self, line):
        self.type("g", str(line))
        self.press("Enter", to=line)

    def output_of(self, cell):
        run_cell(self.page, cell)
        return self.page.locator(".jp-CodeCell").nth(cell).locator(".jp-OutputArea")

    def box(self, selector):
        return self[selector].first.bounding_box()

    def has_focus(self):
        return self.root.evaluate("root => root.contains(document.activeElement)")

    def cut_off(self, selector):
        """Returns the texts that do not fit their elements."""
        is_cut = "e => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 3"
        assert self[selector].count()
        return self[selector].evaluate_all(f"all => all.filter({is_cut}).map(e => e.textContent)")


@contextmanager
def workbench(lab, *cells, size=(1700, 1000), before=""):
    with lab.notebook(f"import hetero_lab as hl\n{cells[0]}", *cells[1:], size=size[0]) as page:
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.evaluate(before or "0")
        bench = Workbench(page)
        run_cell(page, 0)
        expect(bench.root).to_be_visible()
        bench.root.focus()
        yield bench
        assert not [stack for stack in bench.crashes if "hetero-lab/" in stack]


def test_from_a_finding_to_a_boundary_to_a_heat_table(lab):
    names = ["codex-disconnect-recovered", "todo-write", "quota-rejected", "rate-limit-warning"]
    with workbench(lab, f"t = hl.load(hl.samples())[{names}]\nt.explore()") as bench:
        bench.is_at(7)
        expect(bench[".hl-headline"]).to_contain_text("ending-wrong at line 7")
        expect(bench[".hl-bubble[data-touched=wrong]"]).to_contain_text("Reconnecting...")

        bench.choose("todo-write")
        steps = hl.load(sample("todo-write")).steps
        bench.is_at(hl.load(sample("todo-write")).sessions["lines"].item())
        bench.press("Home", to=1)
        bench.press("]", "]", to=steps["first_line"][1])
        expect(bench[".hl-notes"]).to_contain_text("message.id changed")

        bench.press("3")
        bench.root.get_by_label("Field", exact=True).fill("rate_limit")
        bench[".hl-completions .hl-byline"].first.click()
        bench.root.get_by_label("By", exact=True).first.fill("status")
        bench.press("Enter")
        rejected = bench[".hl-heat .hl-row"].filter(has_text="rejected")
        expect(rejected.locator("> *")).to_have_text(["rejected", "1", "1", "0", "0", "0", "1"])
        expect(bench[".hl-python"]).to_have_text("t.cooccur('rate_limit_info', by='status')")

        rejected.locator("[data-count=present]").click()
        expect(bench[".hl-session"]).to_contain_text("quota-rejected")
        bench.is_at(25)
        expect(bench[".hl-record"]).to_contain_text("five_hour")


def test_keys_move_one_cursor_that_python_reads_and_sets(lab):
    cell = """import ipywidgets
t = hl.load(hl.samples())['parallel-tools']
w, seen = t.explore(line=1), ipywidgets.Label()
ipywidgets.dlink((w, 'line'), (seen, 'value'), 'Python is at {}'.format)
ipywidgets.VBox([w, seen])"""
    with workbench(lab, cell, "w.line = 207", before=SHORTCUTS_OF_NOTEBOOK_7) as bench:
        bench.is_at(1)
        bench.press("j", "j", to=3)
        bench.press("c", to=53)
        expect(bench[".hl-chat .hl-spinner"]).to_have_count(1)
        bench.press("j", "j", "j", to=62)  # the deltas of the next call are one row
        bench.press("ArrowLeft", to=61)
        bench.go_to(200)
        bench.press("End", to=270)
        bench.press("d", "d", "x", "a", "b", "r")  # in the notebook, these change cells
        bench.press("?")
        expect(bench[".hl-help"]).to_contain_text("step boundary")
        bench.press("Escape")
        expect(bench.page.locator(".jp-CodeCell")).to_have_count(2)
        bench.press("Control+s")
        assert bench.page.evaluate("window.notebookKeys") == ["Control", "s"]

        expect(bench.page.get_by_text("Python is at 270")).to_be_visible()
        run_cell(bench.page, 1)
        bench.is_at(207)

        bench[".hl-block"].nth(1).click()
        bench.is_at(82)
        bench.press("r")
        bench[".hl-record .hl-key"].filter(has_text=re.compile("^model$")).click()
        expect(bench[".hl-python"]).to_have_text("t.cooccur('event.message.model')")
        bench.press("Escape", "b")
        expect(bench.page.locator(".jp-CodeCell")).to_have_count(3)


def test_a_broken_call_leads_to_its_row_and_to_a_fixture(lab):
    rows = hl.samples() / ".dumps" / "injected-orphan-row.json"
    paths = [str(sample("todo-write")), str(sample("cjk-emoji"))]
    cell = f"hl.load({paths}, rows={str(rows)!r}).explore(tab='calls')"
    with workbench(lab, cell, size=(1366, 768)) as bench:
        expect(bench[".hl-calls .hl-pickable"]).to_have_count(3)
        bench.root.get_by_text("broken only").click()
        expect(bench[".hl-calls .hl-pickable"]).to_have_count(1)
        bench[".hl-hop[data-state=wrong]"].click()
        expect(bench[".hl-bubble[aria-current=true]"]).to_contain_text("tool-row-orphan")
        bench.press("i")
        expect(bench[".hl-outcome"]).to_contain_text("tool_call_id")

        bench[".hl-finding button"].first.dblclick()
        expect(bench[".hl-notice"]).to_contain_text("stdout.jsonl")
        expect(bench[".hl-notice"]).to_be_in_viewport(ratio=1)
        bench.choose("todo-write")
        expect(bench[".hl-notice"]).to_be_hidden()
        written = [path.parent.name for path in lab.folder.glob("fixtures/*/stdout.jsonl")]
        assert written == ["tool-row-orphan"]


def test_a_rule_is_audited_and_a_mistake_is_explained(lab):
    with workbench(lab, "hl.load(hl.samples()).field_explorer('rate_limit_inf')") as bench:
        expect(bench[".hl-message"].first).to_contain_text("rate_limit_info")
        bench.root.get_by_role("button", name="Audit").click()
        bench.root.get_by_label("rule").fill("rate_limit_info.resetsAt IS NOT NULL")
        bench.root.get_by_label("truth").fill("@ending = 'usage_limit'")
        bench.root.get_by_label("at", exact=True).select_option("ending")
        bench.root.get_by_label("truth").press("Enter")
        expect(bench[".hl-outcomes"]).to_contain_text(
            re.compile(r"misfires on \d+ of \d+ sessions")
        )
        bench[".hl-places .hl-pickable"].filter(has_text="connection-reset").click()
        bench.is_at(22)
        expect(bench[".hl-record"]).to_contain_text("allowed")


def test_a_late_widget_starts_reloads_in_place_and_says_when_its_kernel_is_gone(lab, tmp_path):
    adapter = tmp_path / "mine.py"
    source = """from hetero_lab.adapters.builtin import ClaudeCodeAdapter
class Mine(ClaudeCodeAdapter):
    def adapt(self, raw):
        return [event for event in super().adapt(raw) if event["type"] != {!r}]
"""
    adapter.write_text(source.format("tool_result"))
    cell = f"t = hl.load({str(sample('todo-write'))!r}, adapter='{adapter}:Mine')\nt.explore()"
    with workbench(lab, cell, "t.reload();", before=LATE_MODULES) as bench:
        verdict = bench[".hl-verdict"]
        expect(verdict).to_have_attribute("data-status", "broken")
        bench.go_to(30)
        adapter.write_text("def (")
        bench.root.get_by_role("button", name="Reload").click()
        expect(bench[".hl-notice"]).to_contain_text("SyntaxError")
        expect(bench.root).to_have_attribute("data-stale", "true")
        adapter.write_text(source.format("nothing"))
        bench.root.get_by_role("button", name="Reload").click()
        expect(verdict).to_have_attribute("data-status", "holds")
        expect(bench.root).to_have_attribute("data-stale", "false")
        adapter.write_text(
            source.format("tools_calling").replace('["type"]', '["data"].get("chunkType")')
        )
        run_cell(bench.page, 1)
        expect(verdict).to_contain_text("tool-call-lost")
        bench.is_at(30)

        bench.press("0", "0")  # the notebook has the keys, and these restart its kernel
        bench.page.locator(".jp-Dialog .jp-mod-accept").click()
        expect(bench[".hl-gone"]).to_contain_text("Run the cell again")
        bench.root.focus()
        bench.press("Home", "2")
        expect(bench[".hl-waiting"]).to_be_hidden()


@contextmanager
def recording(folder):
    """`hetero-lab record` writes a real trace folder, until the block ends."""
    cli, stop = folder / "cli", folder / "stop"
    cli.write_text(ENDLESS_CLI.format(python=sys.executable))
    cli.chmod(0o755)
    stop.unlink(missing_ok=True)
    command = [sys.executable, "-m", "hetero_lab", "record", "claude-code", "Go.", "--command", cli]
    with subprocess.Popen([*command, "--root", "root"], cwd=folder, stdout=subprocess.DEVNULL):
        try:
            yield
        finally:
            stop.touch()


def test_latest_tails_a_recording_and_new_lines_leave_the_users_view_alone(lab, tmp_path):
    shutil.copytree(sample("todo-write"), tmp_path / "root" / "claude-code" / "20200101-000000-old")

    def more_lines_arrive():
        expect(bench[".hl-about"]).not_to_have_text(bench[".hl-about"].inner_text())

    with workbench(lab, f"hl.load({str(tmp_path / 'root')!r}).explore(field='type')") as bench:
        bench.root.get_by_role("button", name="Latest").click()
        with recording(tmp_path):
            expect(bench[".hl-about"]).to_contain_text("running")
            expect(bench.root).to_have_attribute(
                "data-line", re.compile(r"2[1-9]\d|[3-9]\d\d|\d{4}")
            )
            expect(bench.root).not_to_have_attribute(
                "data-line", bench.root.get_attribute("data-line")
            )
            expect(bench[".hl-layer[data-status=holds]"]).to_have_count(0)

            for line in range(20, 200, 20):
                bench.go_to(line)
                bench.press("]", "j", to=line + 3)
            bench.type("/", "job 7.")
            bench.press("Enter", to=16)
            bench[".hl-bubble[data-role=tool]"].last.click()
            scroller = bench[".hl-lines .hl-scroller"]
            scroller.evaluate("element => element.scrollTop = 2200")
            more_lines_arrive()
            more_lines_arrive()
            bench.is_at(16)
            expect(bench[".hl-bubble[aria-current=true]"]).to_contain_text("job 7.")
            assert scroller.evaluate("element => element.scrollTop") == 2200

            bench.press("3")
            bench.root.get_by_text("↓ newest").click()
        expect(bench[".hl-verdict"]).to_have_attribute("data-status", "holds")
        expect(bench[".hl-chat"]).to_contain_text("Done.")
        traces = hl.load(tmp_path / "root")
        bench.is_at(traces.sessions["lines"][-1])
        users = traces.cooccur("type").filter(type="user")["events"].item()
        expect(bench[".hl-heat .hl-row"].filter(has_text="user")).to_contain_text(f"{users:,}")


def test_what_it_shows_is_true_and_search_finds_what_is_read(lab):
    names = ["sigkill-mid-tool", "parallel-tools", "subagent-background"]
    with workbench(lab, f"hl.load(hl.samples())[{names}].explore(tab='calls')") as bench:
        expect(bench[".hl-notes"]).to_contain_text("which has no result")
        expect(bench[".hl-layer[data-status=holds]"]).to_have_count(0)
        bench.press("d")
        expect(bench[".hl-bubble[data-role=tool]"].last).to_contain_text("no result")
        bench.root.get_by_text("broken only").click()
        expect(bench[".hl-calls"]).to_contain_text("never printed its result")

        bench.choose("parallel-tools")
        expect(bench[".hl-calls"]).to_contain_text("Every call has all its hops")
        bench.is_at(270)
        bench.type("/", "GIT LOG --ONELINE")  # first across deltas, then in the whole message
        bench.press("Enter")
        expect(bench[".hl-matches"]).to_contain_text("1 of ")
        bench.press("n", to=63)
        expect(bench[".hl-matches"]).to_contain_text("2 of ")
        bench.press("N")
        expect(bench[".hl-matches"]).to_contain_text("1 of ")
        bench.page.wait_for_function("CSS.highlights.get('hl-match').size > 1")
        bench.press("w")
        expect(bench[".hl-bubble[data-role=user]"]).to_contain_text("The discount test fails.")

        bench.choose("subagent-background")
        bench.press("1")
        expect(bench[".hl-tab[aria-selected=true]"]).to_contain_text("4 + 3 in subagents")
        expect(bench[".hl-turn-block"]).to_have_count(2)
        bench.press("Home", to=1)
        expect(bench[".hl-steps [data-kind=turn]"].first).to_contain_text("127127")


def test_it_fills_a_laptop_screen_and_nothing_is_cut_off(lab, tmp_path):
    long = "Begin. " + "word " * 600 + "The middle. " + "word " * 600
    steps = [assistant(f"m{n}", f"Text {n}.") for n in range(40)]
    folder = shutil.copytree(sample("todo-write"), tmp_path / "wordy")
    write_lines(folder / "stdout.jsonl", [init(), *steps, assistant("z", long), result(long)])
    (folder / "stderr.log").write_text("\x1b[33mnoise\x1b[0m\n" * 2000 + "\x1b[31mthe cause")
    paths = [str(sample("subagents-parallel")), str(folder)]
    with workbench(
        lab, f"hl.load({paths}).explore(session='subagents')", size=(1024, 768)
    ) as bench:
        bench.page.keyboard.press("Control+b")  # the launcher starts without the sidebar too
        bench.root.focus()
        expect(bench.root).to_be_in_viewport(ratio=1)
        assert bench.root.bounding_box()["height"] > 600
        bench.press("1", "[")
        expect(bench[".hl-notes"]).to_contain_text("begins")
        expect(bench[".hl-steps .hl-two-lines"].first).to_be_visible()
        assert bench.cut_off(".hl-notes, .hl-steps .hl-two-lines, .hl-event, .hl-headline") == []
        bench.press("2")
        last_hop = bench[".hl-calls .hl-pickable"].first.locator(".hl-hop").last
        expect(last_hop).to_be_visible()
        calls, hop = bench.box(".hl-calls"), last_hop.bounding_box()
        assert hop["x"] + hop["width"] <= calls["x"] + calls["width"]
        assert bench.cut_off(".hl-hop") == []

        bench.choose("wordy")
        bench[".hl-chat"].get_by_role("button", name="more characters").click()
        expect(bench[".hl-chat"]).to_contain_text("The middle.")
        assert bench.has_focus()
        bench[".hl-chat"].get_by_role("button", name="earlier rows").click()
        expect(bench[".hl-chat"]).to_contain_text("Text 0.")
        assert bench.has_focus()
        bench.press("5")
        log = bench[".hl-log"]
        expect(log).to_contain_text("noise\nthe cause")
        assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2


def test_markup_in_a_trace_stays_text_and_an_image_shows(lab, tmp_path):
    call = tool_use(MARKUP, MARKUP, description=MARKUP, **{MARKUP: MARKUP})
    events = [init(), MARKUP, assistant("m1", MARKUP, call), tool_result(MARKUP, MARKUP), result()]
    trace = write_lines(tmp_path / "<img src=x onerror=window.ran=1>.jsonl", events)
    cell = f"t = hl.load({json.dumps([str(trace), str(sample('read-image'))])})\nt.explore(line=1)"
    with workbench(lab, cell, "t[0]") as bench:
        bench.is_at(1)
        bench.press("c", to=3)
        for part in (".hl-chat", ".hl-lines", ".hl-record", ".hl-outcome"):
            expect(bench[part]).to_contain_text(MARKUP)
        bench.press("2")
        expect(bench[".hl-calls"]).to_contain_text(MARKUP)
        bench.press("4")
        expect(bench[".hl-findings"]).to_contain_text("<img src=x")
        bench.press("w", "1")
        expect(bench[".hl-chat"]).to_contain_text(MARKUP)
        bench.type("/", "<script>")
        bench.press("Enter")
        expect(bench[".hl-matches"]).to_contain_text("<script>")
        expect(bench.output_of(1)).to_contain_text("<img src=x onerror=window.ran=1>:")
        assert bench.page.locator(".jp-OutputArea :is(img, script, #planted)").count() == 0
        assert bench.page.evaluate("window.ran") is None

        bench.root.focus()
        bench.choose("read-image")
        bench.press("Home", to=1)
        bench.press("c", "c", to=20)
        picture = bench[".hl-record img"].first
        expect(picture).to_have_js_property("complete", True)
        assert picture.evaluate("image => image.naturalWidth") > 0


def test_the_current_line_stays_in_view_when_the_window_shrinks(lab):
    cell = f"hl.load({str(sample('allowed-then-connection-reset'))!r}).explore(line=42)"
    with workbench(lab, cell, size=(1700, 1300)) as bench:
        current = bench[".hl-lines .hl-row[aria-current=true]"]
        expect(current).to_be_in_viewport()
        bench.page.set_viewport_size({"width": 1024, "height": 768})
        bench.page.wait_for_function("document.querySelector('.hl-root').clientHeight < 768")
        expect(current).to_be_in_viewport()
