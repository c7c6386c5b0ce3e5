"""The panes get pages of rows, and a moment: all that is shown while the cursor is on a record."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, cut, dumps
from hetero_lab.checks.finding import SEVERITIES
from hetero_lab.shown import events as shown
from hetero_lab.shown.vocabulary import Description
from hetero_lab.widgets.chat import Chat, View, request_words
from hetero_lab.widgets.index import PlacedRun, SessionIndex, start_of
from hetero_lab.widgets.labels import PAGE, event_label, finding_data, page
from hetero_lab.widgets.tables import turn_state
from hetero_lab.widgets.tree import tree
from hetero_lab.wire.facts import MAIN
from hetero_lab.wire.kinds import gist

Route = tuple[int, str, int]  # a record, a move such as "step+", and how many records to give

_DELTAS_READ = 16
_EVENTS_NAMED = 8
_EVENTS_SHOWN = 12
_FINDINGS_SHOWN = 3


class Moments:
    def __init__(self, index: SessionIndex) -> None:
        self._index, self._stream = index, index.stream
        self._chats = {placed: Chat(index, placed) for placed in index.runs}

    @property
    def views(self) -> list[str]:
        return list(dict.fromkeys(view for chat in self._chats.values() for view in chat.views))

    def along(
        self, routes: Sequence[Route], folded: bool, view: View, reach: int, held: Sequence[int]
    ) -> Object:
        """The answer also has the pages within `reach` of each moment that are not yet `held`."""
        records = dict.fromkeys(at for route in routes for at in self._walk(*route, folded))
        moments = [self._moment(record, folded, view) for record in records]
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
            "pages": [[n, self.lines(n * PAGE, folded)] for n in pages - set(held)],
        }

    def lines(self, start: int = 0, folded: bool = True) -> Object:
        rows = range(len(self._stream.row_starts(folded)))
        return page(rows, start, lambda row: self._row(self._stream.records_in(row, folded)))

    def chat(
        self, record: int, folded: bool, view: View, earlier: int = 0, later: int = 0
    ) -> Object | None:
        stream = self._stream
        first_line = stream.line_of(stream.records_in(stream.row_of(record, folded), folded).start)
        line = stream.line_of(record)
        chat = self._chat_at(line)
        return chat.window(view, first_line, line, earlier, later) if chat else None

    def value(
        self, kind: str, record: int, key: Any = None, view: View = "shown", part: str = ""
    ) -> Any:
        """Returns a record, its text, one of its events, a bubble, or one text of a bubble."""
        if kind in ("record", "text"):
            value = self._stream.value(record) if kind == "record" else None
            return self._stream.texts[record].decode() if value is None else value
        line = self._stream.line_of(record)
        if (placed := self._index.run_at(line)) and (chat := self._chat_at(line)):
            if kind == "event":
                return placed.events[key - placed.first_seq]
            if part:
                return chat.text(view, key, line, part)
            if row := chat.value(view, key, line):
                return row
        raise TraceError(f"There is no row {key} at line {line}.")

    def _chat_at(self, line: int) -> Chat | None:
        placed = self._index.run_at(line)
        if placed and placed not in self._chats:
            self._chats[placed] = Chat(self._index, placed)
        return self._chats[placed] if placed else None

    def _walk(self, record: int, move: str, count: int, folded: bool) -> Iterator[int]:
        at: int | None = max(min(record, len(self._stream) - 1), 0)
        while at is not None and count > 0:
            yield at
            at, count = self._moves(at, folded).get(move), count - 1

    def _moves(self, record: int, folded: bool) -> dict[str, int]:
        index, stream = self._index, self._stream
        row, moves = stream.row_of(record, folded), {}
        for sign, by in (("-", -1), ("+", 1)):
            if 0 <= record + by < len(stream):
                moves[f"line{sign}"] = record + by
            if records := stream.records_in(row + by, folded):
                moves[f"row{sign}"] = records[-1]
        line = stream.line_of(record)
        for name, lines in (
            ("turn", index.turn_edges.neighbours(line)),
            ("step", index.boundaries.neighbours(line)),
            ("call", index.call_ends.neighbours(line)),
            ("finding", index.findings.neighbours(line)),
        ):
            for sign, target in zip("-+", lines, strict=True):
                if target:
                    moves[name + sign] = stream.record_at(target)
        return moves

    def _moment(self, record: int, folded: bool, view: View) -> Object:
        index, stream = self._index, self._stream
        line, calls = stream.line_of(record), index.call_ends.at(stream.line_of(record))
        placed = index.run_at(line)
        seqs = placed.seqs_between(line, line) if placed else ()
        begun = bisect_right(index.outline, line, key=start_of)
        findings = index.findings.at(line)
        return {
            "record": record,
            "line": line,
            "row": stream.row_of(record, folded),
            "stepRow": begun - 1 if begun else None,
            "callRow": index.join_rows[calls[0]] if calls else None,
            "moves": self._moves(record, folded),
            "tree": tree(self.value("record", record)) if line else None,
            "bytes": len(stream.texts[record]) if line else 0,
            "events": [
                _event(placed, seq)
                | {"seq": placed.first_seq + seq, "tree": tree(placed.events[seq])}
                for seq in seqs[:_EVENTS_SHOWN]
                if placed
            ],
            "moreEvents": max(len(seqs) - _EVENTS_SHOWN, 0),
            "chat": self.chat(record, folded, view),
            "notes": [cut(note, 300) for note in self._notes(line)][:_EVENTS_SHOWN],
            "calls": [call.id for call in calls],
            "findings": list(map(finding_data, findings[:_FINDINGS_SHOWN])),
            "moreFindings": max(len(findings) - _FINDINGS_SHOWN, 0),
        }

    def _notes(self, line: int) -> Iterator[str]:
        index = self._index
        for turn in index.turn_edges.at(line) if len(index.turns) > 1 else ():
            is_end = turn.terminal and turn.terminal.line == line
            yield f"Turn {turn.number} " + (f"ends: {turn_state(turn)}" if is_end else "begins")
        for step in index.boundaries.at(line):
            scope = "" if step.scope == MAIN else f" of {index.scope_name(step.scope)}"
            yield f"Step {step.number}{scope} begins: {step.why}"
        for request in index.requests.at(line):
            yield f"The CLI {request_words(request)}"
        for call in index.call_ends.at(line):
            name = f"{call.name or 'call'} {call.id}"
            if call.line != line:
                yield f"Result ({call.outcome}) of {name}, called at line {call.line}"
            elif call.result_line:
                yield f"Calls {name}, answered at line {call.result_line}"
            else:
                yield f"Calls {name}, which has no result"

    def _row(self, records: range) -> Object:
        index, stream = self._index, self._stream
        first, last = stream.lines[records[0]], stream.lines[records[-1]]
        values = [stream.value(record) for record in records[:_DELTAS_READ]]
        flaw = stream.flaws.get(records[0])
        row: Object = {"record": records[-1], "first": first, "last": last, "count": len(records)}
        if values[0] is None:
            row["kind"], row["gist"] = flaw, stream.texts[records[0]][:400].decode(errors="ignore")
        else:
            labels = [stream.protocol.label(value) for value in values if value is not None]
            row["kind"] = " + ".join(cut(label, 60) for label in dict.fromkeys(labels))
            row["gist"] = cut("".join(map(gist, values)))
            row["flaw"] = flaw
        if scope := stream.scopes.get(records[0]):
            row["scope"] = index.scope_name(scope)
        turns = (t for t in index.turn_edges.between(first, last) if t.first_line >= first)
        if len(index.turns) > 1 and (turn := next(turns, None)):
            row["turn"] = turn.number
        if steps := index.boundaries.between(first, last):
            row["step"] = steps[0].number
        if findings := index.findings.between(first, last):
            row["severity"] = min((finding.severity for finding in findings), key=SEVERITIES.index)
        placed = index.run_at(first)
        # None says that no adapter ran, which is not the same as one that said nothing.
        row["events"] = _chips(placed, first, last) if placed and placed.has_adapter else None
        return row


def _chips(placed: PlacedRun, first: int, last: int) -> list[Object]:
    """Neighbouring events of one kind are one chip. The last chip counts those that are left."""
    describe, seqs = placed.run.vocabulary.describe, placed.seqs_between(first, last)
    chips: list[Object] = []
    named = 0
    for _, same in groupby(seqs, lambda seq: _kind(describe(placed.events[seq]))):
        if len(chips) == _EVENTS_NAMED:
            return [*chips, {"name": "others", "detail": "", "count": len(seqs) - named}]
        head, *rest = same
        chips.append(_event(placed, head) | {"count": 1 + len(rest)})
        named += 1 + len(rest)
    return chips


def _kind(told: Description) -> object:
    return told.type, told.subtype, told.detail, told.scope


def _event(placed: PlacedRun, seq: int) -> Object:
    event = placed.events[seq]
    told = placed.run.vocabulary.describe(event)
    name, detail = event_label(told)
    said = list(placed.translator().translate(event))
    tone = None
    if any(isinstance(each, shown.TurnEnd) and each.outcome == "failed" for each in said):
        tone = "error"
    elif any(isinstance(each, shown.MessageStart) for each in said):
        tone = "start"
    elif all(isinstance(each, shown.ToolEnd | shown.ToolUpdate) for each in said):
        tone = "minor"  # it only goes with another event
    return {
        "name": name,
        "detail": detail,
        "tone": tone,
        "subagent": told.scope != MAIN,
        "placed": placed.known_lines[seq] is not None,
    }
