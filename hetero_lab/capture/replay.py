"""`replay` prints the shell command that repeats a recorded run. It never runs that command.

A trace may come from a stranger, so every recorded value is quoted, in comments too. Interactive
zsh does not know comments and parses them, so their own wording avoids shell punctuation.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import quote
from hetero_lab._util.values import as_list, as_text, well_formed
from hetero_lab.capture.folder import STDIN
from hetero_lab.capture.record import LAUNCHERS
from hetero_lab.pipeline.reading import Reading
from hetero_lab.sources.session import Session

REDACTED = "[REDACTED]"
PROMPT_WORD = '"${AGENT_PROMPT:?}"'  # the shell refuses to run the command until this is set

CAUTION = (
    "Caution: read this command before you run it. hetero-lab has not run it.",
    "A trace may come from a stranger, and recorded arguments can switch permission checks off.",
)
_UNGUARDED = ("bypassPermissions", "--dangerously-", "danger-full-access", "--yolo")


def replay_snippet(session: Session, cwd: Path | None = None) -> str:
    """Return the command, below comments that warn and say what has changed since the run."""
    program, args = _recorded_command(session)
    directory = str(cwd.absolute()) if cwd else _text(session.meta.get("cwd"))
    stdin = _recorded_stdin(session)
    if any("\0" in text for text in (program, directory, *args)):
        raise _refusal(session, "meta.json holds a NUL character, which no command can contain")

    launcher = LAUNCHERS.get(_text(session.meta.get("agentType")))
    is_usual = launcher is not None and program == launcher.program
    # Quotes keep a program's name from being read as a keyword or an assignment.
    words = [quote(program, always=not is_usual), *map(_argument, args)]
    if stdin is None and not any(word.endswith(PROMPT_WORD) for word in words):
        words.append(PROMPT_WORD)  # a prompt that was the last argument is left out of meta.json

    notes = list(CAUTION)
    if not is_usual:
        notes.append(f"The trace names the program {words[0]} - make sure that you trust it.")
    if any(word.endswith(PROMPT_WORD) for word in words):
        notes.append("The prompt was not recorded. Set AGENT_PROMPT to it first.")
    notes += _argument_notes(args, directory)
    notes += _context_notes(session, directory)

    command = _with_stdin(" ".join(words), session, stdin)
    if directory:
        anchored = directory if directory.startswith("/") else f"./{directory}"  # not `cd -`
        command = f"(cd {quote(anchored)} && {command})"
    return "".join(f"# {note}\n" for note in notes) + command + "\n"


def _recorded_command(session: Session) -> tuple[str, list[str]]:
    meta = session.meta
    if not meta:
        raise _refusal(session, "it has no readable meta.json, so its command is unknown")
    if "args" not in meta and "operationId" in meta:
        raise _refusal(session, "a raw dump records neither the arguments nor the prompt")
    program, args = _text(meta.get("command")), meta.get("args")
    if not program or not isinstance(args, list) or not all(isinstance(a, str) for a in args):
        raise _refusal(session, "meta.json needs `command` as text and `args` as a list of texts")
    if protocol := _two_way_protocol(session, program, args):
        raise _refusal(
            session,
            f"it ran over {protocol}, where the CLI needs an app that answers it. "
            "`hetero-lab record` captures a plain run of the same prompt",
        )
    return program, [well_formed(arg) for arg in args]


def _two_way_protocol(session: Session, program: str, args: list[str]) -> str | None:
    """Find the protocol from the lines, or from the command if the run printed nothing."""
    reading = Reading(session)
    with suppress(TraceError):
        next(reading.read_all(), None)
    if reading.agent.transport == "acp" or program.endswith("-acp"):
        return "ACP"
    if re.match(rb'.*"type": ?"control_request"', _recorded_stdin(session) or b""):
        return "the Claude Agent SDK"
    match args:
        case ["sdk-stream", *_]:
            return "the Claude Agent SDK"
        case ["app-server", *_]:
            return "the Codex app-server"
        case ["acp", *_] | [*_, "acp"]:
            return "ACP"
        case [*before, "stdio"] if "agent" in before:
            return "ACP"
    return "ACP" if {"--acp", "--experimental-acp"}.intersection(args) else None


def _recorded_stdin(session: Session) -> bytes | None:
    # Any other file, or a link to one, would hand a file of the trace's choosing to the agent.
    if session.meta.get("stdinFile") not in (None, STDIN):
        raise _refusal(session, f"meta.json names a stdinFile other than {STDIN}")
    if session.folder and any(file.is_symlink() for file in session.folder.glob(f"{STDIN}*")):
        raise _refusal(session, f"{STDIN} is a link to another file")
    stdin = session.side_bytes(STDIN)
    if stdin is None and (session.meta.get("stdinFile") or session.meta.get("stdinBytes")):
        raise _refusal(session, f"{STDIN}, which held the prompt, is gone")
    return stdin


def _with_stdin(command: str, session: Session, stdin: bytes | None) -> str:
    if stdin is None:
        return f"{command} < /dev/null"
    if session.folder and (file := session.folder.absolute() / STDIN).exists():
        return f"{command} < {quote(str(file))}"
    if b"\0" in stdin:
        raise _refusal(session, f"{STDIN} is not text. Unpack the trace first")
    return f"printf %s {quote(stdin.decode(errors='surrogateescape'))} | {command}"


def _argument(arg: str) -> str:
    if arg == REDACTED:
        return PROMPT_WORD
    if arg.endswith(f"={REDACTED}"):
        return quote(arg.removesuffix(REDACTED)) + PROMPT_WORD
    return quote(arg)


def _argument_notes(args: list[str], directory: str) -> Iterator[str]:
    for arg in args:
        if arg == "--auto" or any(sign in arg for sign in _UNGUARDED):
            yield f"With {quote(arg)} the agent can change files and run commands unasked."
    configs = [value for option, value in pairwise(args) if option == "--mcp-config"]
    configs += [arg.partition("=")[2] for arg in args if arg.startswith("--mcp-config=")]
    for config in configs:
        is_inline = config.lstrip().startswith("{")
        if not is_inline and not os.access(Path(directory, config), os.F_OK):
            yield f"The --mcp-config file {quote(config)} is gone. Replace it or drop the option."


def _context_notes(session: Session, directory: str) -> Iterator[str]:
    if not directory:
        yield "The working directory was not recorded. Choose one with --cwd."
    elif not os.access(f"{directory}/", os.F_OK):
        yield f"The working directory {quote(directory)} is gone. Choose another with --cwd."
    if resumed := _text(session.meta.get("resumeSessionId")):
        yield f"This resumes session {quote(resumed)} as it is now, if this machine has it."
    if names := [quote(_text(name)) for name in as_list(session.meta.get("envKeys"))]:
        yield f"Set for the run, with values that were not recorded: {' '.join(names)}"


def _text(value: object) -> str:
    return well_formed(as_text(value) or "")


def _refusal(session: Session, reason: str) -> TraceError:
    return TraceError(f"Cannot replay {session.path}: {reason}.")
