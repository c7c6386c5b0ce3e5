"""Joining tool calls and steps to their rows."""

from functools import cached_property
from typing import NamedTuple

from hetero_lab._util.values import Object, as_text, objects_in
from hetero_lab.lobehub.exports import Rows, message_id_of
from hetero_lab.shown.match import take_owner
from hetero_lab.wire.facts import MAIN, Call, Facts


class ToolRows:
    def __init__(self, rows: Rows, facts: Facts) -> None:
        self._rows = rows
        self.entries: dict[tuple[str | None, str], Object] = {}  # of tools[], by row and call id
        self.row_of: dict[str, Object] = {}  # the newest row of each call
        for row in rows.messages.values():
            if call_id := as_text(row.get("tool_call_id")):
                self.row_of[call_id] = row
            elif "tools" in row:
                for entry in objects_in(row["tools"]):
                    self.entries[row["id"], as_text(entry.get("id")) or ""] = entry
        if not rows.has_call_ids:
            self._infer_rows(facts)
        self.call_of = {row["id"]: call_id for call_id, row in self.row_of.items()}
        present = [call for call in facts.calls.values() if call.id in self.row_of]
        self._scopes = {call.step.scope for call in present} or {MAIN}
        self._first_line = min((call.line for call in present), default=0)
        self._last_line = max((call.line for call in present), default=0)

    def should_have(self, call: Call) -> bool:
        """Whether these rows would hold the call's row if it existed."""
        rows = self._rows
        if not rows.has_threads and call.step.scope not in self._scopes:
            return False
        if not rows.is_page or self._first_line < call.line < self._last_line:
            return True
        # A tool row is made before the next assistant row, so a page with both would have it.
        lister = self.lister_of.get(call.id)
        return lister is not None and lister in self._followed

    @cached_property
    def lister_of(self) -> dict[str, str]:
        """The assistant row that has each call in its tools[]."""
        return {call_id: row_id for row_id, call_id in self.entries if row_id}

    @cached_property
    def _followed(self) -> set[str]:
        """The assistant rows that are not the last of their thread."""
        assistants = [row for row in self._rows.messages.values() if row.get("role") == "assistant"]
        last = {as_text(row.get("threadId")): row["id"] for row in assistants}
        return {row["id"] for row in assistants} - set(last.values())

    def _infer_rows(self, facts: Facts) -> None:
        """From result_msg_id; failing that, from the order of an assistant's children."""
        messages = self._rows.messages
        unlinked: dict[str | None, list[str]] = {}
        for (parent_id, call_id), entry in self.entries.items():
            link = as_text(entry.get("result_msg_id"))
            if link in messages:
                self.row_of[call_id] = messages[link]
            else:
                unlinked.setdefault(parent_id, []).append(call_id)
        claimed = {row["id"] for row in self.row_of.values()}
        listed = {call_id for _, call_id in self.entries}
        unlisted = [call for call in facts.calls.values() if call.id not in listed]
        for row in messages.values():
            if row.get("role") != "tool" or row["id"] in claimed:
                continue
            content = (as_text(row.get("content")) or "").lstrip()
            if waiting := unlinked.get(as_text(row.get("parentId"))):
                self.row_of[waiting.pop(0)] = row
            elif owner := take_owner(unlisted, content):
                self.row_of[owner.id] = row


class RowOrigin(NamedTuple):
    scope: str
    line: int


def origins_of(rows: Rows, tool_rows: ToolRows, facts: Facts) -> dict[str, RowOrigin]:
    """Where on the wire each row comes from, as far as the rows tell."""
    steps = {step.message_id: step for step in facts.steps if step.message_id}
    listing = {row: facts.calls[id].step for row, id in tool_rows.entries if id in facts.calls}
    origins: dict[str, RowOrigin] = {}
    for row_id, row in rows.messages.items():
        if call := facts.calls.get(tool_rows.call_of.get(row_id, "")):
            origins[row_id] = RowOrigin(call.step.scope, call.line)
        elif step := steps.get(message_id_of(row) or "") or listing.get(row_id):
            origins[row_id] = RowOrigin(step.scope, step.first_line)
    # A subagent's prompt and its closing report name no message, but their neighbours do.
    for row_id, row in rows.messages.items():
        parent = rows.messages.get(as_text(row.get("parentId")) or "")
        if parent is None or row.get("role") != "assistant":
            continue
        if row_id in origins and parent.get("role") == "user":
            origins.setdefault(parent["id"], origins[row_id])
        elif parent["id"] in origins and parent.get("threadId"):
            origins.setdefault(row_id, origins[parent["id"]])
    return origins
