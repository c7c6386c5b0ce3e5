"""How to start each CLI so that it streams JSON lines, with its safeguards left on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hetero_lab._util.values import dumps

_CODEX_SANDBOX_CHOICES = (
    "-s",
    "--sandbox",
    "--full-auto",
    "--yolo",
    "--dangerously-bypass-approvals-and-sandbox",
)


class Launcher(NamedTuple):
    program: str
    args: Callable[[Sequence[str], str | None], list[str]]  # of extra arguments, session to resume
    stdin: Callable[[str], str]  # of the prompt


def _claude_code_args(extra: Sequence[str], resume: str | None) -> list[str]:
    return [
        "-p",
        *("--input-format", "stream-json"),
        *("--output-format", "stream-json"),
        "--verbose",
        *("--disallowedTools", "AskUserQuestion,Monitor,ScheduleWakeup"),
        "--include-partial-messages",
        *(("--resume", resume) if resume else ()),
        *extra,
    ]


def _claude_code_stdin(prompt: str) -> str:
    message = {"role": "user", "content": [{"type": "text", "text": prompt}]}
    return dumps({"type": "user", "message": message}) + "\n"


def _codex_args(extra: Sequence[str], resume: str | None) -> list[str]:
    chooses_sandbox = any(arg.startswith(_CODEX_SANDBOX_CHOICES) for arg in extra)
    return [
        "exec",
        *extra,  # before our options, so that one with many values cannot swallow `resume` or `-`
        "--json",
        "--skip-git-repo-check",
        *(() if chooses_sandbox else ("--sandbox", "read-only")),
        *(("resume", resume) if resume else ()),
        "-",
    ]


LAUNCHERS = {
    "claude-code": Launcher("claude", _claude_code_args, _claude_code_stdin),
    "codex": Launcher("codex", _codex_args, str),
}
