"""This reads `opencode run --format json`, which prints each part of a message once it is whole."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import ClassVar

from hetero_lab._util.values import Object, as_count, as_list, as_object, as_text
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Call, Ending, Incident, Step, Terminal, Turn, Usage
from hetero_lab.wire.outcome import Exit, cause_of
from hetero_lab.wire.protocol import Lines, Words
from hetero_lab.wire.protocols.bases import StepwiseReader, label_of, todos_of
from hetero_lab.wire.reader import NEW_RUN, WireReader

_TYPES = ("step_start", "text", "reasoning", "tool_use", "step_finish", "error")
_LAST_REASONS: dict[str | None, Ending] = {
    "stop": "completed",
    "length": "completed",
    "content-filter": "refused",
}
ERROR_NAMES: dict[str | None, Ending] = {
    "ProviderAuthError": "auth",
    "MessageAbortedError": "interrupted",
    "ContextOverflowError": "too_long",
}
_REFUSAL = "The user rejected permission"
TOOLS = "bash edit glob grep invalid list patch read skill task todoread todowrite webfetch write"


class OpenCodeReader(StepwiseReader):
    agent_types = ("opencode",)
    terminal_start = r'"type": ?"(?:step_finish|error)"'
    hints: ClassVar = {
        "tool-outcome-wrong": "`state.status` is `completed` for a command that fails and for an "
        "unknown tool. Also read `state.metadata.exit`, and the tool name `invalid`.",
        "step-missing": "Open a new message at each `step_start`.",
        "message-abandoned": "After a cut stream, opencode prints `step_start` again with the same "
        "`messageID`. It never prints the cut text, or a call that was running.",
        "ending-wrong": "The cause is in `error.data.statusCode`, which a network failure lacks.",
    }
    words = Words(
        keys="""
            type timestamp sessionID part id messageID snapshot text time start end tool callID
            state status input output metadata exit truncated title error reason tokens total
            reasoning cache read write cost name data message statusCode isRetryable
        """,
        data_keys="input",
        tool_keys="command content description filePath prompt status todos",
        code_keys="exit statusCode",
        enums={
            "type": f"{' '.join(_TYPES)} step-start step-finish tool",
            "reason": "stop length tool-calls content-filter error other unknown",
            "status": "completed error pending in_progress cancelled",
            "name": "APIError UnknownError ProviderAuthError MessageAbortedError "
            "ContextOverflowError",
            "tool": TOOLS,
        },
        phrases=(_REFUSAL, "Cannot connect to API"),
    )

    @classmethod
    def fits(cls, value: Object) -> bool:
        return "sessionID" in value and value.get("type") in _TYPES

    @classmethod
    def label(cls, value: Object) -> str:
        return label_of(value.get("type"), as_object(value.get("part")).get("tool"))

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        start = None
        for line, value in lines:
            if value.get("type") == "step_start":
                start = line
            elif start and "part" in value:
                yield line, start

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._reason: str | None = None  # of the latest step, if it has finished
        self._was_refused = False  # a call of the latest step was, which ends the run

    def prompt_of(self, turn: Turn) -> str | None:
        is_first = self._is_first_run and turn.number == 1
        return (is_first and self.session.side_text("stdin.txt")) or None

    def _address(self, value: Object) -> tuple[str, str | None]:
        return MAIN, as_text(as_object(value.get("part")).get("messageID"))

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind, facts = value.get("type"), self._facts
        if kind not in _TYPES:
            self._unknown(line, value)
            return None
        session, part = as_text(value.get("sessionID")), as_object(value.get("part"))
        message_id = as_text(part.get("messageID"))
        if session and facts.cli_session not in (None, session):
            return NEW_RUN
        if kind in ("step_start", "error") and self._has_exited_before(line, message_id):
            return NEW_RUN
        facts.cli_session = session or facts.cli_session
        if not facts.turns:
            args = pairwise(as_list(self.session.meta.get("args")))
            facts.model = next((as_text(v) for flag, v in args if flag in ("--model", "-m")), None)
            facts.openings.append(line)
        if kind == "error":
            self._on_error(line, as_object(value.get("error")))
            return None
        step = self._step_of(line, message_id, starts=kind == "step_start")
        if kind == "tool_use":
            self._on_tool(line, step, part)
        elif kind == "step_finish":
            self._on_finish(line, step, part)
        elif text := as_text(part.get("text")):
            if part.get("synthetic"):
                facts.remarks.append(Incident(line, text))
            else:
                self._say(step, "text" if kind == "text" else "reasoning", line, text, whole=True)
        return None

    def _has_exited_before(self, line: int, message_id: str | None) -> bool:
        """No line opens a run, so a resumed one shows only by how the run before it stopped."""
        step = self._steps.get(MAIN)
        if step is None:  # an error has ended the turn, if there is one
            return bool(self._facts.turns)
        if self._reason is None:  # a retry keeps the id, and a torn line may hide the step_finish
            return message_id not in (None, step.message_id) and line == step.last_line + 1
        return self._was_refused or (self._reason in _LAST_REASONS and step not in self._open_calls)

    def _step_of(self, line: int, message_id: str | None, *, starts: bool) -> Step:
        step = self._steps.get(MAIN)
        if step is None or starts or message_id not in (None, step.message_id):
            why = "step_start" if starts else "part.messageID changed"
            step = self._begin_step(line, why, MAIN, message_id)
            step.state, self._reason = "abandoned", None  # until its step_finish
        step.last_line = line
        return step

    def _on_tool(self, line: int, step: Step, part: Object) -> None:
        call_id, state = as_text(part.get("callID")), as_object(part.get("state"))
        if not call_id:
            return
        call = self._start_call(call_id, as_text(part.get("tool")), step, line, state.get("input"))
        if (status := state.get("status")) in ("completed", "error"):
            failed = status == "error"
            content = as_text(state.get("error" if failed else "output")) or ""
            self._finish_call(call_id, line, failed=failed, content=content, raw=state)
            if truth := describe_call(call, as_object(state.get("metadata")), state.get("title")):
                self._fails_after_all(call, line, "the status `completed`", truth)
            if failed and content.startswith(_REFUSAL):
                self._was_refused = True
                self._note_denial(line, call_id, call.name)

    def _on_finish(self, line: int, step: Step, part: Object) -> None:
        step.state, self._reason = "complete", as_text(part.get("reason")) or "unknown"
        if self._reason == "length":
            self._cut_at_limit(line)
        tokens = as_object(part.get("tokens"))
        given, output, thought = (as_count(tokens.get(k)) for k in ("input", "output", "reasoning"))
        read, written = (as_count(as_object(tokens.get("cache")).get(k)) for k in ("read", "write"))
        if given is not None and output is not None:
            given += (read or 0) + (written or 0)
            if tokens.get("total") != given + output:  # older versions count reasoning as output
                output += thought or 0
            self._spend(step, Usage(line, given, output, read, written, thought), part.get("cost"))

    def _on_error(self, line: int, error: Object) -> None:
        data, name = as_object(error.get("data")), as_text(error.get("name"))
        text = as_text(data.get("message") or error.get("message")) or name or ""
        status, body = as_count(data.get("statusCode")), as_text(data.get("responseBody")) or ""
        ending = ERROR_NAMES.get(name) or cause_of(f"{text}\n{body}", status)
        self._end_turn(self._with_totals(Terminal(line, ending, text, status=status)))

    def _infer_end(self, process: Exit, stderr: Callable[[], str], line: int) -> Terminal:
        """No line ends a run that succeeds. A refused permission ends it without a reply."""
        ending = _LAST_REASONS.get(self._reason)
        has_stopped = self._was_refused or (process.code == 0 and self._reason != "tool-calls")
        if not ending and self._reason and has_stopped and not process.pending:
            ending = "completed"
        end = Terminal(line, ending) if ending else super()._infer_end(process, stderr, line)
        return self._with_totals(end)


def describe_call(call: Call, metadata: Object, title: object) -> str | None:
    """Fill in what an ended call means. Returns why it failed, if its status hides that."""
    arguments = as_object(call.input)
    if call.name == "task":
        call.subagent = as_text(arguments.get("description")) or ""
    if call.outcome != "ok":
        return None
    if call.name == "todowrite":
        call.todos = todos_of(metadata.get("todos") or arguments.get("todos"))
    if call.name == "invalid" or title == "Invalid Tool":
        return "the tool does not exist or its arguments are invalid"
    code = metadata.get("exit", 0)
    if code is None:
        return "its command was stopped (`metadata.exit` is null)"
    return f"its command exited with code {code} (`metadata.exit`)" if as_count(code) else None
