"""This reads Kimi Code's `--output-format stream-json`: chat messages, and a few `meta` lines."""

from collections.abc import Callable
from typing import ClassVar

from hetero_lab._util.values import (
    Object,
    as_count,
    as_object,
    as_text,
    dumps,
    objects_in,
    parsed_or_text,
)
from hetero_lab.wire.facts import Incident, Terminal
from hetero_lab.wire.outcome import Exit
from hetero_lab.wire.protocol import Words
from hetero_lab.wire.protocols.bases import StepwiseReader, label_of, text_of
from hetero_lab.wire.reader import NEW_RUN


class KimiReader(StepwiseReader):
    agent_types = ("kimi-code",)
    terminal_start = r'"role": ?"meta"'
    hints: ClassVar = {
        "step-missing": "No line marks a step. Open a new message at the first `assistant` line "
        "after a `tool` line.",
        "no-ending": "Kimi prints no failure. Read the exit code and stderr.",
    }
    words = Words(
        keys="""
            role type content tool_calls id function name arguments tool_call_id version session_id
            failed_attempt next_attempt max_attempts delay_ms status_code error_name error_message
        """,
        data_keys="arguments",
        code_keys="failed_attempt next_attempt max_attempts status_code",
        enums={
            "role": "assistant tool meta",
            "type": "function system.version turn.step.retrying session.resume_hint goal.summary",
        },
    )

    @classmethod
    def fits(cls, value: Object) -> bool:
        role = value.get("role")
        if role == "meta":
            return "type" in value
        is_message = "type" not in value and not value.keys().isdisjoint(("content", "tool_calls"))
        return is_message and role in ("assistant", "tool")

    @classmethod
    def label(cls, value: Object) -> str:
        return label_of(value.get("role"), value.get("type"))

    def _on_event(self, line: int, value: Object) -> bool | None:
        role, kind, facts = value.get("role"), value.get("type"), self._facts
        if facts.cli_session and self.fits(value):  # the session's id is its last line
            return NEW_RUN
        if role == "assistant":
            self._on_assistant(line, value)
        elif role == "tool":
            content = value.get("content")
            text = text_of(content) or (dumps(content) if content else "")
            call_id = as_text(value.get("tool_call_id"))
            if call := self._finish_call(call_id, line, failed=False, content=text, raw=value):
                call.firm_outcome = False  # results have no error flag
        elif kind == "turn.step.retrying":
            said, status = as_text(value.get("error_message")), as_count(value.get("status_code"))
            facts.retries.append(Incident(line, said or f"status {status}", status=status))
        elif kind == "system.version":
            facts.cli_version = as_text(value.get("version"))
        elif kind == "session.resume_hint":
            facts.cli_session = as_text(value.get("session_id"))
            self._open_turn(line)
        elif kind != "goal.summary":
            self._unknown(line, value)
        return None

    def _on_assistant(self, line: int, value: Object) -> None:
        if text := text_of(value.get("content")):
            self._say(self._step_after_results(line), "text", line, text, whole=True)
        for call in objects_in(value.get("tool_calls")):
            if call_id := as_text(call.get("id")):
                function = as_object(call.get("function"))
                name, given = as_text(function.get("name")), function.get("arguments")
                arguments = parsed_or_text(given) if isinstance(given, str) else given
                self._start_call(call_id, name, self._step_after_results(line), line, arguments)

    def _infer_end(self, process: Exit, stderr: Callable[[], str], line: int) -> Terminal:
        """The hint for resuming is the only sign on stdout that the run came to its end."""
        if process.code == 0 or (self._facts.cli_session and not process.code):
            return Terminal(line, "completed")
        return super()._infer_end(process, stderr, line)
