"""These tests run the command line as a process."""

import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import typer
from support import assistant, init, result, run_cli, sample, write_lines

import hetero_lab as hl
from hetero_lab._util import limits
from hetero_lab.cli import application

PAGE = Path(__file__).parents[1] / "docs/command-line.md"
COMMAND = [sys.executable, "-m", "hetero_lab"]
HEALTHY, BROKEN = sample("cjk-emoji"), sample("codex-disconnect-recovered")
CODEX, QUOTA = BROKEN.parent, "@ending = 'usage_limit'"
HOSTILE = "\x1b]0;title\x07\x9b2J[bold red]x[/] [/unopened]"
SILENT_ADAPTER = """
class Silent:
    def adapt(self, raw):
        return []
    def flush(self):
        return []
"""

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and device files")


@posix
def test_a_narrow_terminal_wraps_a_path_and_cuts_other_text(tmp_path):
    key = "名" * 30 + "_end"
    trace = write_lines(tmp_path / "t.jsonl", [{key: "x" * 150}])
    ours, theirs = os.openpty()
    environment = os.environ | {"COLUMNS": "110"}
    subprocess.run([*COMMAND, "fields", trace], stdout=theirs, env=environment, check=True)
    os.close(theirs)
    with open(ours, "rb") as terminal:
        _, _, *lines = terminal.read1().decode().splitlines()
    assert len(lines) > 1
    assert key in "".join(line.split()[0] for line in lines)
    assert "x…" in lines[0]


def test_a_piped_table_lines_up_wide_characters(tmp_path):
    trace = write_lines(tmp_path / "t.jsonl", [{"名前": 1, "name": 1}])
    lines = run_cli("fields", trace).stdout.splitlines()[2:]
    assert sorted(line.index("number") for line in lines) == [12, 14]


def test_check_exits_1_only_for_an_error():
    healthy, broken = run_cli("check", HEALTHY), run_cli("check", BROKEN, cwd=BROKEN)
    assert (healthy.returncode, broken.returncode) == (0, 1)
    assert healthy.stdout == f"{hl.load(HEALTHY)!r}\n"
    assert "\nstdout.jsonl:7: error ending-wrong " in broken.stdout
    assert ": warning " in broken.stdout
    only = run_cli("check", BROKEN, "--errors-only", "--format", "json")
    assert (only.returncode, {row["severity"] for row in json.loads(only.stdout)}) == (1, {"error"})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["check", "nowhere"], "nowhere: no such file"),
        (["check", PAGE], "command-line.md: holds no JSON records"),
        (["check", HEALTHY, "--adapted", "nowhere"], "nowhere: cannot be read"),
        (["check", HEALTHY, "--now", "noon"], "not an ISO time"),
        (["check", HEALTHY, "--format", "xml"], "xml"),
        (["chekc"], "Did you mean `check`?"),
        (["select", "type", HEALTHY], "hl.load(PATH).select("),
        (["frobnicate", "--help"], "The commands are open, check, "),
        (["show", "steps", HEALTHY, "--columns", "nope"], "No column nope"),
        (["cooccur", "mesage", HEALTHY], "message"),
        (["audit", "type ((", HEALTHY, "--truth", "true"], "is not a rule"),
        (["diff", HEALTHY], "--adapter"),
    ],
)
def test_bad_input_exits_2_with_its_cause(arguments, said):
    run = run_cli(*arguments)
    assert (run.returncode, run.stdout) == (2, "")
    assert said in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        (["show", "tool_calls", CODEX], lambda t: t.tool_calls),
        (["cooccur", "item", CODEX, "--by", "status"], lambda t: t.cooccur("item", by="status")),
        (["fields", CODEX], lambda t: t.fields()),
        (
            ["audit", "type = 'error'", CODEX, "--truth", QUOTA],
            lambda t: t.audit("type = 'error'", QUOTA).misfires,
        ),
        (["gates", CODEX, "--truth", QUOTA, "--at", "ending"], lambda t: t.gates(QUOTA, "ending")),
        (["traps", CODEX, "--field", "item.status"], lambda t: t.traps("item.status")),
        (["drift", CODEX, BROKEN], lambda t: t.drift(hl.load(BROKEN))),
        (["reads", CODEX, "--all"], lambda t: t.reads(everything=True)),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_command_gives_what_its_call_gives(arguments, call):
    rows = json.loads(run_cli(*arguments, "--format", "json").stdout)
    assert rows
    assert rows == call(hl.load(CODEX)).to_dicts()


def test_every_format_holds_the_same_rows():
    raw = hl.load(HEALTHY).raw

    def shown(format):
        return subprocess.check_output([*COMMAND, "show", "raw", HEALTHY, "-f", format])

    assert pl.read_parquet(io.BytesIO(shown("parquet"))).equals(raw)
    assert pl.read_csv(shown("csv"), schema=raw.schema).equals(raw)
    assert json.loads(shown("json")) == raw.to_dicts()
    assert shown("table").count(b"\n") == 2 + len(raw)


