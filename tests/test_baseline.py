"""`check` can fail on new errors only."""

import gzip
import json
import shutil

import pytest
from support import run_cli, sample

MINE = """
from hetero_lab.adapters.builtin import ClaudeCodeAdapter

class Mine(ClaudeCodeAdapter):
    agent_types = {serves}

    def adapt(self, raw):
        assert {works}
        return [event for event in super().adapt(raw) if event["type"] not in {drops}]
"""


@pytest.fixture
def check(tmp_path):
    shutil.copytree(sample("read-image"), tmp_path / "traces" / "one")

    def run(*more, drops=("tool_result",), serves=("claude-code",), works=True, traces="traces"):
        (tmp_path / "mine.py").write_text(MINE.format(drops=drops, serves=serves, works=works))
        return run_cli("check", traces, "--adapter", "mine.py", *more, cwd=tmp_path)

    return run


KNOWN = ("--baseline", "known.json")


def test_a_baseline_from_writing_to_fixing(check, tmp_path):
    assert "--update-baseline" in check(*KNOWN).stderr
    assert check(*KNOWN, "--update-baseline").returncode == 0
    known = check(*KNOWN)
    assert known.returncode == 0 and "0 new, 1 known, 0 fixed" in known.stdout
    assert "Adapter (your code) ✗ 1 known" in known.stdout and " hold" not in known.stdout
    worse = check(*KNOWN, "-f", "json", drops=("tool_result", "agent_runtime_end"))
    assert worse.returncode == 1
    codes = {finding["code"] for finding in json.loads(worse.stdout)}
    assert codes and "tool-result-lost" not in codes
    fixed = check(*KNOWN, drops=())
    assert fixed.returncode == 0 and "Fixed: one:20: tool-result-lost" in fixed.stdout
    check(*KNOWN, "--update-baseline", drops=())
    assert json.loads((tmp_path / "known.json").read_text())["errors"] == []
    assert check(*KNOWN).returncode == 1


def test_a_baseline_follows_the_content_of_a_trace(check, tmp_path):
    check(*KNOWN, "--update-baseline")
    content = (tmp_path / "traces/one/stdout.jsonl").read_bytes()
    (tmp_path / "moved.jsonl.gz").write_bytes(gzip.compress(content.replace(b"\n", b"\r\n")))
    assert check(*KNOWN, traces="moved.jsonl.gz").returncode == 0
    (tmp_path / "traces/one/stdout.jsonl").write_bytes(content.replace(b"toolu_", b"toolu_x"))
    other = check(*KNOWN)
    assert other.returncode == 1 and "did not check 1 error" in other.stdout
    check(*KNOWN, "--update-baseline")
    assert check(*KNOWN, traces="moved.jsonl.gz").returncode == 0


@pytest.mark.parametrize("change", [{"serves": ("codex",)}, {"works": False}])
def test_an_error_that_was_not_looked_for_is_not_fixed(check, change):
    check(*KNOWN, "--update-baseline")
    run = check(*KNOWN, **change)
    assert run.returncode != 0 and "Fixed" not in run.stdout


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"name": "my-package"}', "is not a baseline"),
        ("<<<<<<< HEAD", "is not a baseline"),
        ('{"hetero_lab_baseline": 2}', "Upgrade"),
    ],
)
def test_another_file_is_never_overwritten(check, tmp_path, content, complaint):
    (tmp_path / "known.json").write_text(content)
    run = check(*KNOWN, "--update-baseline")
    assert run.returncode == 2 and complaint in run.stderr
    assert (tmp_path / "known.json").read_text() == content


def test_an_ignored_code_is_hidden_but_earns_no_tick(check):
    run = check("--ignore", "tool-result-lost")
    assert run.returncode == 0 and "tool-result-lost" not in run.stdout
    assert "(your code) ✓" not in run.stdout and "hidden by --ignore: 1" in run.stdout
    assert check("--ignore", "text-lost").returncode == 1
    assert "Did you mean tool-result-lost?" in check("--ignore", "tool-results-lost").stderr


def test_a_known_fault_that_spreads_is_new(tmp_path):
    def check(most, *more):
        source = MINE.format(drops=(), serves=("claude-code",), works=True).replace(
            "if event[", f"if event['type'] != 'tool_result' or next(seen) >= {most} if event["
        )
        (tmp_path / "mine.py").write_text(f"seen = iter(range(99))\n{source}")
        trace = sample("parallel-tools")
        return run_cli("check", trace, "--adapter", "mine.py", *KNOWN, *more, cwd=tmp_path)

    assert "Wrote 6 errors" in check(6, "--update-baseline").stdout  # folded into one finding
    worse = check(8)
    assert worse.returncode == 1 and "2 new, 6 known, 0 fixed" in worse.stdout
    better = check(2)
    assert better.returncode == 0 and "0 new, 2 known, 4 fixed" in better.stdout
