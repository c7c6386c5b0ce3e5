"""What an adapter sends over the Agent Client Protocol, as shown events."""

from collections.abc import Iterator
from typing import ClassVar

from hetero_lab._util.values import Object, as_object, as_text
from hetero_lab.shown import events as shown
from hetero_lab.shown.vocabulary import Description, Vocabulary
from hetero_lab.wire.facts import MAIN, Ending
from hetero_lab.wire.protocols import acp_updates as acp

_ENDS: dict[str, tuple[shown.Outcome, tuple[Ending, ...]]] = {
    "end_turn": ("completed", ()),
    "cancelled": ("stopped", ()),
    "max_tokens": ("limited", ()),
    "max_turn_requests": ("failed", ("max_turns",)),
    "refusal": ("failed", ("refused",)),
}
_BAD_REQUESTS = (-32601, -32602)  # the client's own mistake, such as an unknown mode


class Acp(Vocabulary):
    name = "acp"
    expresses = frozenset({"reasoning", "scopes", "todos", "requests", "late_events"})
    guides: ClassVar[dict[str, tuple[Ending, ...]]] = {"-32000": ("auth",)}
    hints: ClassVar[dict[str, str]] = {
        "text-lost": "Send text as agent_message_chunk, and reasoning as agent_thought_chunk.",
        "subagent-leak": "Announce a subagent with subagent_update and send its updates under its "
        "own sessionId, or leave them out.",
        "tool-call-lost": "Send a tool_call update with the call's id.",
        "tool-call-wrong": "Put the whole input in rawInput.",
        "tool-result-lost": "A call ends with a tool_call_update whose status is completed or "
        "failed.",
        "tool-outcome-wrong": "Use the status failed for a call that failed.",
        "todos-stale": "Send a plan update with all entries.",
        "ending-wrong": "stopReason end_turn means success. Answer the prompt with an error for a "
        "failure (-32000 for sign-in), and with cancelled for a stop.",
    }

    def __init__(self, agent: str = "", transport: str | None = None) -> None:
        super().__init__(agent, transport)
        self._decoder = acp.Decoder()
        self._has_message_ids = False

    @classmethod
    def speaks(cls, event: Object) -> bool:
        result, method = as_object(event.get("result")), as_text(event.get("method")) or ""
        is_response = "stopReason" in result or "protocolVersion" in result
        is_error = "jsonrpc" in event and "error" in event
        return method.startswith("session/") or is_response or is_error or bool(_update(event))

    @classmethod
    def describe(cls, event: Object) -> Description:
        update, result = _update(event), as_object(event.get("result"))
        kind = update.get("sessionUpdate") or event.get("method")
        meta = as_object(as_object(update.get("_meta")).get("claudeCode"))
        return Description(
            as_text(kind) or ("error" if "error" in event else "response"),
            update or event,
            detail=as_text(update.get("status") or result.get("stopReason")),
            call_id=as_text(update.get("toolCallId")),
            scope=as_text(meta.get("parentToolUseId")) or MAIN,
        )

    def translate(self, event: Object) -> Iterator[shown.ShownEvent]:
        if "params" in event and "id" not in event and event.get("method") != "session/update":
            return  # a vendor's notification, which clients do not draw
        if "params" not in event and (update := _update(event)):  # as a client's callback gets it
            params = {"sessionId": event.get("sessionId"), "update": update}
            event = {"method": "session/update", "params": params}
        elif "stopReason" in event:
            event = {"id": 0, "result": event}
        for told in self._decoder.decode(event):
            match told:
                case acp.Chunk(scope, voice, text, message_id) if text:
                    self._has_message_ids |= message_id is not None
                    is_notice = message_id is None and self._has_message_ids
                    yield shown.Text(text, voice, scope, message_id, is_notice=is_notice)
                case acp.CallUpdate(call, is_new):
                    yield from _call(call, is_new)
                case acp.Plan(scope, todos) if scope == MAIN:
                    yield shown.Todos(
                        [(t.labels[0], None if t.status == "open" else t.status) for t in todos]
                    )
                case acp.Subagent(_, scope, title, prompt):
                    yield shown.Subagent(scope, title, prompt, stands_for_call=True)
                case acp.Asked(call_id=call_id):
                    yield shown.Request(call_id)
                case acp.Answered(reason):
                    outcome, causes = _ENDS.get(reason, ("failed", ()))
                    yield shown.TurnEnd(outcome, None, reason, causes)
                case acp.Failed(code, text, _, in_setup) if in_setup or code not in _BAD_REQUESTS:
                    yield shown.TurnEnd("failed", text, str(code), self.guides.get(str(code), ()))


def _update(event: Object) -> Object:
    update = as_object(as_object(event.get("params") or event).get("update")) or event
    return update if "sessionUpdate" in update else {}


def _call(call: acp.CallState, is_new: bool) -> Iterator[shown.ShownEvent]:
    if is_new:
        is_notice = call.kind == "think"  # such as a compaction
        yield shown.ToolCall(
            call.id, call.name, call.input, call.scope, None, call.title, is_notice
        )
    else:
        yield shown.ToolUpdate(call.id, call.name, call.input, call.title)
    if call.has_ended:
        # Clients draw `content`. A diff or an image stands for the result, whatever its text.
        text = "".join(call.terminal) or call.display or call.output
        is_drawn = bool(call.attachments) or call.kind == "edit"
        content = text or call.raw_output
        yield shown.ToolResult(
            call.id, content, call.status == "failed", has_content=bool(text) or not is_drawn
        )
