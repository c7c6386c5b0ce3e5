"""This compares what one row holds with what its events said."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from hetero_lab._util.javascript import head
from hetero_lab._util.values import (
    Object,
    as_count,
    as_list,
    as_object,
    as_text,
    dumps,
    parsed_or_text,
)
from hetero_lab.checks.finding import Severity
from hetero_lab.lobehub.exports import Rows
from hetero_lab.lobehub.rows import PLACEHOLDER, Message, text_of
from hetero_lab.shown.chat import Shown
from hetero_lab.shown.events import Session, TurnEnd, Usage
from hetero_lab.wire.facts import MAIN, Facts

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


class Contents:
    """With `is_indirect`, the app's own adapter gave the rows, and may word things its own way."""

    def __init__(
        self, shown: Shown, facts: Facts, rows: Rows, is_indirect: bool, may_be_resumed: bool
    ) -> None:
        self._shown, self._facts, self._lacks = shown, facts, rows.lacks
        self._is_indirect = is_indirect
        # The app subtracts the usage of earlier runs, which the replay may not know.
        self._usage_may_be_less = is_indirect and may_be_resumed and facts.usage_is_cumulative

    def _data(self, seq: int) -> Object:
        return as_object(self._shown.events[seq].get("data"))

    def of_message(self, message: Message, row: Object) -> Iterator[Difference]:
        if row.get("role") != message.role:
            yield Difference("role", message.role, row.get("role"))
        if row.get("content") != message.text and not self._holds_text(message, text_of(row)):
            seq = self._first_chunk(message, "text")
            yield Difference("text", message.text or None, text_of(row) or None, None, seq)
        reasoning = row.get("reasoning")
        if (reasoning or message.reasoning) and "reasoning" not in self._lacks:
            found = as_text(as_object(reasoning).get("content")) or ""
            if found.strip() != message.reasoning.strip():
                seq = self._first_chunk(message, "reasoning")
                yield Difference("reasoning", message.reasoning or None, found or None, None, seq)
        if "models" in self._lacks or (message.is_blank and not row.get("error")):
            return
        metadata = as_object(row.get("metadata"))
        signal = metadata.get("signal") or None
        expected = self._data(message.seq).get("externalSignal") if message.is_woken else None
        if not _holds(signal, expected):
            yield Difference("wake-up signal", expected, signal)
        yield from self._usage(message, row.get("usage") or metadata.get("usage") or None)
        data = self._data(message.usage_seq) if message.usage_seq else {}
        for key, known in self._origins.items():
            said, stored = data.get(key), row.get(key) or None
            # What the run's opening event names is due on every main row.
            is_due = message.scope == MAIN and key in self._opening
            if stored != said if said else (stored or is_due) and known and stored not in known:
                yield Difference(key, said or known[0], stored, "warning", message.usage_seq)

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
        errors = (self._data(seq) for seq, end in self._shown.all(TurnEnd) if end.message)
        echoes = (as_text(error.get("stderr") or error.get("message")) or "" for error in errors)
        return not found and message.scope == MAIN and text.split() in map(str.split, echoes)

    @cached_property
    def _origins(self) -> dict[str, list[Any]]:
        """These are all the models and providers that the events name."""
        said = [self._data(seq) for kind in (Session, Usage) for seq, _ in self._shown.all(kind)]
        return {
            key: list(dict.fromkeys(filter(None, (as_text(data.get(key)) for data in said))))
            for key in ("model", "provider")
        }

    @cached_property
    def _opening(self) -> set[str]:
        starts = (self._data(seq) for seq, _ in self._shown.all(Session)[:1] if seq == 0)
        return {k for data in starts if not data.get("newStep") for k in data if data[k]}

    def _usage(self, message: Message, found: Any) -> Iterator[Difference]:
        seq = message.usage_seq
        expected = (self._data(seq).get("usage") or None) if seq is not None else None
        if found == expected:
            return
        if found is None:
            if "usage" not in self._lacks:
                yield Difference("usage", expected, None, "warning", seq)
        elif expected is None:
            yield Difference("usage", None, found, "warning" if self._is_indirect else None)
        elif not _holds(found, expected):
            counts = ((as_object(found).get(key), count) for key, count in expected.items())
            is_less = all((as_count(ours) or 0) <= (as_count(all_) or 0) for ours, all_ in counts)
            if not (is_less and self._usage_may_be_less):
                yield Difference("usage", expected, found, None, seq)

    def of_error(self, seq: int | None, found: Any) -> Difference | None:
        """Without an event, the error is the process's, in the app's own words."""
        data, error = {} if seq is None else self._data(seq), as_object(found)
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

    def of_call(self, call_id: str, entry: Object | None, row: Object) -> list[Difference]:
        """A call is stored twice: in its assistant's `tools[]`, and on its own row."""
        call, payload = self._shown.announcements[call_id][0].event, self._payloads.get(call_id, {})
        copies = [] if entry is None else [entry]
        if "tool states" not in self._lacks:
            copies.append(as_object(row.get("plugin")))
        differences = []
        if row.get("role") != "tool":
            differences.append(Difference("role", "tool", row.get("role")))
        for copy in copies:
            if (name := copy.get("apiName") or None) != (call.name or None):
                differences.append(Difference("name", call.name or None, name))
            arguments = copy.get("arguments")
            if parsed_or_text(as_text(arguments) or "{}") != call.input and not (
                arguments == payload.get("arguments") and not isinstance(arguments, str)
            ):
                differences.append(Difference("arguments", call.input, arguments or None))
            differences += (
                Difference(f"tool {key}", payload[key], copy.get(key))
                for key in ("identifier", "type")
                if payload.get(key) and copy.get(key) != payload[key]
            )
        return differences

    @cached_property
    def _payloads(self) -> dict[str, Object]:
        """The lists are cumulative, so each is read from its end, and only as far as it is new."""
        new: dict[int, set[str]] = {}
        for call_id, announcements in self._shown.announcements.items():
            new.setdefault(announcements[0].seq, set()).add(call_id)
        payloads: dict[str, Object] = {}
        for seq, wanted in new.items():
            for payload in reversed(as_list(self._data(seq).get("toolsCalling"))):
                if (key := as_text(as_object(payload).get("id")) or "") in wanted:
                    payloads[key] = payload
                    wanted.remove(key)
                    if not wanted:
                        break
        return payloads

    def of_result(self, call_id: str, row: Object) -> list[Difference]:
        results, found = self._shown.results.get(call_id), row.get("content") or None
        seq, result = results[-1] if results else (None, None)
        data = self._data(seq) if seq is not None else {}
        expected, call = data.get("content") or None, self._facts.calls.get(call_id)
        differences = []
        # The host uploads a result's images, and puts links in their place.
        is_uploaded = call and call.attachments and "![" in (as_text(found) or "")
        if found != expected and not is_uploaded:
            ours, theirs = ((as_text(value) or "").strip() for value in (found, expected))
            printed = call.result.strip() if call and self._is_indirect else None
            if ours != theirs and not (printed and printed == ours):
                differences.append(Difference("result", theirs or None, ours or None, None, seq))
        if "tool states" in self._lacks:
            return differences
        error = row.get("pluginError") or None
        if result and result.failed:
            if error is None or (
                expected and as_object(error).get("message") not in (found, expected)
            ):
                differences.append(Difference("failure", {"message": expected}, error, None, seq))
        elif error and not any(earlier.event.failed for earlier in results or ()):
            differences.append(Difference("failure", None, error, None, seq))
        state, stored = self._snapshots.get(call_id), row.get("pluginState") or None
        if final := as_object(data.get("pluginState")):
            state = (state or {}) | final
        if stored != state and not is_uploaded:
            # Another version of the adapter may well keep other things for a tool's card.
            is_minor = self._is_indirect and "todos" not in (state or as_object(stored))
            is_invented = stored and len(results or ()) < 2
            if not _holds(stored, state) if state else is_invented:
                severity: Severity | None = "warning" if is_minor else None
                differences.append(Difference("state", state or None, stored, severity, seq))
        return differences

    @cached_property
    def _snapshots(self) -> dict[str, Object]:
        """This is the last valid state that each call sent before its result."""
        shown = self._shown
        latest: dict[str, tuple[int, Object]] = {}
        for seq, event in enumerate(shown.events):
            data = event["data"]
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
