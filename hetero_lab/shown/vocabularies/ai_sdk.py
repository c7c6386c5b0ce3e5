"""The AI SDK's UI message stream, as shown events. One response is one turn."""

from collections.abc import Iterator
from itertools import count
from typing import ClassVar

from hetero_lab._util.values import Object, as_object, as_text, parsed_or_text
from hetero_lab.shown import events as shown
from hetero_lab.shown.vocabulary import Description, Vocabulary
from hetero_lab.wire.facts import MAIN, Ending, Voice

_VOICES: dict[str, Voice] = {"text": "text", "reasoning": "reasoning"}
_FAMILIES = ("text-", "reasoning-", "tool-input-", "tool-output-", "tool-approval-")
_OUTCOMES: dict[str | None, shown.Outcome] = {
    "error": "failed",
    "content-filter": "failed",
    "length": "limited",
    "interrupted": "stopped",
}


class AiSdk(Vocabulary):
    name = "ai-sdk"
    expresses = frozenset({"reasoning"})
    hints: ClassVar[dict[str, str]] = {
        "text-lost": "Text needs a text-start, then text-delta chunks with the same id. "
        "Reasoning needs reasoning-start and reasoning-delta.",
        "order-wrong": "A part stays where its text-start was. Begin a new part after each call.",
        "subagent-leak": "The stream has no scopes. Leave a subagent's text out, or send it as a "
        "data part.",
        "tool-call-lost": "Send tool-input-available with the call's id, name and input.",
        "tool-result-lost": "Send tool-output-available or tool-output-error. A preliminary output "
        "is no result.",
        "tool-outcome-wrong": "Send tool-output-error for a failure, and tool-output-denied for a "
        "refusal.",
        "ending-wrong": "End each response with finish, error or abort. A stream that throws sends "
        "nothing; merge it into createUIMessageStream, which turns the exception into an error.",
    }

    def __init__(self, agent: str = "", transport: str | None = None) -> None:
        super().__init__(agent, transport)
        self._part_numbers = count()  # an id may be used again once its part has ended
        self._is_done = False
        self._begin_response()

    def _begin_response(self) -> None:
        self._has_ended = False
        self._parts: dict[tuple[Voice, str | None], int] = {}  # the open ones
        self._calls: set[str] = set()
        self._inputs: dict[str, list[str]] = {}
        self._awaited: set[str] = set()  # the calls that wait for an approval

    @classmethod
    def speaks(cls, event: Object) -> bool:
        kind = as_text(event.get("type")) or ""
        is_edge = kind in ("start", "finish", "start-step", "finish-step", "abort", "[DONE]")
        return is_edge or kind.startswith(_FAMILIES) or (kind == "error" and "errorText" in event)

    @classmethod
    def describe(cls, event: Object) -> Description:
        return Description(
            as_text(event.get("type")) or "(no type)",
            event,
            detail=as_text(event.get("toolName") or event.get("finishReason")),
            call_id=as_text(event.get("toolCallId")),
            scope=_scope(event),
        )

    def translate(self, event: Object) -> Iterator[shown.ShownEvent]:
        kind = as_text(event.get("type")) or ""
        family, _, stage = kind.partition("-")
        if self._is_done and kind in ("finish", "finish-step"):
            yield shown.Flaw(f"A {kind} chunk comes after [DONE], which ends the body.", "late")
        self._is_done = kind == "[DONE]"
        if voice := _VOICES.get(family):
            key = voice, as_text(event.get("id"))
            if stage == "start":
                self._parts[key] = next(self._part_numbers)
            elif stage == "end":
                self._parts.pop(key, None)
            elif stage == "delta" and key not in self._parts:
                yield _refused(kind, f"{family}-start")
            elif stage == "delta" and (text := as_text(event.get("delta"))):
                yield shown.Text(text, voice, _scope(event), part=self._parts[key])
        elif family == "tool":
            yield from self._tool(stage, event)
        elif kind == "start":
            self._begin_response()
            yield shown.MessageStart()
        elif kind == "start-step":
            yield shown.MessageStart()
        elif kind == "reset-step":
            yield shown.Withdrawal()
        elif kind in ("finish", "error", "abort", "[DONE]") and not self._has_ended:
            self._has_ended = True
            yield self._end(kind, event)
        if kind == "[DONE]":
            self._begin_response()

    def _tool(self, stage: str, event: Object) -> Iterator[shown.ShownEvent]:
        call_id = as_text(event.get("toolCallId")) or ""
        if stage in ("input-start", "input-available", "input-error"):
            name, given = as_text(event.get("toolName")) or "", event.get("input")
            if call_id in self._calls:
                yield shown.ToolUpdate(call_id, name, given)
            else:
                self._calls.add(call_id)
                yield shown.ToolCall(call_id, name, given, _scope(event))
            streamed = "".join(self._inputs.pop(call_id, ()))
            if (
                streamed.startswith("{")
                and given is not None
                and isinstance(parsed_or_text(streamed), str)
            ):
                yield shown.Flaw(f"The input deltas of {call_id} do not add up to JSON.", "deltas")
        elif stage == "input-delta":
            if call_id not in self._calls:
                yield _refused("tool-input-delta", "tool-input-start")
            self._inputs.setdefault(call_id, []).append(as_text(event.get("inputTextDelta")) or "")
        elif stage == "approval-request":
            self._awaited.add(call_id)
            yield shown.Request(call_id)
        if stage == "output-available" and not event.get("preliminary"):
            yield shown.ToolResult(call_id, event.get("output"), failed=False)
        elif stage in ("output-error", "input-error"):
            yield shown.ToolResult(call_id, event.get("errorText"), failed=True)
        elif stage == "output-denied":
            yield shown.ToolResult(call_id, failed=True, has_content=False)
        else:
            return
        self._awaited.discard(call_id)

    def _end(self, kind: str, event: Object) -> shown.TurnEnd:
        if kind == "error":
            return shown.TurnEnd("failed", as_text(event.get("errorText")))
        if kind == "abort":
            return shown.TurnEnd("stopped")
        reason = as_text(event.get("finishReason"))
        outcome = _OUTCOMES.get(reason, "waiting" if self._awaited else "completed")
        causes: list[Ending] = ["refused"] if reason == "content-filter" else []
        return shown.TurnEnd(outcome, None, reason, causes)


def _refused(kind: str, opening: str) -> shown.Flaw:
    return shown.Flaw(f"The client refuses a {kind} that has no open {opening}.", "not open")


def _scope(event: Object) -> str:
    """The stream has no scopes, but a provider may name a call's parent in its metadata."""
    for metadata in as_object(event.get("providerMetadata")).values():
        if parent := as_text(as_object(metadata).get("parentToolCallId")):
            return parent
    return MAIN
