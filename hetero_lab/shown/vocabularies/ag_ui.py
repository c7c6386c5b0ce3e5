"""AG-UI events, as shown events. One run is one turn."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from hetero_lab._util.values import (
    Object,
    as_count,
    as_object,
    as_text,
    objects_in,
    parsed_or_text,
)
from hetero_lab.shown import events as shown
from hetero_lab.shown.vocabulary import Description, Vocabulary
from hetero_lab.wire.facts import MAIN, Voice

_TYPE = re.compile(r"(?:RUN|STEP|TEXT_MESSAGE|TOOL_CALL|REASONING|THINKING|MESSAGES|SUBAGENT)_")
_VOICES: dict[str, Voice] = {
    "TEXT_MESSAGE": "text",
    "REASONING_MESSAGE": "reasoning",
    "THINKING_TEXT_MESSAGE": "reasoning",  # its name before version 1.0
}
_OUTCOMES: dict[str | None, shown.Outcome] = {"interrupt": "waiting", "cancelled": "stopped"}
_USAGE_KEYS = (
    *("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens"),
    "reasoningTokens",
)


class AgUi(Vocabulary):
    name = "ag-ui"
    expresses = frozenset({"reasoning", "scopes"})
    hints: ClassVar[dict[str, str]] = {
        "text-lost": "Each text needs TEXT_MESSAGE_START, then TEXT_MESSAGE_CONTENT with the same "
        "messageId. Reasoning needs the REASONING_MESSAGE events. A MESSAGES_SNAPSHOT replaces "
        "what was streamed.",
        "order-wrong": "Give each model message a messageId of its own.",
        "subagent-leak": "Send SUBAGENT_STARTED, and put its subagentRunId on each of the "
        "subagent's events and snapshot messages. Without it, they are the main agent's.",
        "tool-call-lost": "Send TOOL_CALL_START, TOOL_CALL_ARGS and TOOL_CALL_END.",
        "tool-result-lost": "TOOL_CALL_END only closes the input. Send TOOL_CALL_RESULT too.",
        "ending-wrong": "End each run with RUN_FINISHED or RUN_ERROR. A stop is RUN_FINISHED with "
        "the outcome 'cancelled'.",
    }

    def __init__(self, agent: str = "", transport: str | None = None) -> None:
        super().__init__(agent, transport)
        self._scopes: dict[str | None, str] = {None: MAIN}  # by subagentRunId
        self._known: set[str | None] = set()  # the messages of earlier runs
        self._texts: dict[str | None, list[str]] = {}  # of this run's messages
        self._streams_reasoning = False  # else only snapshots show it
        self._open: set[str | None] = set()
        self._latest: dict[str, str | None] = {}  # a chunk need not repeat its id
        self._arguments: dict[str, list[str]] = {}  # of the calls whose input is still open
        self._calls: set[str] = set()
        self._results: set[str] = set()
        self._outcome: shown.Outcome = "completed"  # of the last run

    @classmethod
    def speaks(cls, event: Object) -> bool:
        return bool(_TYPE.match(as_text(event.get("type")) or ""))

    @classmethod
    def describe(cls, event: Object) -> Description:
        return Description(
            as_text(event.get("type")) or "(no type)",
            event,
            detail=as_text(event.get("toolCallName") or event.get("name") or event.get("code")),
            call_id=as_text(event.get("toolCallId")),
            scope=as_text(event.get("subagentRunId")) or MAIN,
        )

    def translate(self, event: Object) -> Iterator[shown.ShownEvent]:
        kind = as_text(event.get("type")) or ""
        family, _, stage = kind.rpartition("_")
        if family in _VOICES:
            yield from self._text(_VOICES[family], stage, event)
        elif family == "TOOL_CALL":
            yield from self._tool(stage, event)
        elif kind == "MESSAGES_SNAPSHOT":
            yield from self._snapshot(objects_in(event.get("messages")))
        elif kind == "SUBAGENT_STARTED":
            run = as_text(event.get("subagentRunId"))
            scope = self._scopes[run] = as_text(event.get("parentToolCallId")) or run or MAIN
            yield shown.Subagent(scope, as_text(event.get("description")), stands_for_call=True)
        elif kind == "RUN_STARTED":
            self._known.update(self._texts)
            self._texts = {}
            if self._outcome != "waiting":  # else this run goes on with the same calls
                self._calls, self._results = set(), set()
            yield shown.MessageStart()
        elif kind in ("RUN_FINISHED", "RUN_ERROR"):
            yield from self._inputs(*self._arguments)
            yield from _usage(objects_in(event.get("usage")))
            if kind == "RUN_ERROR":
                self._outcome = "failed"
            else:
                outcome = as_object(event.get("outcome")).get("type") or event.get("outcome")
                self._outcome = _OUTCOMES.get(as_text(outcome), "completed")
            yield shown.TurnEnd(self._outcome, as_text(event.get("message")))

    def _scope(self, event: Object) -> str:
        run = as_text(event.get("subagentRunId"))
        return self._scopes.get(run) or run or MAIN

    def _id(self, event: Object, key: str) -> str | None:
        if key in event or not event["type"].endswith("CHUNK"):
            self._latest[key] = as_text(event.get(key))
        return self._latest.get(key)

    def _text(self, voice: Voice, stage: str, event: Object) -> Iterator[shown.ShownEvent]:
        message_id = self._id(event, "messageId")
        if stage == "END":
            self._open.discard(message_id)
        elif stage != "CONTENT" and event.get("role") in (None, "assistant", "reasoning"):
            self._open.add(message_id)
        # The client refuses content of a message that is not open.
        if (text := as_text(event.get("delta"))) and message_id in self._open:
            self._streams_reasoning |= voice == "reasoning"
            if voice == "text":
                self._texts.setdefault(message_id, []).append(text)
            yield shown.Text(text, voice, self._scope(event), message_id, part=message_id)

    def _tool(self, stage: str, event: Object) -> Iterator[shown.ShownEvent]:
        call_id = self._id(event, "toolCallId") or ""
        if stage == "START" or (stage == "CHUNK" and call_id not in self._calls):
            if call_id in self._calls:  # the client adds it again
                yield shown.MessageStart(scope=self._scope(event))
            self._calls.add(call_id)
            self._arguments[call_id] = []
            name, parent = as_text(event.get("toolCallName")), event.get("parentMessageId")
            yield shown.ToolCall(call_id, name or "", None, self._scope(event), as_text(parent))
        if call_id in self._arguments and (text := as_text(event.get("delta"))):
            self._arguments[call_id].append(text)
        if stage in ("END", "RESULT"):
            yield from self._inputs(call_id)
        if stage == "RESULT":
            yield self._result(call_id, event, as_object(event.get("rawEvent")).get("is_error"))

    def _inputs(self, *call_ids: str) -> Iterator[shown.ShownEvent]:
        for call_id in call_ids:
            if call_id in self._arguments:
                text = "".join(self._arguments.pop(call_id))
                yield shown.ToolUpdate(call_id, input=parsed_or_text(text or "{}"))

    def _result(self, call_id: str, event: Object, error: Any) -> shown.ToolResult:
        """The event has no error flag, so a result without a mark may be either."""
        self._results.add(call_id)
        return shown.ToolResult(call_id, event.get("content"), True if error else None)

    def _snapshot(self, messages: list[Object]) -> Iterator[shown.ShownEvent]:
        """It replaces the streamed messages. Those before the last prompt are of earlier runs."""
        prompts = (at for at, message in enumerate(messages) if message.get("role") == "user")
        first, unlisted = max(prompts, default=-1), dict.fromkeys(self._texts)
        for at, message in enumerate(messages):
            message_id, scope = as_text(message.get("id")), self._scope(message)
            unlisted.pop(message_id, None)
            if message_id not in self._texts and (at < first or message_id in self._known):
                continue
            call_id = as_text(message.get("toolCallId"))
            if message.get("role") == "tool" and call_id and call_id not in self._results:
                yield self._result(call_id, message, message.get("error"))
            text = as_text(message.get("content")) or ""
            if message.get("role") == "reasoning" and not self._streams_reasoning:
                self._texts[message_id] = [text]
                yield shown.Text(text, "reasoning", scope, replaces=True, part=message_id)
            if message.get("role") != "assistant":
                continue
            if "".join(text.split()) != "".join("".join(self._texts.get(message_id, ())).split()):
                self._texts[message_id] = [text]
                yield shown.Text(text, "text", scope, message_id, replaces=True, part=message_id)
            for call in objects_in(message.get("toolCalls")):
                if (call_id := as_text(call.get("id"))) and call_id not in self._calls:
                    self._calls.add(call_id)
                    function = as_object(call.get("function"))
                    given = parsed_or_text(as_text(function.get("arguments")) or "{}")
                    yield shown.ToolCall(
                        call_id, as_text(function.get("name")), given, scope, message_id
                    )
        for message_id in unlisted:
            yield shown.Text("", replaces=True, part=message_id)


def _usage(by_model: list[Object]) -> Iterator[shown.Usage]:
    """With several models, the sum includes subagents, which the wire's figure may leave out."""
    if len(by_model) == 1:
        counts: list[Any] = [as_count(by_model[0].get(key)) for key in _USAGE_KEYS]
        yield shown.Usage(*counts)
