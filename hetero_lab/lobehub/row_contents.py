"""This compares what one row holds with what its events said."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from os.path import commonprefix
from typing import Any, NamedTuple

from hetero_lab._util.javascript import head
from hetero_lab._util.values import (
    Object,
    as_count,
    as_list,
    as_object,
    as_text,
    cut,
    dumps,
    excerpt,
    parsed_or_text,
)
from hetero_lab.checks.finding import Severity
from hetero_lab.lobehub.rows import PLACEHOLDER, Message, RowEvidence, text_of
from hetero_lab.shown.events import Session, Todos, TurnEnd, Usage
from hetero_lab.wire.facts import MAIN

_TITLE_LENGTH = 80
_CLOCKS = ("updatedAt",)
_GUIDE_KEYS = ("agentType", "code", "rateLimitInfo")  # the card under an error is drawn from these


class Difference(NamedTuple):
    """None means that this side has nothing."""

    part: str
    expected: Any
    found: Any
    severity: Severity | None = None
    seq: int | None = None  # the event that said it

    @property
    def is_loss(self) -> bool:
        if isinstance(self.expected, str) and isinstance(self.found, str):
            return self.expected.startswith(self.found)
        return self.found is None

    def __str__(self) -> str:
        part, expected, found = self[:3]
        if expected is None:
            return f"has the {part} {quoted(found)}, which the events do not"
        if found is None:
            return f"lacks the {part} {quoted(expected)} that the events have"
        # Long values are quoted from a little before the place where they differ.
        texts = [value if isinstance(value, str) else dumps(value) for value in (expected, found)]
        at = max(0, len(commonprefix(texts)) - 20)  # noqa: RUF071
        return f"has the {part} {quoted(found, at)}, but the events have {quoted(expected, at)}"


def quoted(value: Any, start: int = 0) -> str:
    text = value if isinstance(value, str) else dumps(value)
    text = "…" + text[start:] if start else text
    return excerpt(text) if isinstance(value, str) else cut(text, 80)


class Contents:
    """This compares the rows of one run. The app's own adapter may word some things its own way."""

    def __init__(self, evidence: RowEvidence) -> None:
        self._shown, self._facts, self._lacks = evidence.shown, evidence.facts, evidence.rows.lacks
        self._is_indirect, self._data = evidence.is_indirect, evidence.data
        self._may_be_resumed = evidence.run.may_be_resumed
        starts = self._shown.all(Session)
        opening = self._data(0) if starts and starts[0].seq == 0 else {}
        self._opening = {} if opening.get("newStep") else opening
        self._payloads = self._first_payloads()
        self._snapshots = self._last_snapshots()

    def of_message(self, message: Message, row: Object) -> list[Difference]:
        differences = []
        if row.get("role") != message.role:
            differences.append(Difference("role", message.role, row.get("role")))
        if row.get("content") != message.text and not self._holds_text(message, text_of(row)):
            seq = self._first_chunk(message, "text")
            differences += [
                Difference("text", message.text or None, text_of(row) or None, None, seq)
            ]
        reasoning, said = row.get("reasoning"), message.reasoning
        if (reasoning or said) and "reasoning" not in self._lacks:
            found = as_text(as_object(reasoning).get("content")) or ""
            if found.strip() != said.strip():
                seq = self._first_chunk(message, "reasoning")
                differences.append(Difference("reasoning", said or None, found or None, None, seq))
        if "models" in self._lacks or (message.is_blank and not row.get("error")):
            return differences
        metadata, data = as_object(row.get("metadata")), self._data(message.usage_seq)
        signal = metadata.get("signal") or None
        expected = self._data(message.seq).get("externalSignal") if message.is_woken else None
        if signal != expected and not _holds(signal, expected):
            differences.append(Difference("wake-up signal", expected, signal))
        usage = row.get("usage") or metadata.get("usage") or None
        if usage != (expected := data.get("usage") or None):
            differences += self._usage(expected, usage, message.usage_seq)
        for key in ("model", "provider"):
            if (stored := row.get(key) or None) != (data.get(key) or self._opening.get(key)):
                differences += self._origin(message, key, data.get(key), stored)
        return differences

    def _first_chunk(self, message: Message, voice: Any) -> int | None:
        if message.kind != "message" or not getattr(message, voice):
            return None
        seqs = self._shown.lanes[message.scope].chunks[voice].seqs
        return seqs[bisect_left(seqs, message.seq)]

    def _holds_text(self, message: Message, found: str) -> bool:
        text = message.text.strip()
        if found.strip() == text or (not found and text == PLACEHOLDER):
            return True
        # The app clears a text that only repeats the error.
        echoes = (self._echo(seq) for seq, end in self._shown.all(TurnEnd) if end.message)
        return not found and message.scope == MAIN and text.split() in echoes

    def _echo(self, seq: int | None) -> list[str]:
        error = self._data(seq)
        return (as_text(error.get("stderr") or error.get("message")) or "").split()

    def of_echo(self, seq: int | None, row: Object) -> Difference | None:
        """An error may ask for such a text to be cleared, or the chat says it twice."""
        text = text_of(row)
        is_kept = text and self._data(seq).get("clearEchoedContent")
        is_kept = is_kept and text.split() == self._echo(seq)
        return Difference("echo of its error", None, text, "warning") if is_kept else None

    def _origin(self, message: Message, key: str, said: Any, stored: Any) -> list[Difference]:
        """If a message names no model or provider, its row may have any that the events name."""
        known = [said] if said else self._origins[key]
        # What the run's opening event names is due on every main row.
        is_due = said or stored or (message.scope == MAIN and self._opening.get(key))
        is_wrong = is_due and known and stored not in known
        return [Difference(key, known[0], stored, "warning", message.usage_seq)] if is_wrong else []

    @cached_property
    def _origins(self) -> dict[str, list[Any]]:
        said = [self._data(seq) for kind in (Session, Usage) for seq, _ in self._shown.all(kind)]
        return {
            key: list(dict.fromkeys(filter(None, (as_text(data.get(key)) for data in said))))
            for key in ("model", "provider")
        }

    def _usage(self, expected: Any, found: Any, seq: int | None) -> list[Difference]:
        if found is None:
            lost = Difference("usage", expected, None, "warning", seq)
            return [] if "usage" in self._lacks else [lost]
        if expected is None:
            return [Difference("usage", None, found, "warning" if self._is_indirect else None)]
        # The app subtracts the usage of earlier runs, which the replay may not know.
        may_be_less = self._is_indirect and self._may_be_resumed and self._facts.usage_is_cumulative
        counts = ((as_object(found).get(key), count) for key, count in expected.items())
        is_less = all((as_count(ours) or 0) <= (as_count(all_) or 0) for ours, all_ in counts)
        is_right = (may_be_less and is_less) or _holds(found, expected)
        return [] if is_right else [Difference("usage", expected, found, None, seq)]

    def of_error(self, seq: int | None, found: Any) -> Difference | None:
        """Without an event, the error is the process's, in the app's own words."""
        data, error = self._data(seq), as_object(found)
        message, body = as_text(data.get("message")), as_object(error.get("body"))
        if not found:
            return Difference("error", message or data, None)
        # The server wraps an error in its own way, and the app words a sign-in error itself.
        is_sign_in = body.get("code") == "auth_required" and body.get("stderr") == message
        is_plain = error.get("type") == "AgentRuntimeError" and "message" in body
        if is_plain and error.get("message") != body["message"]:
            return Difference("error", body["message"], error.get("message"))
        if not error.get("type"):
            return Difference("error type", "AgentRuntimeError", None, "warning")
        if not message:
            return None
        if is_plain and body["message"] == message:
            # Without one of the first two keys, the app stores the message alone.
            details = data if data.keys() & {"agentType", "code"} else {}
            if self._is_indirect:
                details = {k: v for k, v in details.items() if k in body or k in _GUIDE_KEYS}
                if details.get("rateLimitInfo"):  # its time is worked out from the app's clock
                    details["rateLimitInfo"] = as_object(details["rateLimitInfo"]) | {
                        "resetsAt": as_object(body.get("rateLimitInfo")).get("resetsAt")
                    }
            is_whole = _holds(body, details)
            return None if is_whole else Difference("error details", details, body, "warning")
        said = [end.text for end in self._facts.terminals if self._is_indirect and end.text]
        said += [message] * (is_sign_in or not is_plain)
        stored, code = dumps(found), as_text(data.get("code"))
        if not any(dumps(text)[1:-1] in stored for text in said):
            return Difference("error", message, error.get("message") or found)
        if code and not is_plain and dumps(code) not in stored:
            return Difference("error code", code, None, "warning")
        return None

    def of_thread(self, seq: int) -> Object:
        """This is what the chunk that starts a subagent says of its thread."""
        spawn = as_object(as_object(self._data(seq).get("subagent")).get("spawnMetadata"))
        title = head(as_text(spawn.get("description")) or "", _TITLE_LENGTH)
        said = {"title": title, "subagentType": spawn.get("subagentType")}
        return {"type": "isolation"} | {key: value for key, value in said.items() if value}

    def of_call(self, call_id: str, entry: Object | None, row: Object) -> Difference | None:
        """A call is stored twice: in its assistant's `tools[]`, and on its own row."""
        if row.get("role") != "tool":
            return Difference("role", "tool", row.get("role"))
        call, payload = self._shown.announcements[call_id][0].event, self._payloads.get(call_id, {})
        plugin = None if "tool states" in self._lacks else as_object(row.get("plugin"))
        right: object = ()  # arguments that have been parsed, and are right
        for copy in (entry, plugin):
            if copy is None:
                continue
            if (name := copy.get("apiName") or None) != (call.name or None):
                return Difference("name", call.name or None, name)
            if (arguments := copy.get("arguments")) != right:
                is_as_sent = not isinstance(arguments, str) and arguments == payload.get(
                    "arguments"
                )
                if not is_as_sent and parsed_or_text(as_text(arguments) or "{}") != call.input:
                    return Difference("arguments", call.input, arguments or None)
                right = arguments
            for key in ("identifier", "type"):
                if (said := payload.get(key)) and copy.get(key) != said:
                    return Difference(f"tool {key}", said, copy.get(key))
        return None

    def _first_payloads(self) -> dict[str, Object]:
        """The lists are cumulative, so each is read from its end, and only as far as it is new."""
        payloads: dict[str, Object] = {}
        read = -1
        rest: Iterable[Any] = ()
        for call_id, announcements in reversed(self._shown.announcements.items()):
            if (seq := announcements[0].seq) != read:
                read, rest = seq, reversed(as_list(self._data(seq).get("toolsCalling")))
            for payload in rest:
                if isinstance(payload, dict) and payload.get("id") == call_id:
                    payloads[call_id] = payload
                    break
        return payloads

    def of_result(self, call_id: str, row: Object) -> Difference | None:
        results, found = self._shown.results.get(call_id, ()), row.get("content") or None
        seq, result = results[-1] if results else (None, None)
        data, call = self._data(seq), self._facts.calls.get(call_id)
        expected = data.get("content") or None
        # The host uploads a result's images, and puts links in their place.
        is_uploaded = call and call.attachments and "![" in (as_text(found) or "")
        if found != expected and not is_uploaded:
            ours, theirs = ((as_text(value) or "").strip() for value in (found, expected))
            printed = call.result.strip() if call and self._is_indirect else None
            if ours != theirs and not (printed and printed == ours):
                return Difference("result", theirs or None, ours or None, None, seq)
        if "tool states" in self._lacks:
            return None
        error = row.get("pluginError") or None
        if result and result.failed:
            if not error or (expected and as_object(error).get("message") not in (found, expected)):
                return Difference("failure", {"message": expected}, error, None, seq)
        elif error and not any(earlier.event.failed for earlier in results):
            return Difference("failure", None, error, None, seq)
        state, stored = self._snapshots.get(call_id), row.get("pluginState") or None
        if final := as_object(data.get("pluginState")):
            state = (state or {}) | final
        if stored == state or is_uploaded:
            return None
        if _holds(stored, state) if state else not stored or len(results) > 1:
            return None
        # Another version of the adapter may well keep other things for a tool's card.
        is_minor = self._is_indirect and "todos" not in (state or as_object(stored))
        return Difference("state", state or None, stored, "warning" if is_minor else None, seq)

    def _last_snapshots(self) -> dict[str, Object]:
        """This is the last valid state that each call sent before its result."""
        shown = self._shown
        latest: dict[str, tuple[int, Object]] = {}
        # A snapshot shows a todo list or nothing, so the other events need not be read.
        for seq in sorted([*shown.silent, *(todos.seq for todos in shown.all(Todos))]):
            data = shown.events[seq]["data"]
            if "snapshotSeq" in data and data.get("chunkType") == "tool_state":
                key, number = as_text(data.get("toolCallId")) or "", as_count(data["snapshotSeq"])
                announced, results = shown.announcements.get(key), shown.results.get(key)
                if not announced or announced[0].seq > seq or (results and results[0].seq < seq):
                    continue
                state = data.get("pluginState")
                is_valid = data.get("snapshotMode") == "replace" and isinstance(state, dict)
                if is_valid and number and number > latest.get(key, (0,))[0]:
                    latest[key] = number, state
        return {key: state for key, (_, state) in latest.items()}


def _holds(found: Any, expected: Any) -> bool:
    """The app may add keys of its own, and its clock is not the replay's."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return all(
            key in _CLOCKS or _holds(found.get(key), value) for key, value in expected.items()
        )
    if isinstance(expected, list) and isinstance(found, list):
        return len(found) == len(expected) and all(map(_holds, found, expected))
    return bool(found == expected)
