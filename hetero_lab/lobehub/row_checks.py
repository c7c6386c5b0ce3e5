"""Message rows, judged by the events that they were written from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hetero_lab._util.values import Object, as_text, excerpt
from hetero_lab.checks.finding import Code, Finding, name_call
from hetero_lab.lobehub.exports import Rows
from hetero_lab.lobehub.rows import RowOrigin, ToolRows, origins_of
from hetero_lab.shown.match import Match
from hetero_lab.wire.facts import MAIN, Call

TOOL_ROW_MISSING = Code(
    "tool-row-missing",
    "persistence",
    "error",
    "An announced call has no tool row.",
    "Phase 2 of the tool batch creates a row for each new entry. Check that the reducer marks "
    "this one isNew, and that the create is awaited.",
)
TOOL_ROW_ORPHAN = Code(
    "tool-row-orphan",
    "persistence",
    "error",
    "A tool row's parent does not list its call in `tools[]`.",
    "Write the assistant's tools[] before creating the row, keep the list cumulative, and give "
    "the row that assistant as parentId.",
)
TOOL_ROW_UNFILLED = Code(
    "tool-row-unfilled",
    "persistence",
    "error",
    "A tool row is empty although its tool_result had content.",
    "The result is dropped if the call-id map lacks the id. That map is global: never clear it "
    "at a step boundary, and fill it before results are reduced.",
)
RESULT_LINK_MISSING = Code(
    "result-link-missing",
    "persistence",
    "error",
    "An entry of `tools[]` does not name its row in `result_msg_id`.",
    "Phase 3 of the tool batch writes tools[] again with the row ids. Check that no later write "
    "restores the list of phase 1.",
)
SUBAGENT_ROW_IN_MAIN = Code(
    "subagent-row-in-main",
    "persistence",
    "error",
    "A row of a subagent has no thread.",
    "Every write of a subagent intent must carry its threadId, tool rows included.",
)
WRITE_LOST = Code(
    "write-lost",
    "persistence",
    "error",
    "An update found no row. Only a replay can show this.",
    "Main-scope writes wait in a queue, while setError and subagent writes go straight to the "
    "database. Empty the queue first.",
)


class LostWrite(NamedTuple):
    row_id: str
    fields: list[str]
    line: int | None


@dataclass(frozen=True)
class RowEvidence:
    match: Match
    rows: Rows
    tool_rows: ToolRows
    lost_writes: Sequence[LostWrite]
    blamed: set[str | None]  # calls that an earlier layer has already broken
    cut_short: set[str]  # calls whose last events the app may have dropped


def check_persistence(evidence: RowEvidence) -> Iterator[Finding]:
    tool_rows = evidence.tool_rows
    for call_id in evidence.match.shown.announcements:
        call = evidence.match.facts.calls.get(call_id)
        if call is None or call_id in evidence.blamed:
            continue
        if row := tool_rows.row_of.get(call_id):
            yield from _link_broken(evidence, call, row)
            if call_id not in evidence.cut_short:
                yield from _row_unfilled(evidence, call, row)
        elif tool_rows.should_have(call) and call_id not in evidence.cut_short:
            message = f"The {name_call(call)} is announced, but has no tool row."
            yield TOOL_ROW_MISSING.at(call.line, message, call_id=call_id)
    yield from _subagent_row_in_main(evidence)
    yield from _write_lost(evidence.lost_writes)


def _link_broken(evidence: RowEvidence, call: Call, row: Object) -> Iterator[Finding]:
    rows, parent_id = evidence.rows, as_text(row.get("parentId"))
    entry = evidence.tool_rows.entries.get((parent_id, call.id))
    if not rows.has_parents:
        return
    if entry is None:
        lister = evidence.tool_rows.lister_of.get(call.id)
        if parent_id is None:
            fault = "it has no parentId"
        elif parent_id in rows.messages:
            fault = f"its parent {parent_id} does not list it in tools[]"
        elif lister:
            fault = f"its parent is {parent_id}, not {lister}, which lists it in tools[]"
        elif rows.has_every_row:
            fault = f"its parent {parent_id} does not exist"
        else:
            return
        message = f"Row {row['id']} holds the {name_call(call)}, but {fault}."
        yield TOOL_ROW_ORPHAN.at(call.line, message, call_id=call.id)
    elif (link := entry.get("result_msg_id")) != row["id"]:
        state = f"points to {link}" if link else "has no result_msg_id"
        yield RESULT_LINK_MISSING.at(
            call.line,
            f"In tools[] of {parent_id}, the {name_call(call)} {state}; its row is {row['id']}.",
            call_id=call.id,
        )


def _row_unfilled(evidence: RowEvidence, call: Call, row: Object) -> Iterator[Finding]:
    results = evidence.match.shown.results.get(call.id)
    content = as_text(results[-1].event.content) or "" if results else ""
    if content.strip() and not row.get("content"):
        yield TOOL_ROW_UNFILLED.at(
            call.result_line or call.line,
            f"Row {row['id']} of the {name_call(call)} is empty, although its tool_result "
            f"says {excerpt(content)}.",
            call_id=call.id,
        )


def _subagent_row_in_main(evidence: RowEvidence) -> Iterator[Finding]:
    match, rows = evidence.match, evidence.rows
    if not rows.has_threads or match.misplaced or len(match.scopes) == 1:
        return
    strays: dict[str, list[tuple[Object, RowOrigin]]] = {}
    for row_id, origin in origins_of(rows, evidence.tool_rows, match.facts).items():
        if origin.scope != MAIN and not rows.messages[row_id].get("threadId"):
            strays.setdefault(origin.scope, []).append((rows.messages[row_id], origin))
    for scope, ((row, origin), *_) in strays.items():
        yield SUBAGENT_ROW_IN_MAIN.at(
            origin.line,
            f"The {row.get('role')} row {row['id']} belongs to subagent {scope}, but has "
            "no threadId, so it shows in the main conversation.",
            call_id=evidence.tool_rows.call_of.get(row["id"]),
        )


def _write_lost(lost_writes: Sequence[LostWrite]) -> Iterator[Finding]:
    for row_id, fields, line in {lost.row_id: lost for lost in lost_writes}.values():
        yield WRITE_LOST.at(
            line,
            f"The update of {', '.join(fields)} on {row_id} runs before that row exists, "
            "so it is lost from the database.",
        )
