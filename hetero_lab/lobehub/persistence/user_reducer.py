"""The user's own reducer, from a JavaScript or TypeScript module."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab._util.javascript import iso_time
from hetero_lab.adapters.contract import Event, brief
from hetero_lab.adapters.javascript import SUFFIXES, Remote, Runner, existing_file
from hetero_lab.lobehub.persistence.reducer import (
    AGENT_ID,
    TOPIC_ID,
    Reducer,
    ReducerSource,
)
from hetero_lab.lobehub.persistence.writer import Intent

# The fields without which an intent cannot be applied.
_REQUIRED: dict[str, dict[str, type]] = {
    "createAssistant": {"messageId": str},
    "createMessage": {"messageId": str},
    "createThread": {"threadId": str},
    "finalizeThread": {"threadId": str},
    "persistAssistant": {"messageId": str},
    "persistContent": {"messageId": str},
    "persistToolBatch": {"assistantMessageId": str, "tools": list},
    "recordUsage": {"messageId": str},
    "setError": {"messageId": str, "errorData": dict},
    "streamContent": {"messageId": str},
    "updateToolState": {"pluginState": dict, "snapshotSeq": int},
}
_TOOL_ENTRY: dict[str, type] = {"payload": dict, "toolMessageId": str}


def reducer_source(path: str | os.PathLike[str]) -> ReducerSource:
    module = existing_file(path)
    if module.suffix not in SUFFIXES:
        raise TraceError(f"{os.fspath(path)}: a reducer must be a JavaScript or TypeScript module")
    return _ModuleSource(module)


class _ModuleSource:
    def __init__(self, module: Path) -> None:
        self.label = module.name
        self._runner = Runner(module)

    def start(self, first_id: int, *, now: datetime, streams: bool) -> Reducer:
        remote = self._runner.create(
            "createReducer",
            seed=first_id,
            now=iso_time(now),
            streams=streams,
            agentId=AGENT_ID,
            topicId=TOPIC_ID,
        )
        assert remote, "only an adapter can be declined"
        return _RemoteReducer(self.label, remote, first_id)

    def close(self) -> None:
        self._runner.close()


class _RemoteReducer:
    def __init__(self, label: str, remote: Remote, first_id: int) -> None:
        self.next_id = first_id + 1
        self._label, self._remote = label, remote

    def reduce_all(self, events: Sequence[Event]) -> list[list[Intent]]:
        replies = self._remote.ask_each(
            "reduce", events, lambda n: f"on a {events[n]['type']} event"
        )
        for event, reply in zip(events, replies, strict=True):
            if problem := reply.get("threw") or _first_flaw(reply["value"]["intents"]):
                self.finish()
                raise TraceError(f"{self._label} failed on the event {brief(event)}\n{problem}")
            self.next_id = reply["value"]["nextId"]
        return [reply["value"]["intents"] for reply in replies]

    def finish(self) -> None:
        self._remote.ask("release", "at the end of a run")


def _first_flaw(intents: list[Any]) -> str | None:
    for intent in intents:
        lacking = _lacking(intent, {"kind": str}) or _lacking(
            intent, _REQUIRED.get(intent["kind"], {})
        )
        if not lacking and intent["kind"] == "persistToolBatch":
            lacking = next(filter(None, (_lacking(t, _TOOL_ENTRY) for t in intent["tools"])), None)
        if lacking:
            return f"It returned an intent without a valid `{lacking}`: {brief(intent)}"
    return None


def _lacking(value: Any, fields: dict[str, type]) -> str | None:
    given = value if isinstance(value, dict) else {}
    return next((key for key, kind in fields.items() if not isinstance(given.get(key), kind)), None)
