"""The writer turns a reducer's intents into database writes.

Intents are LobeHub's, with two shorthands that keep a long step from costing its square:

- `streamContent` has a `piece` to add to its `field` ("content" or "reasoning"), or with
  `replace` to put in its place, instead of all the text so far.
- `persistToolBatch` may leave out the first `kept` tools, which the assistant's previous batch
  listed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hetero_lab._util.javascript import (
    as_key,
    either,
    matches,
    non_null,
    picked,
    regex,
    trim,
    truthy,
)
from hetero_lab._util.values import Object, as_text
from hetero_lab.lobehub.adapters.sign_in import GUIDES
from hetero_lab.lobehub.persistence.database import Database, History

Intent = dict[str, Any]

_OPERATION_ID = "op_1"
_TRANSPORTS = {
    "claude-code-sdk": "claude-code",
    "codex-app-server": "codex",
    "cursor-acp": "cursor",
}
_GUIDE_KEYS = ("agentType", "code", "docsUrl", "installCommands")


@dataclass(slots=True)
class _Call:
    row_id: str
    thread_id: str | None
    has_result: bool = False
    snapshot: int = 0


class Writer:
    def __init__(self, agent: str, seed: str, database: Database, history: History | None) -> None:
        self.assistant = seed
        self.session_id: str | None = None
        self.turn_key: str | None = None
        self.cause: int | None = None  # the event behind the writes that follow
        self.position = -1  # when the window shows them: later, for a held terminal event
        self._agent, self._database, self._history = agent, database, history
        self._calls: dict[Any, _Call] = {}  # one map for all scopes, never cleared
        self._tools: dict[str, tuple[list[Object], list[Object]]] = {}
        if history:
            history.record_write(-1, "createMessage", seed, database.messages[seed])

    def apply(self, intents: Sequence[Intent]) -> None:
        for intent in intents:
            if handler := self._HANDLERS.get(intent["kind"]):
                handler(self, intent)

    def write(self, operation: str, row_id: str, patch: Object, direct: object) -> None:
        """Main-scope writes wait in the queue. A `direct` one overtakes them."""
        if self._history:
            self._history.record_write(self.position, operation, row_id, patch)
        if direct:
            self._database.apply((operation, row_id, patch, self.cause))
        else:
            self._database.enqueue((operation, row_id, patch, self.cause))

    def reopen_call(self, call_id: Any) -> None:
        if call := self._calls.get(call_id):
            call.has_result = False

    def set_intervention(self, call_id: Any, status: str) -> None:
        if call := self._calls.get(call_id):
            patch = {"pluginIntervention": {"status": status}}
            self.write("updateToolMessage", call.row_id, patch, call.thread_id)

    def _provenance(self, intent: Intent) -> Object:
        """The `metadata` field that ties a row to the CLI's own ids, if any is known."""
        message_id = intent.get("subagentMessageId") if intent.get("threadId") else self.turn_key
        metadata: Object = {"heteroSessionId": self.session_id} if self.session_id else {}
        if message_id:
            metadata["heteroMessageId"] = message_id
        return {"metadata": metadata} if metadata else {}

    def _create_assistant(self, intent: Intent) -> None:
        self.assistant, self.turn_key = intent["messageId"], intent.get("mainMessageId")
        row = {
            "id": self.assistant,
            "role": "assistant",
            "content": "",
            **picked(intent, "parentId", "model", "provider"),
            **self._provenance(intent),
        }
        if "signal" in intent:
            row.setdefault("metadata", {})["signal"] = intent["signal"]
        self.write("createMessage", self.assistant, row, False)

    def _persist(self, intent: Intent) -> None:
        patch = _with_texts(picked(intent, "model", "provider"), intent)
        self.write("updateMessage", intent["messageId"], patch, intent.get("threadId"))

    def _stream(self, intent: Intent) -> None:
        if self._history:
            text = intent["field"], intent["piece"], intent["replace"]
            self._history.record_text(self.position, intent["messageId"], *text)

    def _persist_tool_batch(self, intent: Intent) -> None:
        """Register the tools on the assistant, create their rows, then link the two."""
        assistant, thread_id = intent["assistantMessageId"], intent.get("threadId")
        payloads, linked = self._tools.get(assistant, ([], [])) if intent.get("kept") else ([], [])
        entries = intent["tools"]
        payloads = payloads + [entry["payload"] for entry in entries]
        self.write("updateMessage", assistant, _with_texts({"tools": payloads}, intent), thread_id)
        linked = linked.copy()
        for entry in entries:
            if entry.get("isNew"):
                self._create_tool_row(entry["toolMessageId"], entry["payload"], intent)
            linked.append({**entry["payload"], "result_msg_id": entry["toolMessageId"]})
        self.write("updateMessage", assistant, _with_texts({"tools": linked}, intent), thread_id)
        self._tools[assistant] = payloads, linked

    def _create_tool_row(self, row_id: str, payload: Object, batch: Intent) -> None:
        call_id, thread_id = as_key(payload.get("id")), batch.get("threadId")
        row = {
            "id": row_id,
            "role": "tool",
            "content": "",
            "parentId": batch["assistantMessageId"],
            "tool_call_id": call_id,
            "plugin": picked(payload, "apiName", "arguments", "identifier", "type"),
            **self._provenance(batch),
        }
        if thread_id:
            row["threadId"] = thread_id
        self._calls[call_id] = _Call(row_id, thread_id)
        self.write("createMessage", row_id, row, thread_id)

    def _call_for(self, intent: Intent) -> _Call | None:
        call = self._calls.get(as_key(intent.get("toolCallId")))
        return call if call and (intent.get("threadId") or not call.thread_id) else None

    def _resolve_tool_result(self, intent: Intent) -> None:
        if call := self._call_for(intent):
            call.has_result = True
            patch = {"content": intent.get("content", "")}
            if intent.get("isError"):
                patch["pluginError"] = {"message": patch["content"]}
            if truthy(intent.get("pluginState")):
                patch["pluginState"] = intent["pluginState"]
            self.write("updateToolMessage", call.row_id, patch, intent.get("threadId"))

    def _update_tool_state(self, intent: Intent) -> None:
        call = self._call_for(intent)
        if call and not call.has_result and intent["snapshotSeq"] > call.snapshot:
            call.snapshot = intent["snapshotSeq"]
            metadata = {
                "heterogeneousToolStateOperationId": _OPERATION_ID,
                "heterogeneousToolStateSeq": call.snapshot,
            }
            patch = {"pluginState": intent["pluginState"], "metadata": metadata}
            self.write("updateToolMessage", call.row_id, patch, intent.get("threadId"))

    def _record_usage(self, intent: Intent) -> None:
        patch = {key: intent[key] for key in ("usage", "model", "provider") if intent.get(key)}
        patch |= self._provenance(intent)
        self.write("updateMessage", intent["messageId"], patch, intent.get("threadId"))

    def _set_error(self, intent: Intent) -> None:
        if intent.get("clearContent"):
            self.write("updateMessage", intent["messageId"], {"content": ""}, True)
        error = row_error(self._agent, intent["errorData"])
        self.write("updateMessage", intent["messageId"], {"error": error}, True)

    def _create_thread(self, intent: Intent) -> None:
        self._database.drain()
        metadata = picked(intent, "sourceToolCallId", "subagentType")
        thread = {
            "id": intent["threadId"],
            "type": "isolation",
            "status": "processing",
            "metadata": metadata | {"operationId": _OPERATION_ID},
            **picked(intent, "title", "sourceMessageId"),
        }
        self.write("createThread", intent["threadId"], thread, True)

    def _create_message(self, intent: Intent) -> None:
        self._database.drain()
        row = {"id": intent["messageId"], **picked(intent, "role", "content", "parentId")}
        row |= non_null(threadId=intent.get("threadId")) | self._provenance(intent)
        self.write("createMessage", intent["messageId"], row, True)

    def _finalize_thread(self, intent: Intent) -> None:
        self.write("updateThread", intent["threadId"], {"status": "active"}, True)

    # Not bound methods: that cycle would keep each run in memory until a collection.
    _HANDLERS: ClassVar[dict[str, Callable[["Writer", Intent], None]]] = {
        "createAssistant": _create_assistant,
        "persistAssistant": _persist,
        "persistContent": _persist,
        "streamContent": _stream,
        "persistToolBatch": _persist_tool_batch,
        "resolveToolResult": _resolve_tool_result,
        "updateToolState": _update_tool_state,
        "recordUsage": _record_usage,
        "setError": _set_error,
        "createThread": _create_thread,
        "createMessage": _create_message,
        "finalizeThread": _finalize_thread,
    }


