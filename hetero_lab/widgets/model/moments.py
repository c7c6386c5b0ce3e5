"""Everything that the views show while the cursor is on one record."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, cut, dumps
from hetero_lab.widgets.model.chat import Chat
from hetero_lab.widgets.model.joins import Joins
from hetero_lab.widgets.model.labels import event_label
from hetero_lab.widgets.model.lines import line_page
from hetero_lab.widgets.model.paging import PAGE
from hetero_lab.widgets.model.snapshot import Snapshot, finding_data
from hetero_lab.widgets.model.tree import tree
from hetero_lab.wire.facts import MAIN

Path = tuple[int, str, int]  # a record, a move such as "step+", and how many records to give

_EVENTS_SHOWN = 12
_FINDINGS_SHOWN = 3


class Moments:
    def __init__(self, snapshot: Snapshot, joins: Joins) -> None:
        self._snapshot, self._stream, self._joins = snapshot, snapshot.stream, joins
        self._chats = {run: Chat(snapshot, run) for run in snapshot.runs}

    def along(
        self, paths: Sequence[Path], folded: bool, saved: bool, reach: int, held: Sequence[int]
    ) -> Object:
        """With the pages of rows within `reach` of each moment that the browser does not hold."""
        records = dict.fromkeys(at for path in paths for at in self._walk(*path, folded))
        moments = [self._moment(record, folded, saved) for record in records]
        # Neighbouring moments share nearly all their bubbles.
        bubbles: dict[str, int] = {}
        for chat in filter(None, (moment["chat"] for moment in moments)):
            chat["bubbles"] = [bubbles.setdefault(dumps(b), len(bubbles)) for b in chat["bubbles"]]
        pages = {
            number
            for row in (moment["row"] for moment in moments)
            for number in range(max(row - reach, 0) // PAGE, (row + reach) // PAGE + 1)
        }
        return {
            "moments": moments,
            "bubbles": list(bubbles),
            "pages": [[n, line_page(self._snapshot, n * PAGE, folded)] for n in pages - set(held)],
        }

    def value(self, kind: str, record: int, key: Any = None, saved: bool = False) -> Any:
        """What an inspector's tree shows: a record, its text, one of its events, or a row."""
        if kind in ("record", "text"):
            value = self._stream.value(record) if kind == "record" else None
            return self._stream.texts[record].decode() if value is None else value
        line = self._stream.line_of(record)
        if run := self._snapshot.run_at(line):
            if kind == "event":
                return run.events[key - run.first_seq]
            if row := self._chats[run].row(key, line, saved):
                return row
        raise TraceError(f"There is no row {key} at line {line}.")

    def _walk(self, record: int, move: str, count: int, folded: bool) -> Iterator[int]:
        at: int | None = max(min(record, len(self._stream) - 1), 0)
        while at is not None and count > 0:
            yield at
            at, count = self._moves(at, folded).get(move), count - 1

    def _moves(self, record: int, folded: bool) -> dict[str, int]:
        snapshot, stream = self._snapshot, self._stream
        row, moves = stream.row_of(record, folded), {}
        for sign, by in (("-", -1), ("+", 1)):
            if 0 <= record + by < len(stream):
                moves[f"line{sign}"] = record + by
            if records := stream.records_in(row + by, folded):
                moves[f"row{sign}"] = records[-1]
        line = stream.line_of(record)
        for name, lines in (
            ("step", snapshot.boundaries.neighbours(line)),
            ("call", snapshot.call_ends.neighbours(line)),
            ("finding", snapshot.findings.neighbours(line)),
        ):
            for sign, target in zip("-+", lines, strict=True):
                if target:
                    moves[name + sign] = stream.record_at(target)
        return moves

    def _moment(self, record: int, folded: bool, saved: bool) -> Object:
        snapshot, stream = self._snapshot, self._stream
        line, row = stream.line_of(record), stream.row_of(record, folded)
        run = snapshot.run_at(line)
        has_rows = run and (run.judged.run.executor or run.judged.run.export)
        first_line = stream.line_of(stream.records_in(row, folded).start)
        seqs = run.seqs_between(line, line) if run else ()
        steps_begun = bisect_right(snapshot.steps, line, key=lambda step: step.first_line)
        return {
            "record": record,
            "line": line,
            "row": row,
            "stepRow": steps_begun - 1 if steps_begun else None,
            "callRow": self._joins.row_by_line.get(line),
            "moves": self._moves(record, folded),
            "tree": tree(self.value("record", record)) if line else None,
            "bytes": len(stream.texts[record]) if line else 0,
            "events": [
                {
                    "seq": run.first_seq + seq,
                    "name": " ".join(event_label(run.events[seq])).strip(),
                    "placed": run.judged.lines[seq] is not None,
                    "tree": tree(run.events[seq]),
                }
                for seq in seqs[:_EVENTS_SHOWN]
                if run
            ],
            "moreEvents": max(len(seqs) - _EVENTS_SHOWN, 0),
            "chat": self._chats[run].window(first_line, line, saved) if run and has_rows else None,
            "notes": self._notes(line),
            "calls": [call.id for call in snapshot.call_ends.at(line)],
            "findings": list(map(finding_data, snapshot.findings.at(line)[:_FINDINGS_SHOWN])),
        }

    def _notes(self, line: int) -> list[str]:
        snapshot, notes = self._snapshot, []
        for step in snapshot.boundaries.at(line):
            scope = "" if step.scope == MAIN else f" of {snapshot.scope_name(step.scope)}"
            notes.append(f"Step {step.number}{scope} begins: {step.why}")
        for call in snapshot.call_ends.at(line):
            name = f"{call.name or 'call'} {call.id}"
            if call.line != line:
                notes.append(f"Result ({call.outcome}) of {name}, called at line {call.line}")
            elif call.result_line:
                notes.append(f"Calls {name}, answered at line {call.result_line}")
            else:
                notes.append(f"Calls {name}, which has no result")
        return [cut(note, 300) for note in notes[:_EVENTS_SHOWN]]
