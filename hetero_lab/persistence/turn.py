"""One assistant row in the making, in the main conversation or in a thread."""

from typing import Any

from hetero_lab.adapters.javascript import as_key, concatenated, picked
from hetero_lab.persistence.contract import Intent
from hetero_lab.values import Object, as_count, as_text

_PAYLOAD_KEYS = ("apiName", "arguments", "id", "identifier", "type")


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
        for field, pieces in self.pieces.items():
            if len(pieces) > 1:
                pieces[:] = [concatenated(pieces)]
            if pieces and pieces[0]:
                texts[field] = pieces[0]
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
