"""Steps, calls and findings over a range of lines, thinned to what a screen can tell apart."""

from collections import defaultdict

from hetero_lab._util.values import Object, cut
from hetero_lab.widgets.model.snapshot import Snapshot
from hetero_lab.wire.facts import MAIN

_SLOTS = 240
_LANES = 24
_TRACKS = 3


def timeline(snapshot: Snapshot, first: int, last: int) -> Object:
    grain = (last - first + 1) // _SLOTS
    steps: defaultdict[str, list[Object]] = defaultdict(list, {MAIN: []})
    calls: defaultdict[str, list[list[Object]]] = defaultdict(list)
    for step in snapshot.steps:
        if step.last_line >= first and step.first_line <= last:
            span = step.first_line, step.last_line
            _add(steps[step.scope], *span, str(step.number), step.state, grain)
    for call in snapshot.calls:
        end = call.result_line or max(call.step.last_line, call.line)
        if end >= first and call.line <= last:
            steps.setdefault(call.step.scope, [])
            track = _free_track(calls[call.step.scope], call.line)
            _add(track, call.line, end, cut(call.name or "call", 40), call.outcome, grain)
    marks: dict[tuple[int, str], Object] = {}
    for finding in snapshot.summary.findings:
        if finding.line and first <= finding.line <= last:
            mark = {"line": finding.line, "severity": finding.severity, "code": finding.code}
            marks.setdefault((finding.line // (grain + 1), finding.severity), mark)
    lanes = [
        {"name": snapshot.scope_name(scope), "steps": steps[scope], "tracks": calls[scope]}
        for scope in list(steps)[:_LANES]
    ]
    return {"lanes": lanes, "hidden": len(steps) - len(lanes), "marks": [*marks.values()][::-1]}


def _free_track(tracks: list[list[Object]], line: int) -> list[Object]:
    for track in tracks:
        if track[-1]["last"] < line:
            return track
    if len(tracks) < _TRACKS:
        tracks.append([])
    return tracks[-1]


def _add(spans: list[Object], first: int, last: int, label: str, state: str, grain: int) -> None:
    """Spans that start within one grain become one, which keeps the more unusual state."""
    if spans and first - spans[-1]["first"] < grain:
        span = spans[-1]
        span["last"], span["count"] = max(span["last"], last), span["count"] + 1
        if state not in ("complete", "ok"):
            span["state"] = state
    else:
        spans.append({"first": first, "last": last, "label": label, "state": state, "count": 1})
