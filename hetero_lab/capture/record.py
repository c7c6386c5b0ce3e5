"""`record` runs an agent's CLI on one prompt, with its safeguards on, and keeps its output."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

from hetero_lab._util.errors import TraceError, looked_in
from hetero_lab._util.values import Object, dumps, well_formed
from hetero_lab.capture import folder as traces

_CODEX_SANDBOX_CHOICES = (
    "-s",
    "--sandbox",
    "--full-auto",
    "--yolo",
    "--dangerously-bypass-approvals-and-sandbox",
)
_PI_TOOL_CHOICES = ("-t", "--tools", "-nt", "--no-tools", "-nbt", "--no-builtin-tools")


class Launcher(NamedTuple):
    program: str
    resume_word: str  # it comes before the id of the session to resume
    args: Callable[[Sequence[str], Sequence[str]], list[str]]  # takes extra and resume arguments
    stdin: Callable[[str], str] = str  # takes the prompt
    env: Callable[[Sequence[str]], dict[str, str]] = lambda _: {}  # takes the extra arguments


def _claude_code_args(extra: Sequence[str], resume: Sequence[str]) -> list[str]:
    return [
        "-p",
        *("--input-format", "stream-json"),
        *("--output-format", "stream-json"),
        "--verbose",
        *("--disallowedTools", "AskUserQuestion,Monitor,ScheduleWakeup"),
        "--include-partial-messages",
        *resume,
        *extra,
    ]


def _claude_code_stdin(prompt: str) -> str:
    message = {"role": "user", "content": [{"type": "text", "text": prompt}]}
    return dumps({"type": "user", "message": message}) + "\n"


def _codex_args(extra: Sequence[str], resume: Sequence[str]) -> list[str]:
    chooses_sandbox = any(arg.startswith(_CODEX_SANDBOX_CHOICES) for arg in extra)
    return [
        "exec",
        *extra,  # before our options, so that one with many values cannot swallow `resume` or `-`
        "--json",
        "--skip-git-repo-check",
        *(() if chooses_sandbox else ("--sandbox", "read-only")),
        *resume,
        "-",
    ]


def _opencode_args(extra: Sequence[str], resume: Sequence[str]) -> list[str]:
    return ["run", "--format", "json", "--thinking", *resume, *extra]


def _opencode_env(extra: Sequence[str]) -> dict[str, str]:
    """By default opencode edits and runs commands unasked. `run` refuses what it has to ask for."""
    if "--auto" in extra or "OPENCODE_PERMISSION" in os.environ:
        return {}
    return {"OPENCODE_PERMISSION": dumps({"edit": "ask", "bash": "ask"})}


def _pi_args(extra: Sequence[str], resume: Sequence[str]) -> list[str]:
    """Pi never asks for permission, so it gets only the tools that read."""
    chooses_tools = any(arg.partition("=")[0] in _PI_TOOL_CHOICES for arg in extra)
    tools = () if chooses_tools else ("--tools", "read,grep,find,ls")
    return ["--mode", "json", *tools, *resume, *extra]


def _gemini_args(extra: Sequence[str], resume: Sequence[str]) -> list[str]:
    return ["--output-format", "stream-json", *resume, *extra]


LAUNCHERS = {
    "claude-code": Launcher("claude", "--resume", _claude_code_args, _claude_code_stdin),
    "codex": Launcher("codex", "resume", _codex_args),
    "opencode": Launcher("opencode", "--session", _opencode_args, env=_opencode_env),
    "pi": Launcher("pi", "--session-id", _pi_args),
    "gemini-cli": Launcher("gemini", "--resume", _gemini_args),
}


def agent_of(program: str) -> str | None:
    return next((name for name, known in LAUNCHERS.items() if known.program == program), None)


@dataclass(frozen=True, repr=False)  # `env` holds secrets
class Recording:
    """A trace folder is ready, and this process will fill it."""

    folder: Path
    argv: list[str]
    cwd: Path
    env: Mapping[str, str]

    def run(self) -> int:
        """Run the CLI to its end and pass stop signals on to it. Return its `returncode`."""
        with _caught_stop_signals() as stops:
            process = self._spawn()
            while process.poll() is None:
                # For a group that has just finished, macOS raises PermissionError.
                with suppress(Empty, ProcessLookupError, PermissionError):
                    os.killpg(process.pid, stops.get(timeout=0.05))
            traces.write_exit(self.folder, process.returncode)
        return process.returncode

    def _spawn(self) -> subprocess.Popen[bytes]:
        # The CLI writes to the files itself: nothing is buffered, and no pipe can fill up.
        # In a session of its own it gets Ctrl-C once, from us, and not from the terminal too.
        try:
            with (
                (self.folder / traces.STDIN).open("rb") as stdin,
                (self.folder / traces.STDOUT).open("ab") as stdout,
                (self.folder / traces.STDERR).open("ab") as stderr,
            ):
                return subprocess.Popen(
                    self.argv,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=self.cwd,
                    env={**os.environ, "PWD": str(self.cwd), **self.env},
                    start_new_session=True,
                )
        except OSError as error:
            message = f"Cannot start {self.argv[0]}: {error.strerror}."
            traces.write_start_failure(self.folder, message, error)
            raise TraceError(f"{message} Install it, or give its path with --command.") from error


def prepare(
    agent: str,
    prompt: str,
    *,
    extra_args: Sequence[str] = (),
    command: str | None = None,
    resume: str | None = None,
    cwd: Path = Path(),
    root: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Recording:
    """Check the request and lay out its trace folder. Nothing runs yet."""
    traces.refuse_on_windows("record")
    agent = agent_of(agent) or agent
    if agent not in LAUNCHERS:
        raise TraceError(
            f"Cannot record {agent}. Choose one of {', '.join(LAUNCHERS)}, or use `hetero-lab tap`."
        )
    if not prompt.strip():
        raise TraceError("The prompt is empty.")
    if not cwd.is_dir():
        raise TraceError(f"{cwd}: no such working directory{looked_in(cwd)}.")
    cwd = cwd.resolve()

    launcher = LAUNCHERS[agent]
    command = command or launcher.program
    if os.sep in command:  # relative to where it was typed, not to `cwd`
        command = str(Path(command).absolute())
    args = launcher.args(extra_args, (launcher.resume_word, resume) if resume else ())
    stdin = launcher.stdin(well_formed(prompt)).encode()
    env = {**launcher.env(extra_args), **(env or {})}
    meta: Object = {"agentType": agent, "command": command, "args": args, "cwd": str(cwd)}
    meta |= {"envKeys": sorted(env), "stdinBytes": len(stdin)}
    if resume:
        meta["agentSessionId"] = meta["resumeSessionId"] = resume
    try:
        folder = traces.start_trace(traces.make_root(root, cwd), agent, meta, stdin)
    except OSError as error:
        raise TraceError(f"Cannot write a trace under {root or cwd}: {error.strerror}.") from error
    return Recording(folder, [command, *args], cwd, env)


@contextmanager
def _caught_stop_signals() -> Iterator[SimpleQueue[int]]:
    """Queue the signals to pass on. Ctrl-\\ becomes a kill, for a CLI that will not stop."""
    stops: SimpleQueue[int] = SimpleQueue()

    def catch(number: int, _frame: object) -> None:
        stops.put(signal.SIGKILL if number == signal.SIGQUIT else number)

    previous = {
        number: signal.signal(number, catch)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield stops
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
