"""This reads Gemini CLI's `--output-format stream-json`, which has no message ids or marks."""

import re
from collections.abc import Callable, Iterator
from typing import ClassVar

from hetero_lab._util.values import Object, as_count, as_object, as_text
from hetero_lab.wire.facts import Ending, Incident, Terminal, Usage
from hetero_lab.wire.outcome import Exit, cause_of
from hetero_lab.wire.protocol import Lines, Words
from hetero_lab.wire.protocols.bases import StepwiseReader, label_of, todos_of

_ERROR_TYPES: dict[str | None, Ending] = {
    "FatalAuthenticationError": "auth",
    "FatalCancellationError": "interrupted",
    "FatalTurnLimitedError": "max_turns",
}
_SIGNS = {"init": "session_id", "tool_use": "tool_id", "tool_result": "tool_id", "result": "stats"}
SUBAGENT_TOOLS = ("invoke_agent", "delegate_to_agent")
_TOOLS = """
    delegate_to_agent glob google_web_search grep_search invoke_agent list_directory read_file
    read_many_files replace run_shell_command web_fetch write_file write_todos
"""


class GeminiReader(StepwiseReader):
    agent_types = ("gemini-cli", "gemini")
    opening_kinds = ("init",)
    terminal_start = r'"type": ?"result"'
    hints: ClassVar = {
        "step-missing": "No line marks a step. Open a new message at the first assistant `message` "
        "or `tool_use` after a `tool_result`.",
        "usage-wrong": "`input_tokens` includes the cache. Thoughts are only in `total_tokens`.",
        "ending-wrong": "The error's text lacks the HTTP status. The exit code is that status "
        "modulo 256.",
    }
    words = Words(
        keys="""
            type timestamp session_id model role content delta tool_name tool_id parameters status
            output error message severity stats total_tokens input_tokens output_tokens cached input
            duration_ms tool_calls models
        """,
        data_keys="parameters models",
        tool_keys="command description file_path status todos",
        enums={
            "type": "init message tool_use tool_result error result Error FatalAuthenticationError "
            "FatalCancellationError FatalTurnLimitedError",
            "role": "user assistant",
            "status": "success error pending in_progress completed cancelled",
            "severity": "warning error",
            "tool_name": _TOOLS,
        },
        phrases=(r"\A\[API Error:", "Resource has been exhausted", "The model is overloaded"),
    )

    @classmethod
    def fits(cls, value: Object) -> bool:
        kind = as_text(value.get("type"))
        if kind == "message":
            return (
                "role" in value and "timestamp" in value and isinstance(value.get("content"), str)
            )
        return kind in _SIGNS and _SIGNS[kind] in value

    @classmethod
    def label(cls, value: Object) -> str:
        return label_of(value.get("type"), value.get("role"), value.get("status"))

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        return "text" if value.get("delta") is True else None

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        return ((None, line) for line, value in lines if value.get("type") == "init")

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind, facts = value.get("type"), self._facts
        if kind == "message":
            text = as_text(value.get("content"))
            if value.get("role") == "user":
                self._open_turn(line).prompt = text
            elif text:
                self._say(self._step_after_results(line), "text", line, text)
        elif kind == "tool_use":
            self._on_call(line, value)
        elif kind == "tool_result":
            self._on_result(line, value)
        elif kind == "init":
            return self._opens_another_run(line, value.get("session_id"), value.get("model"))
        elif kind == "error":
            facts.errors.append(Incident(line, as_text(value.get("message")) or ""))
            facts.remarks.append(facts.errors[-1])
        elif kind == "result":
            self._on_end(line, value)
        else:
            self._unknown(line, value)
        return None

    def _on_call(self, line: int, value: Object) -> None:
        if call_id := as_text(value.get("tool_id")):
            name, arguments = as_text(value.get("tool_name")), value.get("parameters")
            call = self._start_call(call_id, name, self._step_after_results(line), line, arguments)
            if name in SUBAGENT_TOOLS:
                call.subagent = as_text(as_object(arguments).get("agent_name")) or ""

    def _on_result(self, line: int, value: Object) -> None:
        text = as_text(value.get("output") or as_object(value.get("error")).get("message")) or ""
        call_id, failed = as_text(value.get("tool_id")), value.get("status") != "success"
        call = self._finish_call(call_id, line, failed=failed, content=text, raw=value)
        if call and call.name == "write_todos" and not failed:
            call.todos = todos_of(as_object(call.input).get("todos"), "description")

    def _on_end(self, line: int, value: Object) -> None:
        error, stats = as_object(value.get("error")), as_object(value.get("stats"))
        text = as_text(error.get("message")) or ""
        ending: Ending = "completed"
        if error or value.get("status") == "error":
            ending = _ERROR_TYPES.get(as_text(error.get("type"))) or cause_of_failure(text, None)
        keys = ("input_tokens", "output_tokens", "cached", "total_tokens")
        given, output, cached, total = (as_count(stats.get(key)) for key in keys)
        usage = None
        if given is not None and output is not None:
            thought = max((total or 0) - given - output, 0)
            usage = Usage(line, given, output + thought, cached, None, thought if total else None)
        self._end_turn(Terminal(line, ending, text, usage))

    def settle(self, process: Exit, stderr: Callable[[], str], last_line: int) -> None:
        """The exit code is the HTTP status modulo 256. Codes up to 143 have other meanings."""
        super().settle(process, stderr, last_line)
        turns, status = self._facts.turns, (process.code or 0) + 256
        if turns and (end := turns[-1].terminal) and end.text and 400 <= status < 512:
            ending = cause_of_failure(end.text, status)
            self._facts.end = turns[-1].inferred = end._replace(ending=ending, status=status)


def cause_of_failure(text: str, status: int | None) -> Ending:
    """Google words throttling as a spent quota. Only the short wait tells them apart."""
    if re.search(r"daily quota|per ?day|quota will reset", text, re.IGNORECASE):
        return "usage_limit"
    if re.search(r"retry (?:after|in) [0-9.]+m?s|resource has been exhausted", text, re.IGNORECASE):
        return "throttled"
    return cause_of(text, status)