def _with_texts(patch: Object, intent: Intent) -> Object:
    if "content" in intent:
        patch["content"] = intent["content"]
    if "reasoning" in intent:
        patch["reasoning"] = {"content": intent["reasoning"]}
    return patch


def auth_guide_applies(agent: str, message: str) -> bool:
    """Whether the executor shows the sign-in guide for this message, whatever the adapter said."""
    guide = GUIDES.get(_TRANSPORTS.get(agent, agent))
    return guide is not None and matches(guide.pattern, message)


def row_error(agent: str, data: Object) -> Object:
    message = as_text(data.get("message"))
    if message is not None and auth_guide_applies(agent, message):
        agent = _TRANSPORTS.get(agent, agent)
        guide = GUIDES[agent]
        body = {
            "agentType": agent,
            "code": "auth_required",
            "command": guide.command,
            "docsUrl": guide.docs_url,
            "message": guide.message,
            "stderr": message,
        }
    elif message is not None and any(key in data for key in _GUIDE_KEYS):
        body = data
    else:
        body = {"message": message or "Agent execution failed"}
    return {"type": "AgentRuntimeError", "message": body["message"], "body": body}


def is_echo(text: str, error: Object, auth_code: str) -> bool:
    """The reducer and the executor spell the code for a sign-in error differently."""
    if not truthy(error.get("clearEchoedContent")) and error.get("code") != auth_code:
        return False
    reported = _collapsed(as_text(either(error.get("stderr"), error.get("message"))) or "")
    return bool(reported) and reported == _collapsed(text)


def _collapsed(text: str) -> str:
    return trim(regex(r"\s+").sub(" ", text))
