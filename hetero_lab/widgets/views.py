"""These are the workbench and its parts. Each prints as text that is the same in every run."""

from collections.abc import Iterator, Sequence
from typing import Any

import traitlets

from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe
from hetero_lab._util.values import Object, cut
from hetero_lab.pipeline.verdict import report
from hetero_lab.widgets.base import TraceWidget

TABS = ("steps", "calls", "fields", "findings", "spawn")

_ROWS_AROUND = 3
_ROWS_LISTED = 12
_MARKS = {"ok": "✓ {}", "missing": "✗ none", "wrong": "✗ {}", "extra": "▲ none", "unknown": "·"}


def _parts(*names: str) -> Any:
    return traitlets.List(traitlets.Unicode(), list(names)).tag(sync=True)


class Stepper(TraceWidget):
    """It shows raw lines, their events and the chat, with one cursor."""

    _parts = _parts("header", "timeline", "panes", "inspector")

    def __repr__(self) -> str:
        (moment,) = self.ask("moments", line=self.line or 0)["moments"]
        start = max(moment["row"] - _ROWS_AROUND, 0)
        rows = self.ask("lines", start=start)["rows"][: 2 * _ROWS_AROUND + 1]
        table = [("", "line", "raw", "adapted")] + [
            ("▶" * (index == moment["row"]), *_line_cells(row))
            for index, row in enumerate(rows, start)
        ]
        return _text(self, [*_aligned(table), *moment["notes"]] if rows else [])


class Joins(TraceWidget):
    """It shows each tool call, hop by hop from the wire to the app."""

    _parts = _parts("header", "calls", "inspector")

    broken_only = traitlets.Bool(False).tag(sync=True)

    def __repr__(self) -> str:
        calls = self.ask("calls", broken=self.broken_only)
        table = [("tool", *calls["hops"])] + [
            (row["name"], *map(_hop_cell, row["hops"])) for row in calls["rows"]
        ]
        return _text(self, _listed(table, calls["count"]))


class FieldExplorer(TraceWidget):
    """It counts where a field occurs, and tests a rule against the truth."""

    _parts = _parts("fields", "inspector")

    field = traitlets.Unicode().tag(sync=True)
    by = traitlets.List(traitlets.Unicode()).tag(sync=True)  # one path is taken as a list of one
    rule = traitlets.Unicode().tag(sync=True)
    truth = traitlets.Unicode().tag(sync=True)
    where = traitlets.Unicode().tag(sync=True)
    at = traitlets.Enum(["event", "ending"], None, allow_none=True).tag(sync=True)

    def __repr__(self) -> str:
        try:
            return safe("\n".join(self._tables()) or "Field explorer: choose a field.")
        except TraceError as error:
            return safe(str(error))

    def _tables(self) -> Iterator[str]:
        if self.field:
            heat = self.ask("heat", field=self.field, by=self.by)
            table = [(*heat["groups"], *heat["counts"])] + [
                (*("(absent)" if v is None else v for v in row["labels"]), *map(str, row["counts"]))
                for row in heat["rows"]
            ]
            yield from (heat["python"], *_listed(table, heat["count"]), *heat["notes"])
        if self.rule and self.truth:
            audit = self.ask(
                "audit", rule=self.rule, truth=self.truth, at=self.at, where=self.where
            )
            yield from (audit["python"], audit["text"])


class Workbench(Stepper, Joins, FieldExplorer):
    """It shows on one screen what broke, and where."""

    _parts = _parts("header", "timeline", "panes", "inspector", *TABS)

    tab = traitlets.Enum(TABS, "steps").tag(sync=True)


def _text(widget: TraceWidget, lines: Sequence[str]) -> str:
    verdict = report([widget._index.summary])
    return "\n".join([verdict, "", *map(safe, lines)]).rstrip()


def _hop_cell(hop: Object) -> str:
    return _MARKS[hop["state"]].format(hop["line"])


def _line_cells(row: Object) -> tuple[str, str, str]:
    def counted(name: str, count: int) -> str:
        return name.strip() + (f" ×{count}" if count > 1 else "")

    lines = "–".join(map(str, dict.fromkeys([row["first"], row["last"]])))
    events = (counted(f"{e['name']} {e['detail']}", e["count"]) for e in row["events"] or ())
    return lines, counted(row["kind"] or "", row["count"]), ", ".join(events) or "·"


def _listed(table: Sequence[Sequence[str]], count: int) -> list[str]:
    left_out = count - _ROWS_LISTED
    return _aligned(table[: _ROWS_LISTED + 1]) + [f"… and {left_out:,} more"] * (left_out > 0)


def _aligned(table: Sequence[Sequence[str]]) -> list[str]:
    cells = [[cut(" ".join(cell.split()), 70) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
