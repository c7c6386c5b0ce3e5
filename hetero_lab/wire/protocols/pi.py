"""This reads `pi --mode json`, which says most things several times."""

from collections.abc import Callable, Iterator
from typing import ClassVar

from hetero_lab._util.values import Object, as_count, as_object, as_text, objects_in
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Incident, Step, Terminal, Usage, Voice
from hetero_lab.wire.outcome import Exit, cause_of, status_in
from hetero_lab.wire.protocol import Fragment, Lines, Words
from hetero_lab.wire.protocols.bases import StepwiseReader, label_of, text_of, texts
from hetero_lab.wire.reader import WireReader, text_and_attachments

_OWN_TYPES = """
    agent_start agent_end agent_settled turn_start turn_end message_update tool_execution_start
    tool_execution_update tool_execution_end auto_retry_start auto_retry_end entry_appended
    compaction_start compaction_end auto_compaction_start auto_compaction_end queue_update
    session_info_changed thinking_level_changed
"""
_TYPES = tuple(_OWN_TYPES.split())
_VOICES: dict[str | None, Voice] = {"text": "text", "thinking": "reasoning"}


class PiReader(StepwiseReader):
    agent_types = ("pi",)
    opening_kinds = ("agent_start",)
    terminal_start = r'"type": ?"agent_(?:end|settled)"'
    hints: ClassVar = {
        "ending-wrong": "Pi exits 0 and prints the same `agent_settled` after a failure. Read "
        "`stopReason` and `errorMessage` of the last assistant message. `agent_end` also comes "
        "before each retry.",
        "ending-contradicts": "Pi exits 0 after a failure. Read `stopReason` of the last message.",
        "text-duplicated": "Text is in the deltas, and again in `text_end`, `message_end`, "
        "`turn_end` and `agent_end`.",
        "usage-wrong": "Usage is final only in `message_end`, and `input` leaves the cache out.",
        "message-abandoned": "A failed attempt ends with `stopReason: error`, and a retry says its "
        "text again.",
    }
    words = Words(
        keys="""
            type version id timestamp cwd message messages role content text thinking name arguments
            model provider api usage input output cacheRead cacheWrite reasoning totalTokens cost
            total stopReason responseId errorMessage assistantMessageEvent contentIndex delta
            toolCall toolCallId toolName args partialResult result details isError toolResults
            willRetry aborted attempt maxAttempts delayMs success finalError
        """,
        data_keys="arguments args details",
        tool_keys="command path",
        code_keys="attempt contentIndex maxAttempts version",
        enums={
            "type": f"""{_OWN_TYPES} session message_start message_end text thinking image toolCall
                text_start text_delta text_end thinking_start thinking_delta thinking_end
                toolcall_start toolcall_delta toolcall_end""",
            "role": "system user assistant toolResult",
            "stopReason": "pending stop length toolUse error aborted",
            **dict.fromkeys(("name", "toolName"), "bash edit find grep ls read write"),
        },
        phrases=(r"\A[45][0-9]{2}(?= )", r"\AConnection error\."),
    )

    @classmethod
    def fits(cls, value: Object) -> bool:
        kind = value.get("type")
        if kind in ("message_start", "message_end"):  # Anthropic's API has a `message_start` too
            return "timestamp" in as_object(value.get("message")) or kind == "message_end"
        return kind in _TYPES or (kind == "session" and "cwd" in value)

    @classmethod
    def label(cls, value: Object) -> str:
        return label_of(*_kind(value))

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        kind, detail = _kind(value)
        if kind == "tool_execution_update":
            return kind
        return detail if detail and detail.endswith("_delta") else None

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        start = end = None
        for line, value in lines:
            kind, detail = _kind(value)
            if kind == "session":
                yield None, line
            elif (kind, detail) == ("message_start", "assistant"):
                start = line
            elif start and (
                kind == "message_update" or (kind, detail) == ("message_end", "assistant")
            ):
                yield line, start
                end = line
            elif end and kind in ("agent_end", "agent_settled", "tool_execution_end"):
                yield line, end

    @classmethod
    def calls_named(cls, value: Object) -> list[str]:
        event = as_object(value.get("assistantMessageEvent"))
        message, call = as_object(value.get("message")), as_object(event.get("toolCall"))
        return texts(value.get("toolCallId"), message.get("toolCallId"), (call or event).get("id"))

    @classmethod
    def input_deltas(cls, lines: Lines) -> list[list[Fragment]]:
        groups: list[list[Fragment]] = []
        for line, value in lines:
            event = as_object(value.get("assistantMessageEvent"))
            if event.get("type") == "toolcall_start":
                groups.append([])
            elif groups and event.get("type") == "toolcall_delta" and as_text(event.get("delta")):
                groups[-1].append(Fragment(line, event, "delta"))
        return list(filter(None, groups))

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._streaming: Step | None = None
        self._outcome: Terminal | None = None  # how the turn ends if its latest message is the last
        self._has_ended = False  # by an `agent_end`, which is the last line in older versions
        self._addressed: str | None = None

    def _address(self, value: Object) -> tuple[str, str | None]:
        if value.get("type") != "message_update":
            self._addressed = as_text(as_object(value.get("message")).get("responseId"))
        return MAIN, self._addressed

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind, facts = value.get("type"), self._facts
        if kind == "message_update":
            self._on_update(line, as_object(value.get("assistantMessageEvent")))
        elif kind in ("message_start", "message_end"):
            self._on_message(line, as_object(value.get("message")), ends=kind == "message_end")
        elif kind in ("tool_execution_start", "tool_execution_update"):
            self._on_progress(line, value)
        elif kind == "tool_execution_end":
            self._on_result(line, value, as_object(value.get("result")))
        elif kind == "session":
            return self._opens_another_run(line, value.get("id"))
        elif kind in ("agent_start", "agent_end"):
            self._open_turn(line)
            self._has_ended = kind == "agent_end" and not value.get("willRetry")
        elif kind == "auto_retry_start":
            self._has_ended = False
            text, attempt = as_text(value.get("errorMessage")) or "", as_count(value.get("attempt"))
            facts.retries.append(Incident(line, text, attempt=attempt))
        elif kind == "agent_settled":
            end = self._end_at(line)
            self._end_turn(end._replace(ending="interrupted") if value.get("aborted") else end)
            self._outcome = self._streaming = None
        elif kind in ("compaction_end", "auto_compaction_end") and value.get("result"):
            self._note_compaction(line, as_count(as_object(value["result"]).get("tokensBefore")))
        elif kind not in _TYPES:
            self._unknown(line, value)
        return None

    def _message(self, line: int) -> Step:
        if self._streaming is None:
            self._streaming = self._begin_step(line, "an assistant message starts")
            self._streaming.state = "abandoned"  # until its message_end
        self._streaming.last_line = line
        return self._streaming

    def _on_update(self, line: int, event: Object) -> None:
        step, index = self._message(line), as_count(event.get("contentIndex"))
        block, _, phase = (as_text(event.get("type")) or "").partition("_")
        if voice := _VOICES.get(block):
            if phase == "delta" and (text := as_text(event.get("delta"))):
                self._delta((step, index), voice, step, line, text)
        elif block == "toolcall" and phase != "delta":
            self._on_call(line, step, as_object(event.get("toolCall")) or event)

    def _on_message(self, line: int, message: Object, *, ends: bool) -> None:
        role = message.get("role")
        if role == "assistant":
            self._streaming = self._streaming if ends else None
            step = self._message(line)
            step.message_id = as_text(message.get("responseId")) or step.message_id
            step.model = as_text(message.get("model"))
            self._facts.model = self._facts.model or step.model
            if ends:
                self._streaming = None
                self._on_reply(line, step, message)
        elif role == "toolResult" and ends:
            self._on_result(line, message, message)
        elif role == "user" and ends:
            turn = self._open_turn(line)
            turn.prompt = turn.prompt or text_of(message.get("content"))

    def _on_reply(self, line: int, step: Step, message: Object) -> None:
        blocks, reason = objects_in(message.get("content")), message.get("stopReason")
        has_failed = reason in ("error", "aborted")
        for index, block in enumerate(blocks):
            kind = as_text(block.get("type"))
            if (voice := _VOICES.get(kind)) and (text := as_text(block.get(kind or ""))):
                self._block((step, index), voice, step, line, text)
            elif kind == "toolCall":
                self._on_call(line, step, block, is_run=not has_failed)
        counts = as_object(message.get("usage"))
        self._spend(step, _usage(line, counts), as_object(counts.get("cost")).get("total"))
        if not has_failed:
            step.state, self._outcome = "complete", Terminal(line, "completed")
            if reason == "length":
                self._cut_at_limit(line)
            return
        step.state, step.usage = "abandoned" if blocks else "synthetic", None
        text = as_text(message.get("errorMessage")) or ""
        status = status_in(text)
        ending = "interrupted" if reason == "aborted" else cause_of(text, status)
        self._outcome = Terminal(line, ending, text, first_said=line, status=status)

    def _on_call(self, line: int, step: Step, block: Object, *, is_run: bool = True) -> None:
        """Pi prints a call three times: at its start, at its end and in its message."""
        if not (call_id := as_text(block.get("id"))):
            return
        call, arguments = self._facts.calls.get(call_id), block.get("arguments")
        if call is None or call.step is not step:
            name = as_text(block.get("name") or block.get("toolName"))
            call = self._start_call(call_id, name, step, line, arguments)
        elif call.input is None and arguments is not None:
            call.input, call.input_line = arguments, line
        call.is_optional = not is_run or call.input is None

    def _on_progress(self, line: int, value: Object) -> None:
        call_id = as_text(value.get("toolCallId"))
        if call := self._facts.calls.get(call_id or ""):
            call.details[:] = [value]  # each one holds all the output so far
        elif call_id:
            name = as_text(value.get("toolName"))
            self._start_call(call_id, name, self._step(line), line, value.get("args"))

    def _on_result(self, line: int, value: Object, result: Object) -> None:
        call_id, strays = as_text(value.get("toolCallId")), self._facts.stray_results
        if strays and strays[-1].call_id == call_id:
            return
        failed = bool(value.get("isError"))
        text, attachments = text_and_attachments(result.get("content"))
        if call := self._finish_call(call_id, line, failed=failed, content=text, raw=result):
            call.attachments = attachments

    def _end_at(self, line: int) -> Terminal:
        return self._with_totals((self._outcome or Terminal(line, "completed"))._replace(line=line))

    def _infer_end(self, process: Exit, stderr: Callable[[], str], line: int) -> Terminal:
        end = self._end_at(line)
        if self._has_ended and self._outcome and not process.pending:
            return end
        inferred = super()._infer_end(process, stderr, line)
        return end._replace(ending=inferred.ending, text=inferred.text or end.text)


def _kind(value: Object) -> tuple[str | None, str | None]:
    detail = as_object(value.get("assistantMessageEvent")).get("type")
    role = as_object(value.get("message")).get("role")
    return as_text(value.get("type")), as_text(detail or role)


def _usage(line: int, counts: Object) -> Usage | None:
    keys = ("input", "output", "cacheRead", "cacheWrite", "reasoning")
    given, output, read, written, thought = (as_count(counts.get(key)) for key in keys)
    if given is None or output is None:
        return None
    return Usage(line, given + (read or 0) + (written or 0), output, read, written, thought)
