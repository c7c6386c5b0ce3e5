"""An app must not notice `tap`. The CLI here is a small script that obeys its input."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
from support import run_cli, sample

import hetero_lab as hl

# It runs each line of its input as Python, and prints the name of each signal that it survives.
CLI = f"""#!{sys.executable} -IS
import json, os, signal, subprocess, sys
def say(*words): os.write(1, " ".join(map(str, words)).encode() + b"\\n")
for name in ("SIGINT", "SIGUSR1", "SIGUSR2"):
    signal.signal(signal.Signals[name], lambda number, _: say(signal.Signals(number).name))
for line in sys.stdin.buffer:
    exec(line)
say("end of input")
"""


class Tapped:
    def __init__(self, home, name="claude", script=CLI):
        self.project, self.real = home / "it's {my} project", home / name
        self.root = self.project / ".heerogeneous-tracing"
        self.project.mkdir()
        self.real.write_text(script)
        self.real.chmod(0o700)
        self.env = {"HOME": str(home), "PATH": os.defpath}
        self.path = Path(self.tap(self.real).stdout.strip())

    def tap(self, cli):
        return run_cli("tap", cli, cwd=self.project, env=self.env)

    def run(self, code="", *args, program=None, **options):
        command = [program or self.path, *args]
        data = code if isinstance(code, bytes) else code.encode()
        done = subprocess.run(
            command, input=data, capture_output=True, env=self.env, timeout=60, **options
        )
        return done.returncode, done.stdout, done.stderr

    @contextmanager
    def talking(self):
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "bufsize": 0}
        with subprocess.Popen([self.path], env=self.env, start_new_session=True, **pipes) as app:
            self.cli_pid = int(ask(app, "say(os.getpid())"))
            yield app

    def file(self, name):
        return Path((self.root / ".last-live-trace").read_text().strip(), name)

    @property
    def exit(self):
        while not self.file("exit.json").exists():
            time.sleep(0.01)
        ended = json.loads(self.file("exit.json").read_text())
        return ended["code"], ended["signal"]


def ask(app, code):
    app.stdin.write(f"{code}\n".encode())
    return app.stdout.readline().decode().strip()


@pytest.fixture
def tapped(tmp_path):
    return Tapped(tmp_path.resolve())


def test_both_directions_pass_at_once_and_are_on_disk_while_the_cli_runs(tapped):
    with tapped.talking() as app:
        app.stdin.write(b"os.write(1, b'no newline'); os.write(2, b'\\xff')\n")
        assert (app.stdout.read(10), app.stderr.read(1)) == (b"no newline", b"\xff")
        assert tapped.file("stdout.jsonl").read_bytes().endswith(b"\nno newline")
        assert tapped.file("stdin.txt").read_bytes().startswith(b"say(os.getpid())\nos.write")
        assert tapped.file("stderr.log").read_bytes() == b"\xff"
        assert not tapped.file("exit.json").exists()
        app.stdin.close()
        assert (app.stdout.read(), app.wait()) == (b"end of input\n", 0)
    assert tapped.exit == (0, None)
    assert tapped.root.stat().st_mode & 0o077 == 0
    assert (tapped.root / ".gitignore").read_text() == "*\n"


def test_a_flood_in_every_direction_arrives_unchanged(tmp_path):
    tapped = Tapped(tmp_path, "tee.js", "#!/bin/sh\ntee /dev/fd/2; exit 7\n")
    flood = random.Random(0).randbytes(20_000_000)
    assert tapped.path.name == "tee"
    assert tapped.run(flood) == (7, flood, flood)
    for name in ("stdin.txt", "stdout.jsonl", "stderr.log"):
        assert tapped.file(name).read_bytes() == flood
    assert tapped.exit == (7, None)


def test_the_cli_starts_as_it_would_without_the_stand_in(tmp_path):
    script = '#!/bin/sh\nprintf "<%s>" "$@"; env | grep -v "^_=\\|^SHLVL=" | sort; yes | head -1\n'
    tapped = Tapped(tmp_path, script=script)
    for name in ("json", "signal", "hetero_lab", "sitecustomize"):
        (tapped.project / f"{name}.py").write_text("raise SystemExit(99)")
    tapped.env |= {"PYTHONPATH": str(tapped.project), "PYTHONHOME": "/nowhere", "KEY": "s3cret"}
    args = ["", "a b", "$HOME", "*", "'\n", os.fsdecode(b"\xff"), "--resume=s-1", "--", "--help"]
    direct = tapped.run("", *args, program=tapped.real, cwd=tapped.project)
    assert tapped.run("", *args, cwd=tapped.project) == direct
    meta = tapped.file("meta.json").read_text()
    assert json.loads(meta)["args"][:5] == args[:5]
    assert json.loads(meta)["resumeSessionId"] == "s-1"
    assert "s3cret" not in meta


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["process", "group"])
def test_each_signal_arrives_once(tapped, send):
    with tapped.talking() as app:
        for _ in range(20):
            send(app.pid, signal.SIGINT)
            assert app.stdout.readline() == b"SIGINT\n"
            os.kill(app.pid, signal.SIGUSR1)  # a second SIGINT would come before it
            assert app.stdout.readline() == b"SIGUSR1\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["process", "group"])
@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_kill_ends_the_real_cli_and_is_recorded(tapped, send, sent):
    with tapped.talking() as app:
        send(app.pid, sent)
        assert (app.wait(), app.stdout.read()) == (-sent, b"")
        assert tapped.exit == (None, sent.name)
        with pytest.raises(ProcessLookupError):
            os.kill(tapped.cli_pid, 0)


def test_the_exit_does_not_wait_for_a_child_that_holds_the_output(tapped):
    with tapped.talking() as app:
        assert ask(app, "subprocess.Popen('cat'); say('bye'); os._exit(5)") == "bye"
        assert app.wait(timeout=30) == 5
        assert ask(app, "from the child") == "from the child"


def test_a_closed_stream_is_seen_on_the_other_side(tapped):
    with tapped.talking() as app:
        app.stdin.write(b"os.close(2)\n")
        assert app.stderr.read() == b""
        app.stdout.close()
        app.stdin.write(b"signal.signal(signal.SIGPIPE, signal.SIG_DFL)\nwhile True: say(1)\n")
        assert app.wait(timeout=30) == -signal.SIGPIPE


@pytest.mark.parametrize("args", ["--version", "-v", "exec --help", "auth status --json"])
def test_a_probe_leaves_no_trace(tapped, args):
    assert tapped.run("say(*sys.argv[1:]); sys.exit(3)", *args.split()) == (
        3,
        f"{args}\n".encode(),
        b"",
    )
    assert [path.name for path in tapped.root.iterdir()] == [".gitignore"]


def test_a_trace_that_cannot_be_written_does_not_break_the_run(tapped):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    code, expected = "say('x' * 100_000); sys.exit(4)", (4, b"x" * 100_000 + b"\n", b"")
    assert tapped.run(code, preexec_fn=small_files) == expected
    assert "stdout.jsonl is incomplete" in tapped.file("stderr.log").read_text()
    assert tapped.run(f"import shutil; shutil.rmtree({str(tapped.root)!r}); {code}") == expected
    shutil.rmtree(tapped.project)
    tapped.project.touch()
    assert tapped.run(code) == expected


def test_a_cli_that_is_missing_or_is_a_stand_in_is_named(tapped):
    assert "no such executable on PATH" in tapped.tap("no-such-cli").stderr
    assert "stand-in already" in tapped.tap(tapped.path).stderr
    tapped.real.unlink()
    code, _, said = tapped.run()
    assert (code, str(tapped.real) in said.decode()) == (127, True)
    assert tapped.file("process-error.json").exists()


def test_load_finds_the_latest_run(tapped, monkeypatch):
    played = sample("parallel-tools")
    tapped.run(
        f"os.write(1, open({str(played / 'stdout.jsonl')!r}, 'rb').read()); sys.exit()", cwd="/"
    )
    monkeypatch.chdir(tapped.project)
    columns = ["agent", "lines", "steps", "tool_calls", "ending", "exit_code", "verdict"]
    assert hl.load().sessions[columns].equals(hl.load(played).sessions[columns])


def test_the_workbench_follows_a_run(tapped):
    def print_lines(part):
        file = sample("parallel-tools") / "stdout.jsonl"
        app.stdin.write(
            f"os.write(1, b''.join(list(open({str(file)!r}, 'rb'))[{part}]))\n".encode()
        )

    with subprocess.Popen([tapped.path], stdin=PIPE, stdout=PIPE, bufsize=0) as app:
        print_lines(":1")
        app.stdout.readline()
        workbench = hl.load(tapped.root).explore(follow=True)
        print_lines("1:")
        app.communicate(b"sys.exit()\n")
    workbench.catch_up()
    workbench.line = 270
    assert workbench.record["type"] == "result"


def test_ctrl_c_in_a_terminal_reaches_the_cli_once(tapped):
    terminal, device = os.openpty()
    options = {"env": tapped.env, "preexec_fn": lambda: os.login_tty(device)}
    with (
        subprocess.Popen([tapped.path, "--json"], **options) as app,
        open(terminal, "rb", 0) as screen,
    ):
        os.write(terminal, b"say(6 * 7)\n")
        while b"42" not in screen.readline():
            pass
        os.write(terminal, b"\x03")
        while b"SIGINT" not in screen.readline():
            pass
        os.write(terminal, b"sys.exit(9)\n")
        assert app.wait(timeout=30) == 9
    os.close(device)
    assert tapped.file("stdout.jsonl").read_bytes() == b"42\nSIGINT\n"
