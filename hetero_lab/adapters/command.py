"""An adapter in any language: one process per run, raw lines in, events out."""

import os
import shlex
import shutil
from collections.abc import Sequence
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab._util.javascript import iso_time
from hetero_lab._util.values import as_count, dumps, excerpt, loads
from hetero_lab.adapters.child import Child
from hetero_lab.adapters.contract import AdapterSource, Crash, Instance, Order, add_event


class CommandSource(AdapterSource):
    def __init__(self, command: str | Sequence[str]) -> None:
        words = _split(command) if isinstance(command, str) else [os.fspath(w) for w in command]
        if not words:
            raise TraceError("The adapter command is empty.")
        self.label = command if isinstance(command, str) else shlex.join(words)
        program = shutil.which(os.path.expanduser(words[0]))
        if program is None:
            raise TraceError(f"{words[0]}: no such program, so the adapter command cannot run")
        self._command = [os.path.abspath(program), *words[1:]]

    def instance(self, order: Order) -> Instance:
        if order.read_log:
            raise TraceError(
                "What a command reads cannot be watched. Give the adapter as a Python class, or as"
                " a JavaScript or TypeScript module."
            )
        return _Process(self.label, self._command, order)


def _split(command: str) -> list[str]:
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if os.name == "nt":
        words.escape = ""  # backslashes separate folders
    try:
        return list(words)
    except ValueError as error:
        raise TraceError(f"{command}: {str(error).lower()}") from None


class _Process:
    """It runs at `finish`: a program may hold its output back until its input ends."""

    def __init__(self, label: str, command: list[str], order: Order) -> None:
        self._label, self._command, self._order = label, command, order
        self._input: list[bytes] = []
        self._lines: list[int | None] = []
        self._progress = "before any event named its line"

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None:
        self._input.append("".join(dumps(value) + "\n" for value in values).encode())
        self._lines += lines

    def finish(self, *, flush: bool = True, validate: bool = False) -> None:
        spawn = self._order.spawn
        environment = {
            "HETERO_LAB_AGENT_TYPE": spawn.adapter_type,
            "HETERO_LAB_NOW": iso_time(spawn.now),
            "HETERO_LAB_MODEL": self._order.initial_model or "",
        }
        child = Child(self._label, self._command, b"{", environment)
        try:
            child.send([*self._input, None])
            self._input = []
            while reply := child.receive(self._progress):
                self._take(reply)
            if child.exit_code() != 0:
                raise child.death(self._progress)
        finally:
            child.stop()

    def _take(self, reply: bytes) -> None:
        output = self._order.output
        try:
            event = loads(reply)
        except (ValueError, RecursionError):
            text = excerpt(reply.decode(errors="replace").strip())
            output.crashes.append(
                Crash(None, f"The adapter printed a line that is not JSON: {text}")
            )
            return
        number = as_count(event.get("line")) or 0
        line = self._lines[number - 1] if 0 < number <= len(self._lines) else None
        if line is not None:
            self._progress = f"after line {line}"
        if isinstance(event.get("crash"), str):
            output.crashes.append(Crash(line, event["crash"]))
        else:
            add_event(output, event, line)
