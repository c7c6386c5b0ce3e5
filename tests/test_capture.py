"""These tests use a stand-in CLI. PATH holds nothing else, so no real CLI can run."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetero_lab._util.errors import TraceError
from hetero_lab.capture.record import prepare
from hetero_lab.capture.replay import replay_snippet
from hetero_lab.capture.tap import install
from hetero_lab.sources.discovery import find_sessions

TRACES = Path(__file__).parents[1] / "traces"
BASH = shutil.which("bash")
GIT = shutil.which("git")


def sample(name):
    (folder,) = TRACES.glob(f"*/*[0-9]-{name}")
    return folder


def read_json(path):
    return json.loads(path.read_text())


class Bench:
    """A project folder, and an environment whose only programs are the stand-ins."""

    def __init__(self, home):
        self.home, self.bin, self.project = home, home / "bin", home / "my project"
        self.root = self.project / ".heerogeneous-tracing"
        self.bin.mkdir()
        self.project.mkdir()
        self.env = {
            "PATH": str(self.bin),
            "HOME": str(home),
            "PYTHONUTF8": "1",
            "SEEN": str(home / "seen.json"),
            "PLAY": str(sample("parallel-tools")),
        }
        self.install("claude")
        self.install("codex")

    def install(self, name):
        script = Path(__file__).with_name("stand_in_cli.py").read_text()
        (self.bin / name).write_text(f"#!{sys.executable} -IS\n{script}")
        (self.bin / name).chmod(0o755)

    def start(self, *args):
        return subprocess.Popen(
            [sys.executable, "-c", "from hetero_lab.cli import main; main()", *map(str, args)],
            cwd=self.project,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A test run in the background inherits an ignored SIGINT and SIGQUIT.
            preexec_fn=lambda: [
                signal.signal(number, signal.SIG_DFL)
                for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
            ],
        )

    def run(self, *args, stdin="", code=0):
        process = self.start(*args)
        stdout, stderr = process.communicate(stdin, timeout=120)
        assert process.returncode == code, stderr
        assert "Traceback" not in stderr
        return stderr if code else stdout

    def record(self, *args, stdin=""):
        return Path(self.run("record", *args, stdin=stdin).strip())

    def paste(self, snippet, *shell):
        (self.home / "seen.json").unlink(missing_ok=True)
        return subprocess.run(
            shell or [BASH, "--norc"],
            input=snippet.encode(),
            cwd=self.home,
            env=self.env,
            capture_output=True,
            start_new_session=True,
        )

    def trace(self, stdin=b"hello", **changes):
        """A copy of a sample that ran in the project folder, with changes to its meta.json."""
        folder = self.home / "it's a trace"
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(sample("resume-unknown-id"), folder)
        meta = {"agentType": "claude-code", "command": "claude", "args": ["-p"]}
        if stdin is None:
            (folder / "stdin.txt").unlink()
        else:
            (folder / "stdin.txt").write_bytes(stdin)
        (folder / "meta.json").write_text(json.dumps(meta | {"cwd": str(self.project)} | changes))
        return folder

    @property
    def seen(self):
        return read_json(self.home / "seen.json")

    @property
    def has_run(self):
        return (self.home / "seen.json").exists()


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path.resolve())


def snippet_for(path):
    (session,) = find_sessions(path)
    return replay_snippet(session)


def test_claude_code_is_recorded_in_the_live_trace_layout(bench):
    played = sample("cjk-emoji")
    bench.env["PLAY"] = str(played)
    folder = bench.record("claude-code", 'Say "你好"\n')

    assert folder.parent == bench.root / "claude-code"
    assert (bench.root / ".last-live-trace").read_text() == f"{folder}\n"
    assert {file.name for file in folder.iterdir()} == {file.name for file in played.iterdir()}
    assert (folder / "stdout.jsonl").read_bytes() == (played / "stdout.jsonl").read_bytes()
    assert read_json(folder / "exit.json")["code"] == 0

    meta, seen = read_json(folder / "meta.json"), bench.seen
    assert meta.keys() == read_json(played / "meta.json").keys()
    assert re.fullmatch(rf"\d{{8}}-\d{{6}}-{meta['sessionId']}", folder.name)
    assert (meta["args"], meta["cwd"]) == (seen["args"], seen["cwd"])
    assert "--include-partial-messages" in seen["args"]
    assert not re.search("permission", " ".join(seen["args"]), re.IGNORECASE)
    assert (folder / "stdin.txt").read_text() == seen["stdin"]
    assert meta["stdinBytes"] == len(seen["stdin"].encode())
    assert json.loads(seen["stdin"])["message"]["content"][0]["text"] == 'Say "你好"\n'


def test_codex_is_read_only_unless_told_otherwise(bench):
    bench.env["PLAY"] = str(sample("codex-resume-second-turn"))
    folder = bench.record("codex", "-", "--resume", "t1", "--", "-m", "m1", stdin="From stdin")
    assert " ".join(bench.seen["args"]) == (
        "exec -m m1 --json --skip-git-repo-check --sandbox read-only resume t1 -"
    )
    assert bench.seen["stdin"] == "From stdin"
    assert read_json(folder / "meta.json")["resumeSessionId"] == "t1"

    bench.record("codex", "Go", "--", "--sandbox", "workspace-write")
    assert "workspace-write" in bench.seen["args"]
    assert "read-only" not in bench.seen["args"]


@pytest.mark.parametrize(
    ("agent", "program", "guarded", "opened_by"),
    [
        ("opencode", "opencode", "run --format json --thinking --session s1", ["--auto"]),
        ("pi", "pi", "--mode json --tools read,grep,find,ls --session-id s1", ["--tools", "bash"]),
        ("gemini-cli", "gemini", "--output-format stream-json --resume s1", ["--yolo"]),
    ],
)
def test_other_agents_start_with_their_safeguards(bench, agent, program, guarded, opened_by):
    bench.install(program)
    folder = bench.record(agent, "Go", "--resume", "s1")
    assert (" ".join(bench.seen["args"]), bench.seen["stdin"]) == (guarded, "Go")
    assert read_json(folder / "meta.json")["agentType"] == agent
    assert ("ask" in bench.seen["env"].get("OPENCODE_PERMISSION", "")) == (agent == "opencode")

    assert bench.record(program, "Go", "--", *opened_by).parent.name == agent
    assert bench.seen["args"][-len(opened_by) :] == opened_by
    assert "read,grep,find,ls" not in bench.seen["args"]
    assert "OPENCODE_PERMISSION" not in bench.seen["env"]


def test_a_refused_signal_does_not_end_the_recording(tmp_path, monkeypatch):
    """macOS refuses a signal for a process group that has just finished."""
    cli = tmp_path / "cli"
    cli.write_text("#!/bin/sh\nkill -TERM $PPID; until [ -e refused ]; do sleep 0.01; done; exit 3")
    cli.chmod(0o700)

    def refuse(*_):
        (tmp_path / "refused").touch()
        raise PermissionError

    monkeypatch.setattr(os, "killpg", refuse)
    recording = prepare("codex", "Go", command=str(cli), cwd=tmp_path)
    assert recording.run() == read_json(recording.folder / "exit.json")["code"] == 3


def test_windows_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "win32")
    for attempt in (lambda: prepare("codex", "Go"), lambda: install(BASH)):
        with pytest.raises(TraceError, match="WSL"):
            attempt()
    assert not list(tmp_path.iterdir())


def test_noise_a_stderr_flood_and_a_failure_are_kept_as_they_are(bench):
    played = bench.trace()
    (played / "stdout.jsonl").write_bytes(b'\xef\xbb\xbfnoise\r\n\xff\x00{"torn')
    bench.env |= {"PLAY": str(played), "FLOOD": "1000000"}
    folder = bench.record("claude-code", "Go")

    assert (folder / "stdout.jsonl").read_bytes() == (played / "stdout.jsonl").read_bytes()
    flood = b"\xff flood\n" * 1_000_000 + (played / "stderr.log").read_bytes()
    assert (folder / "stderr.log").read_bytes() == flood
    assert read_json(folder / "exit.json")["code"] == 1


@pytest.mark.parametrize(
    ("target", "sent", "code", "ended_by"),
    [
        ("recorder", signal.SIGINT, 0, None),
        ("recorder", signal.SIGTERM, None, "SIGTERM"),
        ("recorder", signal.SIGHUP, None, "SIGHUP"),
        ("recorder", signal.SIGQUIT, None, "SIGKILL"),
        ("cli", signal.SIGKILL, None, "SIGKILL"),
    ],
)
def test_output_is_on_disk_at_once_and_survives_a_stop(bench, target, sent, code, ended_by):
    played = (sample("sigint-mid-tool") / "stdout.jsonl").read_bytes()
    bench.env |= {"PLAY": str(sample("sigint-mid-tool")), "PAUSE_AFTER": "5000"}
    with bench.start("record", "claude-code", "Go") as recorder:
        folder = Path(recorder.stdout.readline().strip())
        while (folder / "stdout.jsonl").read_bytes() != played[:5000]:
            assert recorder.poll() is None
            time.sleep(0.01)
        assert (bench.root / ".last-live-trace").read_text() == f"{folder}\n"
        assert not (folder / "exit.json").exists()

        os.killpg(recorder.pid if target == "recorder" else bench.seen["pid"], sent)
        assert recorder.wait(timeout=60) == 0

    ended = read_json(folder / "exit.json")
    assert (ended["code"], ended["signal"]) == (code, ended_by)
    assert (folder / "stdout.jsonl").read_bytes() == (played[:5000] if ended_by else played)


def test_a_missing_cli_leaves_a_process_error(bench):
    (bench.bin / "codex").unlink()
    assert "--command" in bench.run("record", "codex", "Go", code=2)
    (folder,) = (bench.root / "codex").iterdir()
    assert "codex" in read_json(folder / "process-error.json")["message"]
    assert (folder / "stdout.jsonl").read_bytes() == b""
    assert not (folder / "exit.json").exists()


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["amp", "Go"], "claude-code, codex, opencode, pi, gemini-cli"),
        (["codex", " "], "empty"),
        (["codex", "fix", "the", "bug"], "quotes"),
        (["codex", "Go", "--cwd", "nowhere"], "working directory"),
        (["codex", "Go", "--env", "NAME"], "NAME=VALUE"),
        (["codex", "Go", "--root", "../bin/codex"], "Cannot write"),
    ],
)
def test_bad_usage_runs_and_writes_nothing(bench, args, complaint):
    assert complaint in bench.run("record", *args, code=2)
    assert not bench.has_run
    assert not bench.root.exists()


def test_the_environment_is_recorded_by_name_only(bench):
    bench.env["INHERITED"] = "s3cret"
    folder = bench.record("claude-code", "Go", "--env", "B_KEY=s3cret=1", "--env", "A=")
    assert bench.seen["env"].items() >= {"INHERITED": "s3cret", "B_KEY": "s3cret=1"}.items()
    assert read_json(folder / "meta.json")["envKeys"] == ["A", "B_KEY"]
    assert not any(b"s3cret" in file.read_bytes() for file in folder.iterdir())


@pytest.mark.parametrize("root", [".heerogeneous-tracing", "new/root", "."])
def test_traces_are_private_and_ignored_without_hiding_the_users_files(bench, root):
    def git(*args):
        return subprocess.check_output([GIT, *args], cwd=bench.project, env=bench.env, text=True)

    git("init", "-q")
    (bench.project / "mine.txt").touch()
    mode = bench.project.stat().st_mode
    for _ in range(2):
        assert bench.record("codex", "Go", "--root", root).stat().st_mode & 0o077 == 0

    untracked = set(git("ls-files", "--others", "--exclude-standard").split())
    assert untracked == ({"mine.txt", ".last-live-trace"} if root == "." else {"mine.txt"})
    assert bench.project.stat().st_mode == mode
    assert root == "." or (bench.project / root).stat().st_mode & 0o077 == 0


def test_replay_prints_the_command_that_repeats_a_recording(bench):
    bench.install("my claude")
    options = ["--command", "../bin/my claude", "--resume", "s1"]
    folder = bench.record("claude-code", "Go", *options, "--", "--system-prompt", "it's\n$HOME")
    first = bench.seen
    (bench.home / "seen.json").unlink()

    snippet = bench.run("replay")
    assert not bench.has_run
    assert "stranger" in snippet
    assert "make sure that you trust it" in snippet
    assert "resumes session s1" in snippet
    assert bench.paste(snippet).stdout == (folder / "stdout.jsonl").read_bytes()
    assert all(bench.seen[key] == first[key] for key in ("args", "cwd", "stdin"))


def test_a_vanished_directory_is_pointed_out_and_can_be_replaced(bench):
    folder = bench.trace(cwd=str(bench.home / "gone"))
    snippet = bench.run("replay", folder)
    assert re.search("working directory .*gone is gone", snippet)
    bench.paste(snippet)
    assert not bench.has_run

    snippet = bench.run("replay", folder, "--cwd", ".")
    assert "is gone" not in snippet
    bench.paste(snippet)
    assert bench.seen["cwd"] == str(bench.project)


def test_only_a_vanished_mcp_config_is_pointed_out(bench):
    (bench.project / "here.json").touch()
    args = ["--mcp-config", "here.json", "--mcp-config", "a.json", "--mcp-config=b.json"]
    snippet = snippet_for(bench.trace(args=[*args, "--mcp-config", '{"mcpServers":{}}']))
    assert re.findall(r"file (\S+) is gone", snippet) == ["a.json", "b.json"]


def test_arguments_that_switch_checks_off_are_named():
    assert "# With bypassPermissions " in snippet_for(sample("parallel-tools"))
    assert "# With --dangerously-bypass" in snippet_for(sample("codex-shell-steps"))


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--prompt", "[REDACTED]", "-v"], ["--prompt", "a b", "-v"]),
        (["--prompt=[REDACTED]"], ["--prompt=a b"]),
        (["run"], ["run", "a b"]),
    ],
)
def test_an_unrecorded_prompt_must_be_supplied(bench, args, expected):
    snippet = snippet_for(bench.trace(stdin=None, args=args))
    assert b"AGENT_PROMPT" in bench.paste(snippet).stderr
    assert not bench.has_run
    bench.paste(f"AGENT_PROMPT='a b'\n{snippet}")
    assert bench.seen["args"] == expected


def test_a_zipped_trace_carries_its_prompt_in_the_command(bench):
    with zipfile.ZipFile(bench.home / "trace.zip", "w") as archive:
        for file in bench.trace(stdin="100%s\\n 'é'\n".encode()).iterdir():
            archive.write(file, f"run/{file.name}")
    bench.paste(snippet_for(bench.home / "trace.zip"))
    assert bench.seen["stdin"] == "100%s\\n 'é'\n"


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"args": ["sdk-stream", "-p"]}, "Agent SDK"),
        ({"args": ["app-server"]}, "app-server"),
        ({"args": ["agent", "-v", "stdio"]}, "ACP"),
        ({"args": ["acp"]}, "ACP"),
        ({"args": ["acp", "serve", "-v"]}, "ACP"),
        ({"args": ["--acp", "--yolo"]}, "ACP"),
        ({"command": "codex-acp", "args": []}, "ACP"),
        ({"stdin": b'{"request_id":"1","type":"control_request"}\n'}, "Agent SDK"),
        ({"args": "-p"}, "list of texts"),
        ({"args": [1]}, "list of texts"),
        ({"command": None}, "`command`"),
        ({"args": ["a\0b"]}, "NUL"),
        ({"stdinFile": "../seen.json"}, "other than stdin.txt"),
        ({"stdin": None, "stdinBytes": 5}, "is gone"),
    ],
)
def test_what_cannot_be_repeated_is_refused(bench, changes, complaint):
    with pytest.raises(TraceError, match=complaint):
        snippet_for(bench.trace(**changes))


def test_acp_is_refused_when_only_the_lines_tell(bench):
    folder = bench.trace(command="my-agent", args=[])
    (folder / "stdout.jsonl").write_text(
        '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":1}}\n'
    )
    with pytest.raises(TraceError, match="ACP"):
        snippet_for(folder)


def test_a_linked_prompt_is_refused(bench):
    folder = bench.trace(stdin=None)
    (folder / "stdin.txt").symlink_to(bench.bin / "codex")
    with pytest.raises(TraceError, match="link"):
        snippet_for(folder)


def test_replay_needs_one_session_with_its_arguments(bench):
    assert "Name one" in bench.run("replay", TRACES, code=2)

    loose = shutil.copy(sample("parallel-tools") / "stdout.jsonl", bench.project / "a.jsonl")
    assert "meta.json" in bench.run("replay", loose, code=2)

    dump = bench.home / "dump"
    dump.mkdir()
    shutil.copy(loose, dump / "attempt-1.stdout.jsonl")
    (dump / "meta.json").write_text('{"agentType": "codex", "operationId": "op", "resume": null}')
    assert "raw dump" in bench.run("replay", dump, code=2)


PIECES = [*"'\"\\\n\r\t!#;&|*~ é7\x1b\x03\x85\u2028\u202e", "$(>pwned)", "`>pwned`", ";>pwned;"]
hostile = st.lists(
    st.sampled_from(PIECES) | st.characters(codec="utf-8", exclude_characters="\0/"), max_size=8
).map("".join)


@given(args=st.lists(hostile, max_size=4), name=hostile, other=hostile)
def test_recorded_text_stays_text_when_printed_and_pasted(tmp_path_factory, args, name, other):
    bench = Bench(tmp_path_factory.mktemp("paste").resolve())
    bench.install(f"x={name}")
    (cwd := bench.home / f"-{name}").mkdir()
    args = [*args, "--mcp-config", other, f"--yolo{other}"]
    snippet = snippet_for(
        bench.trace(
            command=f"x={name}", args=args, cwd=cwd.name, envKeys=[other], resumeSessionId=other
        )
    )

    *comments, command, _ = snippet.split("\n")
    assert all(line.startswith("# ") for line in comments)
    assert all(line.isprintable() for line in (*comments, command))
    bench.paste(snippet, "/bin/sh")  # may not know $'…', and must be safe all the same
    # As in an interactive zsh: history expansion is on, and comments are parsed as commands.
    bench.paste(f"shopt -u interactive_comments\n{snippet}", BASH, "--norc", "-i")
    assert (bench.seen["args"], bench.seen["cwd"]) == (args, str(cwd))
    assert not list(bench.home.rglob("pwned"))
