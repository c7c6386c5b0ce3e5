"""This reads Amp's `--stream-json`. It has Claude Code's shapes, but each line is a whole step."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from hetero_lab._util.values import Object, as_count, as_object, as_text, objects_in, parsed_or_text
from hetero_lab.wire.facts import MAIN, Ending, Terminal, Turn, Usage
from hetero_lab.wire.outcome import cause_of, status_in
from hetero_lab.wire.protocol import Lines
from hetero_lab.wire.protocols.acp_updates import text_of, todos_of
from hetero_lab.wire.protocols.claude import ClaudeReader
from hetero_lab.wire.protocols.claude_lines import scope_of
from hetero_lab.wire.protocols.stepwise import StepwiseReader
from hetero_lab.wire.reader import text_and_attachments

_TYPES = ("system", "user", "assistant", "result")
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)


class AmpReader(StepwiseReader):
    agent_types = ("amp",)
    terminal_start = r'"type": ?"result"'
    hints: ClassVar = {
        "tool-outcome-wrong": "A failed command has `is_error: false`. Its `exitCode` is inside "
        "the JSON text of `content`.",
        "step-missing": "Amp's messages have no id. Each `assistant` line is a step.",
    }
    words = ClaudeReader.words._replace(
        keys=f"{ClaudeReader.words.keys} agent_mode",
        phrases=(*ClaudeReader.words.phrases, r"\AT-"),
    )

    @classmethod
    def fits(cls, value: Object) -> bool:
        return value.get("type") in _TYPES and ClaudeReader.fits(value)

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        return (as_text(value.get("session_id")) or "").startswith("T-") or "agent_mode" in value

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        return ((None, line) for line, value in lines if value.get("subtype") == "init")

    @classmethod
    def calls_named(cls, value: Object) -> list[str]:
        return ClaudeReader.calls_named(value)

    def prompt_of(self, turn: Turn) -> str | None:
        sent = self._sent[turn.number - 1 : turn.number] if self._is_first_run else []
        return turn.prompt or next((_prompt(as_object(one.get("message"))) for one in sent), None)

    def addresses(self, values: Sequence[Object | None]) -> list[tuple[str | None, str | None]]:
        return [(None if value is None else scope_of(value), None) for value in values]

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind, message = value.get("type"), as_object(value.get("message"))
        if kind == "assistant":
            self._on_assistant(line, scope_of(value), message)
        elif kind == "user":
            if scope_of(value) == MAIN and (prompt := _prompt(message)):
                self._open_turn(line).prompt = prompt
            for block in objects_in(message.get("content")):
                self._on_result(line, block)
        elif kind == "result":
            self._on_end(line, value)
        elif kind == "system" and value.get("subtype") == "init":
            return self._opens_another_run(line, value.get("session_id"))
        else:
            self._unknown(line, value)
        return None

    def _on_assistant(self, line: int, scope: str, message: Object) -> None:
        step = self._begin_step(line, "each assistant line is a whole message", scope)
        for block in objects_in(message.get("content")):
            kind = block.get("type")
            if kind in ("text", "thinking") and (text := as_text(block.get(kind))):
                self._say(step, "text" if kind == "text" else "reasoning", line, text, whole=True)
            elif kind == "tool_use" and (call_id := as_text(block.get("id"))):
                name, arguments = as_text(block.get("name")), block.get("input")
                call = self._start_call(call_id, name, step, line, arguments)
                if name == "Task":
                    call.subagent = as_text(as_object(arguments).get("description")) or ""
        counts = as_object(message.get("usage"))
        given, output, read, written = (as_count(counts.get(key)) for key in _COUNTS)
        if given is not None:
            self._spend(
                step, Usage(line, given + (read or 0) + (written or 0), output, read, written)
            )
        if message.get("stop_reason") == "max_tokens":
            self._cut_at_limit(line)

    def _on_result(self, line: int, block: Object) -> None:
        call_id, failed = as_text(block.get("tool_use_id")), bool(block.get("is_error"))
        text, attachments = text_and_attachments(block.get("content"))
        call = self._finish_call(call_id, line, failed=failed, content=text, raw=block)
        if call is None or failed:
            return
        call.attachments = attachments
        if call.name == "todo_write":
            call.todos = todos_of(as_object(call.input).get("todos"))
        command = as_object(parsed_or_text(text)) if '"exitCode"' in text else {}
        if (code := as_count(command.get("exitCode"))) is not None:
            call.details.append(command)
            call.result = as_text(command.get("output")) or ""
        if code:
            self._fails_after_all(call, line, "`is_error: false`", f"it exited with code {code}")

    def _on_end(self, line: int, value: Object) -> None:
        subtype = as_text(value.get("subtype")) or ""
        ending: Ending = "completed"
        text = ""
        if value.get("is_error") or "error" in subtype:
            text = as_text(value.get("error") or value.get("result")) or ""
            ending = "max_turns" if subtype == "error_max_turns" else cause_of(text)
        self._end_turn(Terminal(line, ending, text, self._total(line), status=status_in(text)))


def _prompt(message: Object) -> str | None:
    content = message.get("content")
    said = [block for block in objects_in(content) if block.get("type") == "text"]
    return text_of(said or as_text(content)) or None
