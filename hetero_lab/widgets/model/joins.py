"""Each tool call, hop by hop from the wire to its row."""

from functools import cached_property
from typing import Literal, NamedTuple

from hetero_lab._util.values import Object, as_text, cut
from hetero_lab.widgets.model.events import PlacedRun
from hetero_lab.widgets.model.labels import arguments_gist, as_shown
from hetero_lab.widgets.model.paging import page
from hetero_lab.widgets.model.snapshot import Snapshot
from hetero_lab.wire.facts import Call

HOPS = ("raw call", "announced", "row created", "raw result", "adapted result", "row filled")

# The hop at which each finding about a call shows.
_HOP_OF = {
    "call-id-reused": 0,
    "tool-call-repeated": 1,
    "subagent-leak": 1,
    "tool-row-orphan": 2,
    "subagent-row-in-main": 2,
    "tool-result-empty": 4,
    "tool-outcome-wrong": 4,
    "todos-stale": 4,
    "tool-row-unfilled": 5,
    "result-link-missing": 5,
}


class Hop(NamedTuple):
    state: Literal["ok", "missing", "wrong", "unknown"]
    line: int | None  # its evidence, or where it should have happened
    note: str = ""


class Join(NamedTuple):
    run: PlacedRun
    call_id: str
    call: Call | None  # None if only the adapter knows of it


class Joins:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @cached_property
    def all(self) -> list[Join]:
        joins = []
        for run in self._snapshot.runs:
            facts, shown = run.judged.facts, run.judged.match.shown
            joins += [Join(run, c.id, c) for c in facts.content if isinstance(c, Call)]
            mentioned = shown.announcements | shown.results
            joins += [Join(run, id, None) for id in mentioned if id not in facts.calls]
        return joins

    @cached_property
    def row_by_line(self) -> dict[int | None, int]:
        calls = ((row, join.call) for row, join in enumerate(self.all) if join.call)
        return {line: row for row, call in calls for line in (call.line, call.result_line)}

    @cached_property
    def broken(self) -> list[Join]:
        failing = ("missing", "wrong")
        return [join for join in self.all if any(h.state in failing for h in self._hops(join))]

    def page(self, start: int, broken: bool) -> Object:
        return page(self.broken if broken else self.all, start, self._row)

    def _row(self, join: Join) -> Object:
        run, call_id, call = join
        announced = run.judged.match.shown.announcements.get(call_id)
        shown = announced[0].event if announced else None
        return {
            "call": call_id,
            "name": cut(as_shown(call.name if call else shown and shown.name)),
            "gist": arguments_gist(call.input if call else shown and shown.input),
            "scope": self._snapshot.scope_name(call.step.scope) if call else "",
            "outcome": call and call.outcome,
            "row": run.judged.tool_rows.row_of.get(call_id, {}).get("id"),
            "hops": [hop._asdict() for hop in self._hops(join)],
        }

    def _hops(self, join: Join) -> list[Hop]:
        run, call_id, call = join
        judged, shown = run.judged, run.judged.match.shown
        announced, adapted = (
            run.line_of(mentions[0].seq) if mentions else None
            for mentions in (shown.announcements.get(call_id), shown.results.get(call_id))
        )
        called, answered = (call.line, call.result_line) if call else (None, None)
        row = judged.tool_rows.row_of.get(call_id)
        has_wire = judged.run.reading.agent.is_understood
        has_events = judged.run.adapter_origin != "not checked"
        # Until the run is over, writes may still be waiting in the executor's queue.
        has_rows = judged.run.finished and judged.run.persistence_origin != "not checked"
        has_rows = has_rows and (call is None or judged.tool_rows.should_have(call))
        filled = bool(row and adapted) and _is_filled(join, row or {})
        hops = [
            _hop(called, has_wire, announced or adapted),
            _hop(announced, has_events, called or adapted),
            _hop(row and (announced or called), has_rows and announced, announced),
            _hop(answered, call and judged.ending != "running", called),
            _hop(adapted, has_events and answered, answered),
            _hop(adapted if filled else None, has_rows and row and adapted, adapted),
        ]
        for finding in self._snapshot.faults.get(call_id, ()):
            if (at := _HOP_OF.get(finding.code)) is not None:
                hops[at] = Hop("wrong", finding.line or hops[at].line, finding.code)
        return hops


def _hop(line: object, expected: object, otherwise: int | None) -> Hop:
    if isinstance(line, int):
        return Hop("ok", line)
    return Hop("missing", otherwise) if expected else Hop("unknown", None)


def _is_filled(join: Join, row: Object) -> bool:
    judged = join.run.judged
    has_content = judged.match.shown.results[join.call_id][-1].event.content
    entry = judged.tool_rows.entries.get((as_text(row.get("parentId")), join.call_id), {})
    rows = judged.run.rows
    is_linked = entry.get("result_msg_id") == row["id"] or not rows.has_every_row
    return bool(row.get("content") or not has_content) and is_linked
