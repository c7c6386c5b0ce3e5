"""LobeHub's unified events, as shown events. Each has a string `type` and a dict `data`."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, get_args

from hetero_lab._util.javascript import truthy
from hetero_lab._util.values import (
    Object,
    as_count,
    as_list,
    as_object,
    as_text,
    dumps,
    objects_in,
    parsed_or_text,
)
from hetero_lab.lobehub.persistence.writer import auth_guide_applies
from hetero_lab.shown import events as shown
from hetero_lab.shown.vocabulary import Description, Feature, Vocabulary
from hetero_lab.wire.facts import MAIN, Ending

_TYPES = (
    *("stream_start", "stream_chunk", "stream_end", "stream_retry", "step_complete"),
    *("tool_start", "tool_result", "tool_end", "agent_runtime_end", "error"),
)
_TODO_STATUSES: dict[str | None, shown.TodoStatus] = {
    "todo": "pending",
    "processing": "in_progress",
    "completed": "completed",
}
_USAGE_KEYS = (
    *("totalInputTokens", "totalOutputTokens", "inputCachedTokens", "inputWriteCacheTokens"),
    *("outputReasoningTokens", "inputCacheMissTokens", "totalTokens"),
)
# For other agents the host reads the session id from the adapter, and makes no threads.
_CLAUDE_FAMILY = ("claude-code", "codebuddy", "qoder")
_DRAWN = (*_CLAUDE_FAMILY, "codex")  # the app has cards for the tools of these
_STATUS_KEYS = ("errorStatus", "status", "statusCode", "httpStatus")


class LobeHub(Vocabulary):
    name = "lobehub"
    expresses = frozenset[Feature](get_args(Feature)) - {"requests", "one_end"}
    guides: ClassVar[dict[str, tuple[Ending, ...]]] = {
        "rate_limit": ("usage_limit",),
        "auth_required": ("auth",),
        "overloaded": ("overloaded", "throttled", "network"),
    }
    hints: ClassVar[dict[str, str]] = {
        "subagent-leak": "Every chunk and tool event of a subagent needs "
        "data.subagent.parentToolCallId, and no other event may have it.",
        "step-missing": "Emit stream_end, then stream_start with newStep: true, before the step's "
        "first chunk, and start a new tool list. A subagent needs a new subagentMessageId instead.",
        "tool-call-lost": "Only a tools_calling chunk creates a tool row; tool_start does not. "
        "Check that the adapter lists this id, unchanged.",
        "tool-call-repeated": "toolsCalling is cumulative for one step only. Clear the list at "
        "every boundary, also at a split within one message id.",
        "tool-result-empty": "The content of a tool_result must be a string.",
        "tool-result-lost": "Only tool_result fills a row; tool_end does not.",
        "tool-result-unknown": "toolCallId must equal the id in an earlier tools_calling chunk. "
        "Otherwise the executor drops the result silently.",
        "tool-unclosed": "Emit tool_end after each tool_result, and in flush for each open call.",
        "todos-stale": "The card is drawn from pluginState.todos, on the tool_result or on a "
        "tool_state chunk. Remember the call's input by id, and build the state from it.",
        "usage-lost": "Only step_complete with phase turn_metadata is stored. It must come before "
        "the next stream_start with newStep.",
        "ending-wrong": "End a success with agent_runtime_end, a stop with reason 'interrupted', "
        "and a failure with an error event. Show an error that is retried as stream_retry.",
    }

    def __init__(self, agent: str = "", transport: str | None = None) -> None:
        super().__init__(agent, transport)
        if transport == "claude-sdk":
            self.expresses |= {"one_end"}
        elif transport or agent not in _CLAUDE_FAMILY:
            self.expresses -= {"subagents", "ids", "wake_ups"}
        self._listed: dict[tuple[str, str | None], list[Any]] = {}  # by scope and message
        self._todo_list: tuple[list[Any], list[Any]] = [], []  # the last, as sent and as shown
        self._threads: set[str] = set()
        self._snapshots: dict[str, int] = {}  # of each call that has been listed
        self._has_ended = False

    @classmethod
    def speaks(cls, event: Object) -> bool:
        return event.get("type") in _TYPES and ("data" in event or "stepIndex" in event)

    @classmethod
    def describe(cls, event: Object) -> Description:
        kind, data = event["type"], event["data"]
        listed = as_list(data.get("toolsCalling"))
        payload = as_object(listed[-1] if listed else data.get("toolCalling"))
        flags = (key for key in ("newStep", "isError") if data.get(key))
        detail = payload.get("apiName") if listed else next(flags, None)
        return Description(
            kind,
            data,
            as_text(data.get("chunkType")),
            as_text(detail or data.get("phase") or (kind == "error" and data.get("code"))),
            as_text(data.get("toolCallId") or payload.get("id")),
            _scope(data) if "subagent" in data else MAIN,
            as_count(event.get("stepIndex")),
        )

    def translate(self, event: Object) -> Iterable[shown.ShownEvent]:
        kind, data = event["type"], event["data"]
        scope = _scope(data) if "subagent" in data else MAIN
        if kind == "stream_chunk":
            return self._chunk(data, scope)
        call_id = as_text(data.get("toolCallId")) or ""
        if kind == "tool_result":
            # The row's content is a string: anything else shows as nothing, or as "[object]".
            content, failed = as_text(data.get("content")), truthy(data.get("isError"))
            result = shown.ToolResult(call_id, content, failed, scope, data.get("pluginState"))
            return (result, *self._todos(data, call_id))
        if kind == "tool_start":
            named = data.get("toolCallId") or as_object(data.get("toolCalling")).get("id")
            return (shown.ToolUpdate(as_text(named) or ""),)
        if kind == "tool_end":
            return _tool_end(call_id, data, scope)
        if kind == "step_complete":
            return _metadata(data, scope)
        if kind == "stream_retry":
            statuses = (as_count(data.get(key)) for key in _STATUS_KEYS)
            attempt = as_count(data.get("maxAttempts")) and as_count(data.get("attempt"))
            return (shown.Retry(next(filter(None, statuses), None), attempt),)
        if kind == "agent_intervention_request":
            return (shown.Request(call_id),)
        if scope != MAIN:
            return ()
        if kind == "stream_start":
            return self._start(data)
        self._has_ended |= kind in ("agent_runtime_end", "error")
        if kind == "agent_runtime_end":
            stopped = data.get("reason") == "interrupted"
            return (shown.TurnEnd("stopped" if stopped else "completed"),)
        return self._failure(data) if kind == "error" else ()

    def _start(self, data: Object) -> Iterator[shown.ShownEvent]:
        opens, signal = truthy(data.get("newStep")), as_object(data.get("externalSignal"))
        # Each turn of the app-server gets a new adapter and a new assistant row.
        opens |= self._has_ended and self.transport == "codex-app-server"
        self._has_ended = False
        if opens:
            self._listed.pop((MAIN, None), None)
        woken_by = (as_text(signal.get("sourceToolCallId")) or "") if signal and opens else None
        yield shown.MessageStart(as_text(data.get("messageId")), MAIN, woken_by, opens)
        yield shown.Session(as_text(data.get("sessionId")), as_text(data.get("model")))

    def _chunk(self, data: Object, scope: str) -> Iterable[shown.ShownEvent]:
        kind = data.get("chunkType")
        if kind == "tool_state":
            return self._tool_state(data)
        message_id = None
        if scope != MAIN:  # a subagent has no start events: a new message id is its boundary
            message_id = as_text(data["subagent"].get("subagentMessageId")) or None
        said: list[shown.ShownEvent]
        if kind == "text" or kind == "reasoning":
            text = data.get("content" if kind == "text" else "reasoning")
            if not text or not isinstance(text, str):
                return ()
            replaces = data.get("snapshotMode") == "replace"
            said = [shown.Text(text, kind, scope, message_id, replaces)]
            if scope == MAIN:
                return said
        elif kind == "tools_calling":
            said = self._calls(as_list(data.get("toolsCalling")), scope, message_id)
        else:
            return ()
        if scope != MAIN and scope not in self._threads:  # this chunk creates the thread
            spawn = as_object(data["subagent"].get("spawnMetadata"))
            title, prompt = as_text(spawn.get("description")), as_text(spawn.get("prompt"))
            said.insert(0, shown.Subagent(scope, title, prompt))
            self._threads.add(scope)
        return said

    def _calls(
        self, listed: list[Any], scope: str, message_id: str | None
    ) -> list[shown.ShownEvent]:
        """The list is cumulative, so only its new and changed entries say anything."""
        before = self._listed.get((scope, message_id), [])
        self._listed[scope, message_id] = listed
        said: list[shown.ShownEvent] = []
        is_longer = listed[: len(before)] == before
        for payload in objects_in(listed[len(before) :] if is_longer else listed):
            if call_id := as_text(payload.get("id")):
                name = as_text(payload.get("apiName")) or ""
                given = parsed_or_text(as_text(payload.get("arguments")) or "{}")
                said.append(shown.ToolCall(call_id, name, given, scope, message_id))
                self._snapshots.setdefault(call_id, 0)
                if (owner := payload.get("identifier")) != self.agent and self.agent in _DRAWN:
                    message = f"Call {call_id} has the identifier {dumps(owner)}, not {self.agent}"
                    said.append(shown.Flaw(f"{message}, so it gets no card of its own.", "card"))
        if not is_longer and (gone := _ids(before) - _ids(listed)):
            message = f"toolsCalling no longer lists {min(gone)}, so that call vanishes from view."
            said.append(shown.Flaw(message, "call list"))
        return said

    def _tool_state(self, data: Object) -> Iterable[shown.ShownEvent]:
        """The app drops a snapshot that is invalid or stale."""
        call_id, number = as_text(data.get("toolCallId")) or "", as_count(data.get("snapshotSeq"))
        if data.get("snapshotMode") != "replace" or not number:
            return ()
        if call_id not in self._snapshots:
            message = f"A tool_state chunk for {dumps(call_id)} comes before any call with that id."
            return (shown.Flaw(f"{message} The server refuses the whole batch.", "tool state"),)
        if number <= self._snapshots[call_id]:
            return ()
        self._snapshots[call_id] = number
        return self._todos(data, call_id)

    def _todos(self, data: Object, call_id: str) -> tuple[shown.Todos, ...]:
        """Each update repeats the whole list, so only what is added to it is read."""
        state = as_object(data.get("pluginState")).get("todos")
        if state is None:
            return ()
        listed, (before, items) = as_list(as_object(state).get("items")), self._todo_list
        if listed[: len(before)] != before:
            before, items = [], []
        items = items + [
            (as_text(item.get("text")) or "", _TODO_STATUSES.get(as_text(item.get("status"))))
            for item in objects_in(listed[len(before) :])
        ]
        self._todo_list = listed, items
        return (shown.Todos(items, call_id),)

    def _failure(self, data: Object) -> Iterator[shown.ShownEvent]:
        code, message = as_text(data.get("code")), as_text(data.get("message")) or ""
        if code in self.guides and data.get("agentType") != self.agent and self.agent:
            given = dumps(data.get("agentType"))
            yield shown.Flaw(
                f"The {code} guide needs agentType {self.agent}, not {given}.", "guide"
            )
        if code not in self.guides and auth_guide_applies(self.agent, message):
            code = "auth_required"  # the app itself knows these words
        if code == "auth_required":  # its card has words of its own, and quotes the CLI's
            message = as_text(data.get("stderr")) or message
        keeps_echo = not truthy(data.get("clearEchoedContent"))
        causes = self.guides.get(code or "", ())
        resets_at = as_count(as_object(data.get("rateLimitInfo")).get("resetsAt"))
        yield shown.TurnEnd("failed", message, code, causes, keeps_echo, resets_at)


def _scope(data: Object) -> str:
    return as_text(as_object(data.get("subagent")).get("parentToolCallId")) or MAIN


def _tool_end(call_id: str, data: Object, scope: str) -> Iterator[shown.ShownEvent]:
    """The app tracks Git branches by the copy of the call in this event."""
    succeeded = truthy(data.get("isSuccess"))
    yield shown.ToolEnd(call_id, not succeeded, scope)
    call = as_object(as_object(data.get("payload")).get("toolCalling"))
    if call.get("id", call_id) != call_id and call_id:
        yield shown.Flaw(f"The tool_end of {call_id} has the payload of another call.", "payload")


def _ids(listed: list[Any]) -> set[str]:
    return set(filter(None, (as_text(payload.get("id")) for payload in objects_in(listed))))


def _metadata(data: Object, scope: str) -> Iterator[shown.ShownEvent]:
    phase, usage = data.get("phase"), data.get("usage")
    if phase in ("turn_metadata", "result_usage") and isinstance(usage, dict):
        counts: list[Any] = [as_count(usage.get(key)) for key in _USAGE_KEYS]
        counts += ["message" if phase == "turn_metadata" else "turn", scope]
        yield shown.Usage(*counts)
    if phase == "turn_metadata" and (model := as_text(data.get("model"))):
        yield shown.Session(model=model)
