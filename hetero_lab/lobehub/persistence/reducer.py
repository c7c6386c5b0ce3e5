"""LobeHub's main reducer: unified events to intents."""

from collections.abc import Iterable, Sequence
from typing import Any

from hetero_lab._util.javascript import as_key, as_number, picked, truthy
from hetero_lab._util.values import Object, as_list, as_object, as_text
from hetero_lab.adapters.contract import Event
from hetero_lab.lobehub.persistence.contract import AGENT_ID, TOPIC_ID, Intent
from hetero_lab.lobehub.persistence.turns import (
    Ids,
    SubagentReducer,
    Turn,
    tool_result_intent,
    tool_state_intent,
)
from hetero_lab.lobehub.persistence.writer import is_echo


class MainReducer:
    def __init__(self, first_id: int = 0, *, streams: bool = False) -> None:
        self._ids = Ids(first_id)
        self._streams = streams
        self._subagents = SubagentReducer(self._ids, streams=streams)
        self._spine = f"msg_{first_id}"  # the parent of the next ordinary step
        self._last_tool: str | None = None
        self._origin: Object = {}  # model and provider
        self._begin_turn(self._spine, None)

    @property
    def next_id(self) -> int:
        return self._ids.messages + 1

    def reduce_all(self, events: Sequence[Event]) -> Iterable[Sequence[Intent]]:
        return map(self.reduce, events)

    def finish(self) -> None:
        pass

    def reduce(self, event: Event) -> Sequence[Intent]:
        kind, data = event["type"], event["data"]
        if "subagent" in data and is_subagent_scoped(data):
            return self._subagents.reduce(kind, data, self._turn.row_id)
        if kind == "stream_chunk":
            voice = data.get("chunkType")
            if voice in ("text", "reasoning") and not ("snapshotMode" in data or self._streams):
                # A short cut through `_on_text`, as most events are this.
                field = "content" if voice == "text" else "reasoning"
                piece = data.get(field)
                if isinstance(piece, str):
                    self._turn.pieces[field].append(piece)
                return ()
            return self._on_chunk(data)
        if kind == "stream_start":
            return self._on_new_step(data) if truthy(data.get("newStep")) else self._on_start(data)
        if kind == "tool_result" and as_key(data.get("toolCallId")):
            return [tool_result_intent(data), *self._subagents.on_tool_result(data)]
        if kind == "step_complete" and data.get("phase") == "turn_metadata":
            return self._on_metadata(data)
        if kind in ("agent_runtime_end", "error"):
            return self._on_terminal(data if kind == "error" else None)
        return ()

    def _begin_turn(self, row_id: str, key: str | None) -> None:
        self._turn, self._turn_key = Turn(row_id), key
        self._tool_ids: set[Any] = set()
        self._snapshots: dict[str, float] = {}

    def _persist(self, fields: Object) -> list[Intent]:
        intent = {"kind": "persistAssistant", "messageId": self._turn.row_id, **fields}
        return [intent] if fields else []

    def _note_origin(self, data: Object) -> Object:
        given = {key: data[key] for key in ("model", "provider") if truthy(data.get(key))}
        self._origin |= given
        return given

    def _on_start(self, data: Object) -> list[Intent]:
        if self._turn_key is None:
            self._turn_key = as_text(data.get("messageId"))
        return self._persist(self._note_origin(data))

    def _on_new_step(self, data: Object) -> list[Intent]:
        key, signal = as_text(data.get("messageId")), data.get("externalSignal")
        if key is not None and key == self._turn_key:
            return []
        intents = self._persist(self._turn.written() | self._origin)
        self._begin_turn(self._ids.message(), key)
        create = {
            "kind": "createAssistant",
            "messageId": self._turn.row_id,
            "parentId": self._spine,
            "agentId": AGENT_ID,
            "topicId": TOPIC_ID,
            **self._origin,
        }
        if key is not None:
            create["mainMessageId"] = key
        if truthy(signal):
            create |= {"signal": signal, "parentId": self._last_tool or self._spine}
        else:
            self._spine = self._turn.row_id
        intents.append(create)
        return intents

    def _on_chunk(self, chunk: Object) -> list[Intent]:
        kind = chunk.get("chunkType")
        if kind == "tools_calling" and (tools := as_list(chunk.get("toolsCalling"))):
            batch = self._turn.tool_batch(tools, self._tool_ids, self._ids)
            if batch["tools"]:
                self._last_tool = batch["tools"][-1]["toolMessageId"]
            self._spine = self._turn.row_id
            return [batch]
        if kind == "text" or kind == "reasoning":
            return self._on_text("content" if kind == "text" else "reasoning", chunk)
        update = tool_state_intent(chunk) if kind == "tool_state" else None
        return [update] if update else []

    def _on_text(self, field: str, chunk: Object) -> list[Intent]:
        piece, pieces = chunk.get(field), self._turn.pieces[field]
        if not isinstance(piece, str):
            return []
        is_snapshot = chunk.get("snapshotMode") == "replace"
        sequence = as_number(chunk.get("snapshotSeq")) if is_snapshot else None
        if sequence is not None:
            if sequence <= self._snapshots.get(field, 0):
                return []
            self._snapshots[field] = sequence
            pieces.clear()
        elif not piece:
            return []
        pieces.append(piece)
        if not self._streams:
            return []
        return [self._turn.streamed(field, piece, replace=sequence is not None)]

    def _on_metadata(self, data: Object) -> list[Intent]:
        if not self._note_origin(data) and not truthy(data.get("usage")):
            return []
        values = picked(data, "model", "provider", "usage")
        return [{"kind": "recordUsage", "messageId": self._turn.row_id, **values}]

    def _on_terminal(self, error: Object | None) -> list[Intent]:
        fields = self._turn.written() | self._origin
        echo = error is not None and is_echo(fields.get("content", ""), error, "AuthRequired")
        intents = self._persist(fields | {"content": ""} if echo else fields)
        if error is not None:
            failure = {"kind": "setError", "errorData": error, "clearContent": echo}
            intents.append(failure | {"messageId": self._turn.row_id})
        for pieces in self._turn.pieces.values():
            pieces.clear()
        return intents + self._subagents.close_all()


def is_subagent_scoped(data: Object) -> bool:
    return isinstance(as_object(data.get("subagent")).get("parentToolCallId"), str)
