"""LobeHub's reducer turns unified events into intents, for the main chat and for subagents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from hetero_lab._util.javascript import (
    as_key,
    as_number,
    concatenated,
    head,
    non_null,
    picked,
    truthy,
)
from hetero_lab._util.values import Object, as_count, as_list, as_object, as_text
from hetero_lab.adapters.contract import Event
from hetero_lab.lobehub.persistence.writer import Intent, is_echo

AGENT_ID, TOPIC_ID = "agt_1", "tpc_1"
_PAYLOAD_KEYS = ("apiName", "arguments", "id", "identifier", "type")


class Reducer(Protocol):
    """The executor asks this of a reducer, whoever wrote it."""

    @property
    def next_id(self) -> int:
        """A number above that of every id it has allocated."""

    def reduce_all(self, events: Sequence[Event]) -> Iterable[Sequence[Intent]]:
        """Return the intents of each event."""

    def finish(self) -> None: ...


class ReducerSource(Protocol):
    label: str  # names it in a verdict

    def start(self, first_id: int, *, now: datetime, streams: bool) -> Reducer:
        """The seed is `msg_<first_id>`. `streamContent` intents are wanted only with `streams`."""

    def close(self) -> None:
        """Release any process. A later `start` reads the user's code afresh."""


class Ids:
    """Messages and threads are numbered apart, both from the seed's number."""

    def __init__(self, seed: int) -> None:
        self.messages = self.threads = seed

    def message(self) -> str:
        self.messages += 1
        return f"msg_{self.messages}"

    def thread(self) -> str:
        self.threads += 1
        return f"thd_{self.threads}"


class Turn:
    def __init__(self, row_id: str) -> None:
        self.row_id = row_id
        self.pieces: dict[str, list[str]] = {"content": [], "reasoning": []}
        self._tool_count = 0
        self._last_listed: list[Any] = []

    def written(self) -> Object:
        """The text and the reasoning so far, each only if there is some."""
        texts = {}
        for name, pieces in self.pieces.items():
            if len(pieces) > 1:
                pieces[:] = [concatenated(pieces)]
            if pieces and pieces[0]:
                texts[name] = pieces[0]
        return texts

    def streamed(self, field: str, piece: str, *, replace: bool = False) -> Intent:
        return {
            "kind": "streamContent",
            "messageId": self.row_id,
            "field": field,
            "piece": piece,
            "replace": replace,
        }

    def tool_batch(self, listed: list[Any], known: set[Any], ids: Ids) -> Intent:
        """Give a row to each listed tool that is not among the `known` ids, and add it to them."""
        fresh = []
        for tool in listed[self._unchanged_head(listed) :]:
            if isinstance(tool, dict) and (call_id := as_key(tool.get("id"))) not in known:
                known.add(call_id)
                payload = picked(tool, *_PAYLOAD_KEYS)
                fresh.append({"payload": payload, "toolMessageId": ids.message(), "isNew": True})
        kept, self._last_listed = self._tool_count, listed
        self._tool_count += len(fresh)
        return {
            "kind": "persistToolBatch",
            "assistantMessageId": self.row_id,
            "kept": kept,
            "tools": fresh,
            **self.written(),
        }

    def _unchanged_head(self, listed: list[Any]) -> int:
        """The list is cumulative and can hold thousands: skip what it shares with the last one."""
        last = self._last_listed
        count = len(last)
        shares = 0 < count <= len(listed) and listed[count - 1] is last[-1]
        return count if shares and listed[:count] == last else 0


def tool_state_intent(chunk: Object) -> Intent | None:
    call_id, state = as_text(chunk.get("toolCallId")), chunk.get("pluginState")
    sequence = as_count(chunk.get("snapshotSeq")) or 0
    is_snapshot = chunk.get("snapshotMode") == "replace" and sequence > 0
    if not (is_snapshot and call_id and isinstance(state, dict)):
        return None
    return {
        "kind": "updateToolState",
        "toolCallId": call_id,
        "pluginState": state,
        "snapshotSeq": sequence,
    }


def tool_result_intent(result: Object) -> Intent:
    content = result.get("content")
    intent = {
        "kind": "resolveToolResult",
        "toolCallId": result["toolCallId"],
        "content": "" if content is None else content,
        "isError": bool(result.get("isError")),
    }
    if "pluginState" in result:
        intent["pluginState"] = result["pluginState"]
    return intent


@dataclass
class _Run:
    thread_id: str
    turn: Turn
    message_id: Any  # the CLI's id for the turn
    tool_ids: set[Any] = field(default_factory=set)

    def scoped(self, intent: Intent) -> Intent:
        intent["threadId"] = self.thread_id
        return intent

    def provenance(self) -> Object:
        return non_null(subagentMessageId=self.message_id or None)


