"""The Steps and Tool calls tabs and the timeline are each sent a screenful at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from hetero_lab._util.values import Object, cut
from hetero_lab.checks.finding import Finding
from hetero_lab.lobehub.bubbles import is_filled
from hetero_lab.shown.chat import At
from hetero_lab.shown.events import ToolCall, ToolResult
from hetero_lab.widgets.chat import request_words
from hetero_lab.widgets.index import Join, SessionIndex, start_of
from hetero_lab.widgets.labels import call_label, input_gist, page
from hetero_lab.wire.facts import MAIN, Call, HostRequest, Step, Turn

HOPS = ("raw call", "announced", "row created", "raw result", "adapted result", "row filled")
_ROW_HOPS = (2, 5)

_SLOTS = 240
_LANES = 24
_TRACKS = 3
_LOOK_BACK = 30  # spans that begin left of the timeline may reach into it
_USUAL = ("complete", "completed", "ok")

Spanned = TypeVar("Spanned", Turn, Step, Call)


def turn_state(turn: Turn) -> str:
    return turn.end.ending if turn.end else "running"


class StepsTable:
    """Each turn is followed by its steps and its requests to the host."""

    def __init__(self, index: SessionIndex) -> None:
        self._index = index

    def page(self, start: int) -> Object:
        return page(self._index.outline, start, self._row)

    def _row(self, item: Turn | Step | HostRequest) -> Object:
        if isinstance(item, HostRequest):
            why = f"The CLI {request_words(item)}"
            return {"kind": "request", "first": item.line, "state": item.answer, "why": cut(why)}
        row: Object = {"number": item.number, "first": item.first_line, "last": item.last_line}
        if isinstance(item, Step):
            return row | {
                "kind": "step",
                "scope": self._index.scope_name(item.scope),
                "state": item.state,
                "why": cut(item.why, 300),
                "echoed": item.echoed_output_tokens,
                "tokens": item.usage and item.usage.output_tokens,
            }
        placed = self._index.run_at(item.first_line)
        prompt = placed.prompt_of(item) if placed else None
        begins = f"“{cut(prompt)}”" if prompt else "A prompt"
        row["why"] = "A background task woke the model" if item.origin == "task" else begins
        if item.end and item.end.text and item.end.ending != "completed":
            row["why"] = cut(item.end.text, 300)
        if item.terminal and item.terminal.usage:
            row |= {"tokens": item.terminal.usage.output_tokens, "sum": self._sum(item)}
        return row | {"kind": "turn", "state": turn_state(item)}

    def _sum(self, turn: Turn) -> str | None:
        """A step that broke off has no final count, although its tokens were used."""
        steps = self._index.steps[MAIN]
        first = bisect_left(steps, turn.first_line, key=start_of)
        within = steps[first : bisect_right(steps, turn.last_line, key=start_of)]
        own = [step for step in within if step.turn is turn and step.state != "synthetic"]
        counts = [step.usage.output_tokens if step.usage else None for step in own]
        known = [count for count in counts if count is not None]
        return f"{sum(known):,}" + "+?" * (len(known) < len(counts)) if known else None


class Hop(NamedTuple):
    state: Literal["ok", "missing", "wrong", "extra", "unknown"]
    line: int | None  # its evidence, or where it should have happened
    note: str = ""


class CallsTable:
    """Each tool call is shown hop by hop, from the wire to its row if the app has rows."""

    def __init__(self, index: SessionIndex) -> None:
        self._index = index
        verdict = index.summary.verdict
        self._broken_layers = {layer.layer for layer in verdict.layers if layer.errors}
        self._has_invented_calls = any(
            not j.call and index.faults_of(j.call_id, None) for j in index.joins
        )
        has_rows = any(placed.run.executor or placed.run.export for placed in index.runs)
        self._shown_hops = [at for at in range(len(HOPS)) if has_rows or at not in _ROW_HOPS]
        self.hops = [HOPS[at] for at in self._shown_hops]
        self._broken: list[Join] = []
        self._complete = 0
        for join in index.joins:
            states = {hop.state for hop in self._hops(join)}
            if states & {"missing", "wrong"}:
                self._broken.append(join)
            self._complete += states == {"ok"} or "extra" in states

    def page(self, start: int, broken: bool) -> Object:
        joins = self._index.joins
        unchecked = len(joins) - self._complete - len(self._broken)
        return page(self._broken if broken else joins, start, self._row) | {
            "hops": self.hops,
            "complete": self._complete,
            "unchecked": unchecked,
        }

    def _row(self, join: Join) -> Object:
        placed, call_id, call = join
        announced, _ = _mentions(join)
        shown = announced.event if announced else ToolCall(call_id)
        name, given = cut(shown.name or shown.title or ""), input_gist(shown.input)
        if call:
            name, given = call_label(call)
        hops = self._hops(join)
        return {
            "call": call_id,
            "name": name,
            "gist": given,
            "scope": self._index.scope_name(call.step.scope) if call else "",
            "outcome": call and call.outcome,
            "row": placed.judged.tool_rows.row_of.get(call_id, {}).get("id"),
            "hops": [hop._asdict() for hop in hops],
            "why": next((hop.note for hop in hops if hop.note), None),
        }

    def _hops(self, join: Join) -> list[Hop]:
        placed, call_id, call = join
        run, tool_rows = placed.run, placed.judged.tool_rows
        mentions = _mentions(join)
        announced, adapted = (placed.line_of(at.seq) if at else None for at in mentions)
        called, answered = (call.line, call.result_line) if call else (None, None)
        row = tool_rows.row_of.get(call_id)
        is_over = run.finished and placed.judged.ending != "running"

        def is_due(line: int | None) -> bool:
            """Findings are folded, so one error of the adapter may stand for many calls."""
            is_reached = line and (not run.dump or line <= placed.reach)
            is_owed = call and not call.is_optional and "adapter" in self._broken_layers
            return bool(is_over and is_reached and is_owed)

        # Until the run is over, writes may still be waiting in the executor's queue.
        rows_due = is_over and "persistence" in self._broken_layers
        rows_due = rows_due and (call is None or tool_rows.should_have(call))
        result = mentions[1]
        filled = result and is_filled(run.rows, tool_rows, call_id, result.event.content)
        item = placed.facts.other_items.get(call_id)
        invented = f"The wire has {f'a {item.detail} item, not a' if item else 'no such'} call"
        is_firm = call and not (call.is_optional or call.is_deferred)
        hops = [
            _hop(called, run.reading.agent.is_understood, announced or adapted, invented),
            _hop(announced, is_due(called), called, "The adapter never announced it"),
            _hop(row and (announced or called), rows_due and announced, announced, "It has no row"),
            _hop(answered, is_firm and is_over, called, "The CLI never printed its result"),
            _hop(adapted, is_due(answered), answered, "The adapter never passed its result on"),
            _hop(
                filled and adapted, rows_due and row and adapted, adapted, "Its row is not filled"
            ),
        ]
        if hops[0].state == "missing" and announced and not self._has_invented_calls:
            hops[0] = hops[0]._replace(state="extra")  # the checks let an app add such a call
        for finding in self._index.faults_of(call_id, call):
            at = _hop_of(finding, answered)
            if hops[at].state != "missing":
                note = f"{finding.code}: {cut(finding.message, 300)}"
                hops[at] = Hop("wrong", finding.line or hops[at].line, note)
        return [hops[at] for at in self._shown_hops]


def _mentions(join: Join) -> tuple[At[ToolCall] | None, At[ToolResult] | None]:
    placed, call_id, call = join
    match, shown = placed.judged.match, placed.shown
    if call and placed.run.finished:
        return match.announced(call), match.result(call)

    def newest(mentions: list[At[Any]]) -> At[Any] | None:
        """The match does not know the events that have come since the last check."""
        is_own = mentions and (not call or placed.line_of(mentions[-1].seq) >= call.line)
        return mentions[-1] if is_own else None

    return (
        (call and match.announced(call)) or newest(shown.announcements.get(call_id, [])),
        (call and match.result(call)) or newest(shown.results.get(call_id, [])),
    )


def _hop(line: object, is_due: object, otherwise: int | None, problem: str) -> Hop:
    if line and isinstance(line, int):
        return Hop("ok", line)
    return Hop("missing", otherwise, problem) if is_due else Hop("unknown", None)


def _hop_of(finding: Finding, result_line: int | None) -> int:
    is_of_result = result_line is not None and finding.line == result_line
    is_of_result |= any(
        word in finding.code for word in ("result", "outcome", "unfilled", "unclosed")
    )
    return {"adapter": 1, "persistence": 2}.get(finding.layer, 0) + 3 * is_of_result


class Timeline:
    """Spans are thinned to what a screen can tell apart, in a time that no length changes."""

    def __init__(self, index: SessionIndex) -> None:
        self._index = index
        # A thinned span takes the state of an unusual member, so these must not be skipped.
        lists: list[Sequence[Turn | Step | Call]] = [index.turns]
        lists += [*index.steps.values(), *index.calls.values()]
        self._unusual = {id(items): _unusual(items) for items in lists}

    def between(self, first: int, last: int) -> Object:
        index, grain = self._index, (last - first + 1) // _SLOTS
        scopes = [
            scope
            for scope, steps in index.steps.items()
            if scope == MAIN or (steps[0].first_line <= last and self._end_of(scope) >= first)
        ]
        lanes = [
            {
                "name": index.scope_name(scope),
                "steps": list(self._spans(index.steps[scope], first, last, grain)),
                "tracks": _on_tracks(self._spans(index.calls[scope], first, last, grain)),
            }
            for scope in scopes[:_LANES]
        ]
        marks: dict[tuple[int, str], Object] = {}
        for finding in index.findings.between(first, last):
            mark = {"line": finding.line, "severity": finding.severity, "code": finding.code}
            marks.setdefault(((finding.line or 0) // (grain + 1), finding.severity), mark)
        lines = index.requests.lines
        requests = (
            index.requests.at(lines[start])[0]
            for start, _ in _groups(lines, int, bisect_left(lines, first), last, grain)
        )
        return {
            "lanes": lanes,
            "hidden": len(scopes) - len(lanes),
            "marks": sorted(marks.values(), key=lambda mark: mark["severity"] == "error"),
            "turns": list(self._spans(index.turns, first, last, grain)) * (len(index.turns) > 1),
            "requests": [
                {"line": r.line, "title": cut(request_words(r)), "state": r.answer}
                for r in requests
            ],
        }

    def _end_of(self, scope: str) -> int:
        ends = (_span(call)["last"] for call in self._index.calls[scope][-_LOOK_BACK:])
        return int(max([self._index.steps[scope][-1].last_line, *ends]))

    def _spans(self, items: list[Spanned], first: int, last: int, grain: int) -> Iterator[Object]:
        unusual = self._unusual.get(id(items), [])
        start = max(bisect_left(items, first, key=start_of) - _LOOK_BACK, 0)
        for at, end in _groups(items, start_of, start, last, grain):
            span, final = _span(items[at]), _span(items[end - 1])
            odd = bisect_left(unusual, at)
            states = [_span(items[i])["state"] for i in unusual[odd : odd + 1] if i < end]
            states += [final["state"], span["state"]]
            span["state"] = next((s for s in states if s not in _USUAL), span["state"])
            span["last"] = max(span["last"], final["last"])
            if span["last"] >= first:
                yield span | {"count": end - at}


def _groups(
    items: Sequence[Spanned] | Sequence[int],
    key: Callable[..., int],
    start: int,
    last: int,
    grain: int,
) -> Iterator[tuple[int, int]]:
    """Items that start within one grain form one group."""
    while start < len(items) and (line := key(items[start])) <= last:
        end = max(bisect_left(items, line + grain, lo=start, key=key), start + 1)
        yield start, end
        start = end


def _unusual(items: Sequence[Turn | Step | Call]) -> list[int]:
    return [at for at, item in enumerate(items) if _state(item) not in _USUAL]


def _state(item: Turn | Step | Call) -> str:
    if isinstance(item, Turn):
        return turn_state(item)
    return item.state if isinstance(item, Step) else item.outcome


def _span(item: Turn | Step | Call) -> Object:
    if isinstance(item, Call):
        last = item.result_line or max(item.step.last_line, item.line)
        label = cut(item.name or "call", 40)
    else:
        last, label = item.last_line, str(item.number)
    return {"first": start_of(item), "last": last, "label": label, "state": _state(item)}


def _on_tracks(spans: Iterator[Object]) -> list[list[Object]]:
    tracks: list[list[Object]] = []
    for span in spans:
        free = next((track for track in tracks if track[-1]["last"] < span["first"]), None)
        if free is None and len(tracks) < _TRACKS:
            tracks.append([])
        (free or tracks[-1]).append(span)
    return tracks
