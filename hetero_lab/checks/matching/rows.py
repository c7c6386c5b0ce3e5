"""Joining tool calls to their rows."""

from hetero_lab.sources.exports import Rows
from hetero_lab.values import Object, as_text, objects_in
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
        return not rows.is_page or self._first_line < call.line < self._last_line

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
            elif owners := [c for c in unlisted if content.startswith(c.result_summary)]:
                self.row_of[owners[0].id] = row
                unlisted.remove(owners[0])
