"""The rows of the raw and adapted panes."""

from itertools import groupby

from hetero_lab._util.values import Object, as_text, cut
from hetero_lab.checks.finding import SEVERITIES
from hetero_lab.widgets.model.events import PlacedRun
from hetero_lab.widgets.model.labels import event_label, gist, record_kind
from hetero_lab.widgets.model.paging import page
from hetero_lab.widgets.model.snapshot import Snapshot
from hetero_lab.wire.facts import MAIN

_DELTAS_READ = 16
_EVENTS_NAMED = 8


def line_page(snapshot: Snapshot, start: int, folded: bool) -> Object:
    stream = snapshot.stream
    rows = range(len(stream.row_starts(folded)))
    return page(rows, start, lambda row: _row(snapshot, stream.records_in(row, folded)))


def _row(snapshot: Snapshot, records: range) -> Object:
    stream = snapshot.stream
    first, last = stream.lines[records[0]], stream.lines[records[-1]]
    values = [stream.value(record) for record in records[:_DELTAS_READ]]
    flaw = stream.flaws.get(records[0])
    row: Object = {"record": records[-1], "first": first, "last": last, "count": len(records)}
    if values[0] is None:
        row["kind"], row["gist"] = flaw, stream.texts[records[0]][:400].decode(errors="ignore")
    else:
        row["kind"] = " + ".join(dict.fromkeys(map(record_kind, filter(None, values))))
        row["gist"] = cut("".join(map(gist, values)))
        row["flaw"] = flaw
        if parent := as_text(values[0].get("parent_tool_use_id")):
            row["scope"] = snapshot.scope_name(parent)
    if steps := snapshot.boundaries.between(first, last):
        row["step"] = steps[0].number
    if findings := snapshot.findings.between(first, last):
        row["severity"] = min((finding.severity for finding in findings), key=SEVERITIES.index)
    row["events"] = _events(snapshot, first, last)
    return row


def _events(snapshot: Snapshot, first: int, last: int) -> list[Object] | None:
    """None where no adapter ran, which is not the same as one that said nothing."""
    run = snapshot.run_at(first)
    if run is None or run.judged.run.adapter_origin == "not checked":
        return None
    labels = (
        (*event_label(run.events[seq]), _marks(run, seq)) for seq in run.seqs_between(first, last)
    )
    return [
        {"name": name, "detail": detail, **marks, "count": len(list(same))}
        for (name, detail, marks), same in groupby(labels)
    ][:_EVENTS_NAMED]


def _marks(run: PlacedRun, seq: int) -> dict[str, bool]:
    in_subagent = run.judged.run.vocabulary.describe(run.events[seq]).scope != MAIN
    return {"subagent": in_subagent, "placed": run.judged.lines[seq] is not None}
