"""This reads Amp's `stream-json`, which borrows the shapes of Claude Code's."""

from collections.abc import Iterator
from typing import ClassVar

from hetero_lab._util.values import Object, as_count, as_object, as_text, objects_in, parsed_or_text
from hetero_lab.wire.facts import MAIN, Ending, Terminal, Turn
from hetero_lab.wire.outcome import cause_of, status_in
from hetero_lab.wire.protocol import Lines
from hetero_lab.wire.protocols.bases import StepwiseReader, text_of, todos_of
from hetero_lab.wire.protocols.claude import ClaudeReader
from hetero_lab.wire.protocols.claude_lines import scope_of
from hetero_lab.wire.protocols.claude_turns import usage_of
from hetero_lab.wire.reader import text_and_attachments

SHARED_TYPES = ("system", "user", "assistant", "result")


class ClaudeLookalike(StepwiseReader):
    """A run begins and ends with the same lines as one of Claude Code."""

    terminal_start = r'"type": ?"result"'

    @classmethod
    def fits(cls, value: Object) -> bool:
        return value.get("type") in SHARED_TYPES and ClaudeReader.fits(value)

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        return ((None, line) for line, value in lines if value.get("subtype") == "init")

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind, subtype = value.get("type"), as_text(value.get("subtype")) or ""
        if kind == "system" and subtype == "init":
            return self._opens_another_run(line, value.get("session_id"), value.get("model"))
        if kind != "result":
            self._unknown(line, value)
        elif value.get("is_error") or "error" in subtype:
            text = as_text(value.get("error")) or as_text(value.get("result")) or ""
            ending: Ending = "max_turns" if subtype == "error_max_turns" else cause_of(text)
            self._end_turn(self._with_totals(Terminal(line, ending, text, status=status_in(text))))
        else:
            self._end_turn(self._with_totals(Terminal(line, "completed")))
        return None


class AmpReader(ClaudeLookalike):
    """Each `assistant` line is a whole step."""

    agent_types = ("amp",)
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
    def is_unmistakable(cls, value: Object) -> bool:
        return (as_text(value.get("session_id")) or "").startswith("T-") or "agent_mode" in value

    @classmethod
    def calls_named(cls, value: Object) -> list[str]:
        return ClaudeReader.calls_named(value)

    def prompt_of(self, turn: Turn) -> str | None:
        sent = self._sent[turn.number - 1 : turn.number] if self._is_first_run else []
        return turn.prompt or next((prompt_in(as_object(one.get("message"))) for one in sent), None)

    def _address(self, value: Object) -> tuple[str, str | None]:
        return scope_of(value), None

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind, message = value.get("type"), as_object(value.get("message"))
        if kind == "assistant":
            self._on_assistant(line, scope_of(value), message)
        elif kind == "user":
            if scope_of(value) == MAIN and (prompt := prompt_in(message)):
                self._open_turn(line).prompt = prompt
            for block in objects_in(message.get("content")):
                self._on_result(line, block)
        else:
            return super()._on_event(line, value)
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
        self._spend(step, usage_of(line, message.get("usage")))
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


def prompt_in(message: Object) -> str | None:
    content = message.get("content")
    said = [block for block in objects_in(content) if block.get("type") == "text"]
    return text_of(said or as_text(content)) or None