@posix
@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_a_trace_or_a_dump_from_a_pipe(path):
    trace = run_cli("check", path, input=(BROKEN / "stdout.jsonl").read_text("utf-8"))
    assert "stdin:7: error ending-wrong" in trace.stdout
    events = (hl.samples() / ".dumps/past-stop-as-error.json").read_text("utf-8")
    dump = run_cli("check", sample("sigint-mid-tool"), "--adapted", path, input=events)
    assert "Adapter (app) ✗" in dump.stdout


@posix
def test_an_endless_pipe_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.MIB)
    with pytest.raises(hl.TraceError, match=r"/dev/zero: .* 1 MiB"):
        hl.load("/dev/zero")


def test_diff_reads_its_traces_once(tmp_path):
    (tmp_path / "silent.py").write_text(SILENT_ADAPTER)
    trace = (HEALTHY / "stdout.jsonl").read_text("utf-8")
    run = run_cli("diff", "-", "--adapter", f"{tmp_path}/silent.py:Silent", input=trace)
    assert (run.returncode, run.stderr) == (0, "")
    assert "Events differ in 1 of 1 sessions" in run.stdout
    assert "introduced: stdin:" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["check", HEALTHY], 0),
        (["check", BROKEN], 1),
        *((["show", "raw", HEALTHY, "-f", format], 0) for format in ("table", "csv", "parquet")),
    ],
)
def test_a_reader_that_leaves_changes_nothing(arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        run = subprocess.run([*COMMAND, *arguments], stdout=closed, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr) == (status, b"")


def test_output_that_cannot_be_written_exits_2():
    with PAGE.open() as read_only:
        run = subprocess.run([*COMMAND, "check", HEALTHY], stdout=read_only, stderr=subprocess.PIPE)
    assert run.returncode == 2
    assert run.stderr.startswith(b"hetero-lab: The output cannot be written")


@posix
def test_ctrl_c_is_quiet(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    process = subprocess.Popen(
        [*COMMAND, "check", tmp_path / "pipe"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it
    )
    with (tmp_path / "pipe").open("w"):  # returns once the command is reading
        process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"", 130)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    events = [
        init() | {"claude_code_version": HOSTILE, HOSTILE: 1},
        HOSTILE,
        {"type": HOSTILE},
        assistant(HOSTILE, HOSTILE),
        result(HOSTILE, is_error=True),
    ]
    return write_lines(tmp_path_factory.mktemp("hostile") / "[bold]t.jsonl", events)


@pytest.mark.parametrize(
    "arguments",
    [
        ["check"],
        ["fields"],
        ["cooccur", "type"],
        ["show", "messages"],
        *(["show", "raw", "--format", format] for format in ("table", "json", "csv")),
    ],
    ids=" ".join,
)
def test_escapes_and_markup_stay_text(hostile, arguments):
    run = run_cli(*arguments, hostile, env=os.environ | {"FORCE_COLOR": "1"})
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", run.stdout + run.stderr)
    assert "[bold red]x[/]" in run.stdout


def test_a_formula_is_inert_in_csv(tmp_path):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1+1", "\t=1+1"]
    file = write_lines(tmp_path / "=t.jsonl", [init(), *formulas, "-5"])
    _, *rows = csv.DictReader(io.StringIO(run_cli("show", "raw", file, "-f", "csv").stdout))
    assert [row["text"] for row in rows] == [*(f"'{text}" for text in formulas), "-5"]
    assert rows[0]["session"] == "'=t"


def test_output_is_utf_8_in_any_locale():
    run = run_cli("check", HEALTHY, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Raw ✓" in run.stdout


def test_the_page_lists_every_command_with_its_options():
    page = PAGE.read_text("utf-8")
    shared = " ".join(re.findall(r"(?m)^\| (`--.*?) \|", page))
    rows = re.findall(r"(?m)^\| `hetero-lab (\w+)(.*)", page.replace("[Load options]", shared))
    documented = {name: set(re.findall(r"`(--[\w-]+)", rest)) for name, rest in rows}
    assert documented == {
        name: {
            spelling
            for parameter in command.params
            for spelling in parameter.secondary_opts or parameter.opts
            if spelling.startswith("--")
        }
        for name, command in typer.main.get_command(application()).commands.items()
    }


def test_check_does_not_pass_an_adapter_that_it_never_ran():
    adapter = f"{Path(__file__).parent}/fixture_adapters/faulty.py:LosesResults"
    done = run_cli("check", sample("codex-shell-steps"), "--adapter", adapter)
    assert (done.returncode, "serves none" in done.stderr) == (2, True)