class SubagentReducer:
    def __init__(self, ids: Ids, *, streams: bool) -> None:
        self._ids, self._streams = ids, streams
        self._runs: dict[Any, _Run] = {}
        self._closed: set[Any] = set()
        self._parents: dict[Any, list[Any]] = {}  # by call id: the subagents that made the call

    def reduce(self, kind: str, data: Object, main_assistant: str) -> list[Intent]:
        if kind == "stream_chunk":
            return self._on_chunk(data, main_assistant)
        if kind == "tool_result":
            return self.on_tool_result(data)
        if kind == "step_complete" and data.get("phase") == "turn_metadata":
            return self._on_usage(data)
        return self.close_all() if kind in ("agent_runtime_end", "error") else []

    def _on_chunk(self, chunk: Object, main_assistant: str) -> list[Intent]:
        kind, context = chunk.get("chunkType"), chunk["subagent"]
        if kind == "tool_state":
            update = tool_state_intent(chunk)
            owner = update and self._owner(update["toolCallId"])
            return [owner.scoped(update)] if update and owner else []
        text_field = "content" if kind == "text" else "reasoning"
        piece = as_text(chunk.get(text_field)) if kind in ("text", "reasoning") else None
        tools = as_list(chunk.get("toolsCalling")) if kind == "tools_calling" else []
        if not (piece or tools) or context["parentToolCallId"] in self._closed:
            return []
        run, intents = self._enter(context, main_assistant)
        if piece:
            run.turn.pieces[text_field].append(piece)
            if self._streams:
                intents.append(run.scoped(run.turn.streamed(text_field, piece)))
        else:
            batch = run.turn.tool_batch(tools, run.tool_ids, self._ids)
            for tool in batch["tools"]:
                call_id = as_key(tool["payload"].get("id"))
                self._parents.setdefault(call_id, []).append(context["parentToolCallId"])
            intents.append(run.scoped(batch | run.provenance()))
        return intents

    def _enter(self, context: Object, main_assistant: str) -> tuple[_Run, list[Intent]]:
        parent, message_id = context["parentToolCallId"], context.get("subagentMessageId")
        run = self._runs.get(parent)
        if run is None:
            thread, prompt = self._open_thread(context, main_assistant)
            run = self._runs[parent] = _Run(thread["threadId"], Turn(prompt["messageId"]), None)
            intents = [thread, prompt]
        elif truthy(message_id) and as_key(message_id) != run.message_id:
            intents = self._save(run)
        else:
            return run, []
        assistant = self._message(run.thread_id, "assistant", "", run.turn.row_id)
        run.turn, run.message_id = Turn(assistant["messageId"]), as_key(message_id)
        return run, [*intents, assistant | picked(context, "subagentMessageId")]

    def _open_thread(self, context: Object, main_assistant: str) -> tuple[Intent, Intent]:
        spawn, thread_id = as_object(context.get("spawnMetadata")), self._ids.thread()
        description = head(as_text(spawn.get("description")) or "", 80)
        thread = {
            "kind": "createThread",
            "threadId": thread_id,
            "parentToolCallId": context["parentToolCallId"],
            "sourceToolCallId": context["parentToolCallId"],
            "sourceMessageId": main_assistant,
            "title": description or as_text(spawn.get("subagentType")) or "Subagent",
            "topicId": TOPIC_ID,
            **picked(spawn, "subagentType"),
        }
        prompt = as_text(spawn.get("prompt")) or ""
        return thread, self._message(thread_id, "user", prompt, main_assistant)

    def _message(self, thread_id: str, role: str, content: Any, parent_id: str) -> Intent:
        return {
            "kind": "createMessage",
            "messageId": self._ids.message(),
            "role": role,
            "content": content,
            "parentId": parent_id,
            "threadId": thread_id,
            "agentId": AGENT_ID,
            "topicId": TOPIC_ID,
        }

    def _save(self, run: _Run) -> list[Intent]:
        texts = run.turn.written()
        intent = {"kind": "persistContent", "messageId": run.turn.row_id, **texts}
        return [run.scoped(intent)] if texts else []

    def _owner(self, call_id: Any) -> _Run | None:
        """If several open subagents have made this call, it is the one that opened first."""
        runs = [self._runs[key] for key in self._parents.get(call_id, ()) if key in self._runs]
        return min(runs, key=lambda run: (len(run.thread_id), run.thread_id), default=None)

    def on_tool_result(self, result: Object) -> list[Intent]:
        """Handle a result of the main agent or of a subagent."""
        if not self._runs or not (call_id := as_key(result.get("toolCallId"))):
            return []
        if call_id in self._runs:
            return self._close(call_id, result.get("content"))
        owner = self._owner(call_id)
        return [owner.scoped(tool_result_intent(result))] if owner else []

    def _on_usage(self, data: Object) -> list[Intent]:
        run = self._runs.get(data["subagent"]["parentToolCallId"])
        if not run or not truthy(data.get("usage")):
            return []
        intent = {"kind": "recordUsage", "messageId": run.turn.row_id, **run.provenance()}
        return [run.scoped(intent | picked(data, "usage", "model", "provider"))]

    def close_all(self) -> list[Intent]:
        return [intent for parent in list(self._runs) for intent in self._close(parent, None)]

    def _close(self, parent: Any, report: Any) -> list[Intent]:
        run = self._runs.pop(parent)
        self._closed.add(parent)
        intents = self._save(run)
        if report:
            intents.append(self._message(run.thread_id, "assistant", report, run.turn.row_id))
        return [*intents, run.scoped({"kind": "finalizeThread"})]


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
