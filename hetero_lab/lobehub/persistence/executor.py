"""LobeHub's desktop executor: which events are reduced, which reach the UI, and how a run ends."""

from collections import deque
from collections.abc import Sequence
from datetime import datetime

from hetero_lab._util.javascript import as_key, truthy
from hetero_lab._util.values import Object, as_object, as_text
from hetero_lab.adapters.contract import Event
from hetero_lab.lobehub.persistence.database import Database, History, Write
from hetero_lab.lobehub.persistence.reducer import (
    MainReducer,
    Reducer,
    ReducerSource,
    is_subagent_scoped,
)
from hetero_lab.lobehub.persistence.writer import Writer, is_echo, row_error

__all__ = ["Executor", "Write"]

_MADE_UP_ENDING = {"type": "agent_runtime_end", "stepIndex": 0, "data": {}}
_INTERVENTIONS = ("agent_intervention_request", "agent_intervention_response")


class Executor:
    """One run. `messages` is the database, so until `finish` it lacks what is still queued."""

    def __init__(
        self,
        agent: str,
        *,
        now: datetime,
        reducer: ReducerSource | None = None,
        first_id: int = 0,
        history: bool = False,
    ) -> None:
        self._database = database = Database(keep_writes=history)
        self.messages, self.threads = database.messages, database.threads
        self.writes, self.lost_writes = database.writes, database.lost_writes
        self.created_by = database.created_by
        self.forwarded: list[int] = []
        self.process_error: str | None = None
        self.history = History() if history else None

        seed = f"msg_{first_id}"
        row = {"id": seed, "role": "assistant", "content": "...", "parentId": "msg_user"}
        self.messages[seed], self.created_by[seed] = row, None
        self._agent = agent
        self._writer = Writer(agent, seed, database, self.history)
        self._reducer: Reducer = (
            reducer.start(first_id, now=now, streams=history)
            if reducer
            else MainReducer(first_id, streams=history)
        )
        self._count = 0
        self._held: tuple[int | None, Event] = (None, _MADE_UP_ENDING)
        # Events that the executor itself acts on, in step with the intents around them.
        self._cues: deque[tuple[int, Event]] = deque()

    @property
    def next_id(self) -> int:
        return self._reducer.next_id

    def feed(self, events: Sequence[Event]) -> None:
        seqs, reduced = self._route(events)
        writer, cues = self._writer, self._cues
        for seq, intents in zip(seqs, self._reducer.reduce_all(reduced), strict=True):
            if intents:
                while cues and cues[0][0] <= seq:
                    self._take_cue(*cues.popleft())
                writer.cause = writer.position = seq
                writer.apply(intents)
        while cues:
            self._take_cue(*cues.popleft())

    def _route(self, events: Sequence[Event]) -> tuple[list[int], list[Event]]:
        """The events for the reducer, and their sequence numbers."""
        seqs: list[int] = []
        reduced: list[Event] = []
        forwarded, cues = self.forwarded, self._cues
        for seq, event in enumerate(events, self._count):
            try:
                kind, data = event["type"], event["data"]
            except (KeyError, TypeError):
                kind, data = as_object(event).get("type"), None
            if not isinstance(data, dict):
                data = {}
                event = {"type": kind, "data": data}
            if kind == "stream_chunk":
                if data.get("chunkType") != "tool_state" and not data.get("subagent"):
                    forwarded.append(seq)
            elif kind == "stream_start":
                # Each turn of Codex's app-server is a run to the app, with its own first row.
                if self._agent == "codex" and self._held[0] is not None and not data.get("newStep"):
                    seqs.append(self._held[0])
                    reduced.append(self._held[1])
                    self._held = (None, _MADE_UP_ENDING)
                    event = event | {"data": data | {"newStep": True}}
                forwarded.append(seq)
                cues.append((seq, event))
            elif kind != "tool_result" and not (
                kind == "step_complete" and data.get("phase") == "turn_metadata"
            ):
                if kind in ("agent_runtime_end", "error"):
                    self._held = (seq, event)
                elif kind in _INTERVENTIONS:
                    cues.append((seq, event))
                elif kind != "stream_retry":
                    if kind == "tool_start" and "toolCallId" in data:
                        cues.append((seq, event))
                    if not data.get("subagent"):
                        forwarded.append(seq)
                continue
            seqs.append(seq)
            reduced.append(event)
        self._count += len(events)
        return seqs, reduced

    def _take_cue(self, seq: int, event: Event) -> None:
        kind, data, writer = event["type"], event["data"], self._writer
        if kind == "stream_start":
            writer.session_id = as_text(data.get("sessionId")) or writer.session_id
            opens_first_turn = writer.turn_key is None and not truthy(data.get("newStep"))
            if opens_first_turn and not is_subagent_scoped(data):
                writer.turn_key = as_text(data.get("messageId"))
            return
        call_id = as_key(data.get("toolCallId"))
        writer.cause = writer.position = seq
        if kind == "tool_start":
            writer.reopen_call(call_id)
        elif kind == "agent_intervention_request":
            writer.set_intervention(call_id, "pending")
        elif data.get("cancelled") and data.get("cancelReason") != "user_cancelled":
            writer.set_intervention(call_id, "rejected")

    def finish(self, process_error: str | None = None) -> None:
        """`process_error` is the message for a non-zero exit or a failed spawn."""
        seq, terminal = self._held
        self.process_error = process_error
        self._writer.position = self._count - 1
        failed = terminal["type"] == "error"
        if process_error is not None:
            self._writer.cause = seq if failed else None
            self._abort(terminal["data"] if failed else {"message": process_error})
        else:
            self._writer.cause = seq
            for intents in self._reducer.reduce_all([terminal]):
                self._writer.apply(intents)
            self._database.drain()
            if seq is not None and not failed:
                self.forwarded.append(seq)
        self._reducer.finish()

    def _abort(self, error: Object) -> None:
        """Only the main text and the error are saved; reasoning and subagent text are lost."""
        writer = self._writer
        self._database.drain()
        text = self._unsaved_text()
        echo = is_echo(text, row_error(self._agent, error)["body"], "auth_required")
        if text and not echo:
            writer.write("updateMessage", writer.assistant, {"content": text}, True)
        failure = {"kind": "setError", "errorData": error, "clearContent": echo}
        writer.apply([failure | {"messageId": writer.assistant}])

    def _unsaved_text(self) -> str:
        """The app reads it from the reducer's state. Asking what a clean end would save needs
        no knowledge of that state, so it works for the user's reducer too."""
        (intents,) = self._reducer.reduce_all([_MADE_UP_ENDING])
        saves = (intent for intent in intents if intent["kind"] == "persistAssistant")
        return as_text(next(saves, {}).get("content")) or ""
