"""The field explorer's tables, and the Python calls that give them."""

from functools import lru_cache
from typing import TYPE_CHECKING

from hetero_lab._util.values import Object, cut
from hetero_lab.fields.paths import FACTS
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.traces import Traces
from hetero_lab.widgets.labels import PAGE

if TYPE_CHECKING:
    import polars as pl

    from hetero_lab.fields.audit import At

_COMPLETIONS = 30


class FieldLab:
    QUESTIONS = ("complete", "heat", "behind", "audit")

    def __init__(self, corpus: Corpus) -> None:
        self.traces = traces = Traces(corpus)
        # Paging through a table asks the same question again.
        self._cooccur = lru_cache(1)(traces.cooccur)
        self._audit = lru_cache(1)(traces.audit)
        self._census = lru_cache(1)(traces.fields)

    def complete(self, text: str) -> list[Object]:
        """Paths that hold `text`: those that begin with it first, then the shortest."""
        typed = text.lower().removeprefix(".")
        census = self._census()["path", "events", "types", "values"].rows()
        found = [row for row in census if typed in row[0].lower()]
        found.sort(key=lambda row: (not row[0].lower().startswith(typed), len(row[0])))
        paths = [
            {"path": path, "events": events, "about": cut(", ".join(values or types), 80)}
            for path, events, types, values in found[:_COMPLETIONS]
        ]
        return paths + [{"path": fact, "about": "derived"} for fact in FACTS if typed in fact]

    def heat(self, field: str, by: list[str], start: int = 0) -> Object:
        from hetero_lab.fields.cooccur import COUNTS

        table = self._cooccur(field, tuple(by) or None)
        groups = [name for name in table.columns if name not in COUNTS]
        rows = [
            {"labels": [v and cut(v) for v in row[: len(groups)]], "counts": row[len(groups) :]}
            for row in table[[*groups, *COUNTS]].slice(start, PAGE).rows()
        ]
        given = f", by={by[0] if len(by) == 1 else by!r}" if by else ""
        return {
            "count": len(table),
            "rows": rows,
            "groups": groups,
            "notes": [],
            "counts": COUNTS,
            "python": f"t.cooccur({field!r}{given})",
        }

    def behind(self, field: str, by: list[str], row: int, count: str, start: int = 0) -> Object:
        values = self._cooccur(field, tuple(by) or None).row(row, named=True)
        return _places(self.traces.lines_behind(field, by or None, values, count), start)

    def audit(self, rule: str, truth: str, at: "At", where: str, start: int = 0) -> Object:
        at = at or "event"
        audit = self._audit(rule, truth, at, where or None)
        given = (f", at={at!r}" if at != "event" else "") + (f", where={where!r}" if where else "")
        return _places(audit.misfires, start) | {
            "table": audit.table.to_dicts(),
            "summary": audit.summary,
            "text": repr(audit),
            "python": f"t.audit({rule!r}, {truth!r}{given})",
        }


def _places(frame: "pl.DataFrame", start: int) -> Object:
    return {"count": len(frame), "rows": frame.slice(start, PAGE).to_dicts()}
