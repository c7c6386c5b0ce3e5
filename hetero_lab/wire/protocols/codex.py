"""Codex: `exec --json`, and the item lifecycle that its app-server shares."""

from collections.abc import Callable

from hetero_lab._util.values import Object, as_count, as_object, as_text, dumps, objects_in
from hetero_lab.sources.session import Session
from hetero_lab.wire.causes import cause_of
from hetero_lab.wire.facts import (
    MAIN,
    Call,
    Facts,
    Incident,
    Step,
    Terminal,
    Todo,
    Usage,
)
from hetero_lab.wire.outcome import Exit
from hetero_lab.wire.reader import NEW_RUN, WireReader

_FAILED = ("failed", "error", "cancelled", "declined")
_QUIET_TYPES = ("item.command_execution.output_delta", "session_configured", "session.configured")


class ItemReader(WireReader):
    """Codex prints no message boundaries: a step starts at a turn, and at text after tools."""

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._facts.usage_is_cumulative = True
        self._step: Step | None = None
        self._tool_activity = False
        self._late_result = False  # of a call from an earlier step, since the last text

    def _begin_step(self, line: int, why: str) -> Step:
        self._step = self._new_step(MAIN, None, line, why)
        self._tool_activity = False
        return self._step

    def _current(self, line: int) -> Step:
        step = self._step or self._begin_step(line, "first item of the capture")
        step.last_line = line
        return step

    def _say(self, item_id: str | None, line: int, text: str, *, whole: bool) -> None:
        is_new = (item_id, "text") not in self._open_passages
        if is_new and self._tool_activity:
            self._begin_step(line, "an agent message follows tool activity")
        add = self._block if whole else self._delta
        passage = add(item_id, "text", self._current(line), line, text)
        passage.may_open_step |= self._late_result
        self._late_result = False

    def _think(self, item_id: str | None, line: int, text: str, *, whole: bool) -> None:
        add = self._block if whole else self._delta
        passage = add(item_id, "reasoning", self._current(line), line, text)
        passage.may_open_step = True
        passage.item_id = item_id

    def _start_call(self, call_id: str, name: str | None, line: int, item: Object) -> Call:
        earlier = self._facts.calls.get(call_id)
        if earlier and earlier.result_line is None:
            return earlier
        if earlier:
            self._reused(earlier, line)
        self._tool_activity = True
        call = self._new_call(call_id, name, self._current(line), line, item)
        call.is_optional = name == "todo_list"
        return call

    def _finish_call(self, call: Call, line: int, item: Object, output: str) -> None:
        exit_code = item.get("exit_code", item.get("exitCode"))
        result = as_object(item.get("result"))
        failed = (
            item.get("status") in _FAILED
            or exit_code not in (0, None)
            or item.get("success") is False
            or bool(item.get("error"))
            or "Err" in result
            or as_object(result.get("Ok") or result.get("ok") or result).get("isError") is True
        )
        parts = (as_text(part.get("text")) or "" for part in objects_in(result.get("content")))
        call.firm_outcome = "status" in item or call.name != "command_execution"
        content = output or "\n".join(parts) or _reports(item)
        self._answer(call, line, failed=failed, content=content)
        if call.step is self._current(line) and call.name != "todo_list":
            self._tool_activity = True
        else:
            self._late_result = True

    def _end_turn(self, terminal: Terminal) -> None:
        super()._end_turn(terminal)
        if self._step:
            self._step.last_line = terminal.line


