"""This module turns the lines of `codex exec --json` into LobeHub's events."""

from typing import Any, NamedTuple

from hetero_lab._util.javascript import ABSENT, as_key, either, first_non_blank
from hetero_lab._util.values import Object, as_object, as_text
from hetero_lab.adapters.contract import Event
from hetero_lab.lobehub.adapters.codex_errors import exec_error
from hetero_lab.lobehub.adapters.codex_items import file_state, outcome_of, payload_of, todos_of
from hetero_lab.lobehub.adapters.codex_steps import CodexSteps, completion, exec_usage, turn_usage

_MODEL_HOLDERS = ("session", "sessionMeta", "session_meta", "turn", "turn_context")


class _OpenTool(NamedTuple):
    step: int
    is_todo: bool
    held: Object | None = None  # a todo list's completion, kept until the turn ends


class CodexAdapter(CodexSteps):
    """This replays LobeHub's adapter for `codex exec --json`, defects included."""

    agent_types = ("codex",)
    cuts_at_whole_characters = True
    open_tools: dict[Any, _OpenTool]
    owes_start = False  # a later turn has begun, and has shown nothing yet

    def adapt(self, raw: Any) -> list[Event]:
        if not isinstance(raw, dict):
            return []
        kind = raw.get("type")
        if kind == "item.completed":
            return self.on_item_completed(as_object(raw.get("item")))
        if kind == "item.started":
            return self.on_item_started(as_object(raw.get("item")))
        if kind == "item.updated":
            return self.on_item_updated(as_object(raw.get("item")))
        if kind == "item.agent_message.delta":
            return self.on_text_delta(*_delta_of(raw))
        if kind == "item.command_execution.output_delta":
            return self.on_output_delta(*_delta_of(raw))
        if kind == "turn.started":
            return self.on_turn_started()
        if kind == "turn.completed":
            return [] if self.done else self.on_turn_completed(raw)
        if kind in ("error", "turn.failed"):
            return [] if self.done else self.on_error(raw)
        if kind in ("session_configured", "session.configured"):
            self.baseline = either(raw.get("initialCumulativeUsage"), self.baseline)
            return self.configure_model(_model_of(raw))
        if kind == "thread.started":
            self.session_id = raw.get("thread_id", ABSENT)
        return []

    def flush(self) -> list[Event]:
        return self._drain(success=False)

    def on_turn_started(self) -> list[Event]:
        self.clear_step()
        self.streamed_text.clear()
        self.streamed_output.clear()
        if not self.started:
            self.started = True
            return [self.stream_start(new_step=False)]
        self.step += 1
        self.owes_start = True
        return [self.event("stream_end", {})]

    def _settle(self) -> list[Event]:
        if not self.owes_start:
            return []
        self.owes_start = False
        return [self.stream_start(new_step=True)]

    def boundary_before(self, message_id: Any) -> list[Event]:
        events = self._settle()
        if message_id and message_id != self.last_message_id:
            events += super().boundary_before(message_id)
        return events

    def on_text_delta(self, message_id: str | None, delta: str | None) -> list[Event]:
        if not message_id or not delta:
            return []
        self.streamed_text.setdefault(message_id, []).append(delta)
        return self.say(message_id, delta)

    def is_tool(self, item: Object) -> bool:
        """LobeHub also counts `reasoning` and `error` items, although they are not tool calls."""
        kind = as_text(item.get("type"))
        return bool(kind and kind != "agent_message" and as_key(item.get("id")))

    def on_item_started(self, item: Object) -> list[Event]:
        if not self.is_tool(item):
            return []
        call_id, is_todo = item["id"], item["type"] == "todo_list"
        self.tool_active = True
        self.open_tools[call_id] = _OpenTool(self.step, is_todo)
        events = self._settle() + self.announce(payload_of(item), again=False)
        return events + self.on_item_updated(item) if is_todo else events

    def on_item_updated(self, item: Object) -> list[Event]:
        call_id, kind = as_key(item.get("id")), item.get("type")
        if call_id not in self.open_tools:
            return []
        if kind == "todo_list":
            return self.state_chunk(call_id, self.todo_state(todos_of(item)))
        return self.state_chunk(call_id, file_state(item)) if kind == "file_change" else []

    def on_item_completed(self, item: Object) -> list[Event]:
        if item.get("type") == "agent_message":
            text = as_text(item.get("text"))
            return self.say_rest(as_key(item.get("id")), text) if text else []
        if not self.is_tool(item):
            return []
        call_id = item["id"]
        self.streamed_output.pop(call_id, None)
        events = self._settle()
        opened = self.open_tools.get(call_id)
        if opened and opened.is_todo and item["type"] == "todo_list" and "status" not in item:
            self.open_tools[call_id] = opened._replace(held=item)
            return events
        tool = payload_of(item)
        if opened:
            del self.open_tools[call_id]
        else:
            events += self.announce(tool, again=False)
        if not opened or opened.step == self.step:
            self.tool_active = True
        return events + self._finish_item(tool, item)

    def _finish_item(self, tool: Object, item: Object) -> list[Event]:
        outcome = outcome_of(item)
        if item["type"] == "todo_list":
            state = self.todo_state(todos_of(item) if outcome.success else [])
            outcome = outcome._replace(state=state)
        return self.finish_tool(tool, outcome)

    def _drain(self, *, success: bool) -> list[Event]:
        events: list[Event] = []
        for call_id, opened in self.open_tools.items():
            if success and opened.held:
                events += self._finish_item(payload_of(opened.held), opened.held)
                continue
            if opened.is_todo:
                notice = "Todo list update interrupted."
                events.append(self.tool_result(call_id, notice, False, self.todo_state([])))
            events.append(self.bare_end(call_id))
        self.open_tools.clear()
        self.streamed_output.clear()
        return events

    def on_turn_completed(self, line: Object) -> list[Event]:
        step_is_open, self.owes_start = not self.owes_start, False
        self.model = _model_of(line) or self.model
        interrupted = line.get("reason") == "interrupted"
        events = self._drain(success=not interrupted)
        if step_is_open:
            events += self.turn_metadata(turn_usage(exec_usage(line.get("usage")), self.baseline))
        data = completion(interrupted=interrupted)
        return events + self.end_run("agent_runtime_end", data, step_is_open=step_is_open)

    def on_error(self, line: Object) -> list[Event]:
        """End the run, even at an `error` line that Codex goes on to recover from."""
        return self.fail(exec_error(line, self.now))


def _delta_of(line: Object) -> tuple[str | None, str | None]:
    return first_non_blank(line, "item_id", "itemId"), as_text(line.get("delta"))


def _model_of(line: Object) -> str | None:
    for holder in (line, *map(line.get, _MODEL_HOLDERS)):
        if isinstance(holder, dict) and isinstance(model := holder.get("model"), str):
            return model
    return None