class CodexReader(ItemReader):
    agent_types = ("codex",)

    @classmethod
    def fits(cls, value: Object) -> bool:
        return (as_text(value.get("type")) or "").startswith(("thread.", "turn.", "item."))

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._begun = False
        self._last_error: Terminal | None = None  # until another event follows it
        self._todo_lists: list[Call] = []
        self._error_lines: dict[str, int] = {}

    def facts(self) -> Facts:
        facts = super().facts()
        if facts.terminals and facts.terminals[-1].line in facts.garbled_lines:
            for call in facts.calls.values():  # an adapter settles the plan by that line
                call.firm_outcome &= call.name != "todo_list"
        return facts

    def _infer_end(self, process: Exit, stderr: Callable[[], str], line: int) -> Terminal:
        """Older versions end a failed turn with a bare `error` line."""
        return self._last_error or super()._infer_end(process, stderr, line)

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind = value.get("type")
        if kind == "thread.started" and self._begun:
            return NEW_RUN
        self._last_error = None
        if kind in ("item.completed", "item.started"):
            self._on_item(line, as_object(value.get("item")), done=kind == "item.completed")
        elif kind == "item.updated":
            self._current(line)
        elif kind == "item.agent_message.delta":
            if text := as_text(value.get("delta")):
                item_id = as_text(value.get("item_id") or value.get("itemId"))
                self._say(item_id, line, text, whole=False)
        elif kind == "thread.started":
            self._facts.cli_session = as_text(value.get("thread_id"))
        elif kind == "turn.started":
            self._facts.openings = self._facts.openings or [line]
            self._begin_step(line, "turn.started")
        elif kind == "turn.completed":
            self._on_turn_completed(line, value)
        elif kind == "turn.failed":
            failure = _failure(line, value)
            self._end_turn(failure._replace(first_said=self._error_lines.get(failure.text)))
        elif kind == "error":
            failure = _failure(line, value)
            self._error_lines.setdefault(failure.text, line)
            self._facts.retries.append(Incident(line, failure.text))
            self._last_error = None if failure.text.startswith("Reconnecting") else failure
        else:
            if kind not in _QUIET_TYPES:
                self._unknown(line, value)
            return None
        self._begun = True
        return None

    def _on_item(self, line: int, item: Object, *, done: bool) -> None:
        kind, item_id = as_text(item.get("type")), as_text(item.get("id"))
        text = as_text(item.get("text"))
        if kind == "agent_message":
            if done and text:
                self._say(item_id, line, text, whole=True)
        elif not kind or not item_id:
            return
        elif kind in ("reasoning", "error"):
            self._facts.other_items.setdefault(item_id, Incident(line, kind, item_id))
            self._current(line)
            if done and text and kind == "reasoning":
                self._think(item_id, line, text, whole=True)
        else:
            call = self._start_call(item_id, kind, line, item)
            if done:
                self._finish_call(call, line, item, as_text(item.get("aggregated_output")) or "")
            if done and kind == "todo_list":
                # Codex completes its plan whatever becomes of the turn.
                call.firm_outcome = False
                self._todo_lists.append(call)
                call.todos = [
                    Todo((label.strip(),), "completed" if entry.get("completed") else "open")
                    for entry in objects_in(item.get("items"))
                    if (label := as_text(entry.get("text")) or "").strip()
                ]

    def _on_turn_completed(self, line: int, value: Object) -> None:
        stopped = value.get("reason") == "interrupted"
        counts = as_object(value.get("usage"))
        inputs, outputs = (as_count(counts.get(key)) for key in ("input_tokens", "output_tokens"))
        usage = Usage(line, inputs, outputs) if counts else None
        self._end_turn(Terminal(line, "interrupted" if stopped else "completed", usage=usage))
        while self._todo_lists:
            self._todo_lists.pop().firm_outcome = not stopped


def _reports(item: Object) -> str:
    """What subagents said. Adapters word it for themselves, hence the brackets."""
    states = as_object(item.get("agents_states")).values() if item.get("tool") == "wait" else ()
    said = (as_text(as_object(state).get("message")) for state in states)
    return "\n".join(f"[subagent] {text}" for text in said if text)


def _failure(line: int, value: Object) -> Terminal:
    error = value.get("error")
    said = value.get("message") or as_object(error).get("message") or error or ""
    text = said if isinstance(said, str) else dumps(said)
    return Terminal(line, cause_of(text), text)
