"""This module gives the field explorer its tables, and the Python calls that make them."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from hetero_lab._util.values import Object, cut, dumps
from hetero_lab.fields.paths import FACTS, is_bare, parse, show
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.widgets.labels import PAGE

# polars is imported with the first question, as most workbenches never ask one.
if TYPE_CHECKING:
    import polars as pl

    from hetero_lab.fields.audit import At
    from hetero_lab.fields.columns import Columns

_COMPLETIONS = 30


class FieldLab:
    QUESTIONS = ("complete", "heat", "behind", "audit")

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        # Paging through a table asks the same question again.
        self._answer = lru_cache(4)(self._ask)

    def _ask(self, call: Callable[..., Any], *given: Any) -> tuple[Any, list[str]]:
        """Return the result of a field call, and the warnings that a notebook would show."""
        from hetero_lab.fields.columns import Columns

        columns = self._corpus.kept(Columns)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            result = call(columns, *given)
            columns.report_problems()
        notes = (str(note.message) for note in caught if issubclass(note.category, UserWarning))
        return result, list(dict.fromkeys(notes))

    def complete(self, text: str, by: bool = False) -> list[Object]:
        """List the paths that hold `text`: those that begin with it first, then the shortest."""
        typed = text.lower().removeprefix(".")
        found = [row for row in self._answer(_statistics)[0] if typed in row[0].lower()]
        found.sort(key=lambda row: (not row[0].lower().startswith(typed), len(row[0])))
        paths = [
            {
                # Without the dot, `by` would first look for this name below the field.
                "path": f".{path}" if by and is_bare(parse(path)) else path,
                "events": events,
                "about": cut(", ".join(values or types), 80),
            }
            for path, events, types, values in found[:_COMPLETIONS]
        ]
        return paths + [{"path": fact, "about": "derived"} for fact in FACTS if typed in fact]

    def heat(self, field: str, by: list[str], start: int = 0) -> Object:
        from hetero_lab.fields.cooccur import COUNTS, cooccur
        from hetero_lab.fields.tally import with_stars

        table, notes = self._answer(cooccur, field, tuple(by) or None)
        groups = table.drop(COUNTS)
        page = table.slice(start, PAGE).iter_rows(named=True)
        rows = [
            {
                "key": _key({name: row[name] for name in groups.columns}),
                "labels": [row[name] and cut(row[name]) for name in groups.columns],
                "counts": [row[name] for name in COUNTS],
            }
            for row in page
        ]
        path = () if field in FACTS else parse(field)
        given = f", by={by[0] if len(by) == 1 else by!r}" if by else ""
        return {
            "count": len(table),
            "rows": rows,
            "groups": groups.columns,
            "counts": COUNTS,
            "notes": notes,
            "anyKey": show(with_stars(path)) if with_stars(path) != path else None,
            "python": f"{_spelling(self._corpus)}.cooccur({field!r}{given})",
        }

    def behind(self, field: str, by: list[str], key: str, count: str, start: int = 0) -> Object:
        """The row is named by its `key`, as its position changes when the traces grow."""
        from hetero_lab.fields.cooccur import COUNTS, cooccur, lines_behind

        table = self._answer(cooccur, field, tuple(by) or None)[0]
        for values in table.drop(COUNTS).iter_rows(named=True):
            if _key(values) == key:
                return _places(self._ask(lines_behind, field, by or None, values, count)[0], start)
        return {"count": 0, "rows": []}

    def audit(self, rule: str, truth: str, at: "At | None", where: str, start: int = 0) -> Object:
        from hetero_lab.fields.audit import audit
        from hetero_lab.fields.rules import expression, paths_in

        at = at or ("ending" if "@ending" in paths_in(expression(truth)) else "event")
        result, notes = self._answer(audit, rule, truth, at, where or None)
        notes = [note for note in notes if note != result.summary]
        given = (f", at={at!r}" if at != "event" else "") + (f", where={where!r}" if where else "")
        return _places(result.misfires, start) | {
            "at": at,
            "table": result.table.to_dicts(),
            "summary": result.summary,
            "notes": notes,
            "text": "\n".join([repr(result), *(n for n in notes if n not in result.notes)]),
            "python": f"{_spelling(self._corpus)}.audit({rule!r}, {truth!r}{given})",
        }


def _statistics(columns: "Columns") -> list[tuple[Any, ...]]:
    return columns.census.frame()["path", "events", "types", "values"].rows()


def _key(values: Object) -> str:
    return sha256(dumps(values).encode()).hexdigest()[:16]


def _places(frame: "pl.DataFrame", start: int) -> Object:
    return {"count": len(frame), "rows": frame.slice(start, PAGE).to_dicts()}


def _spelling(corpus: Corpus) -> str:
    """Return Python code for these traces, from a variable of the user's notebook if one fits."""
    sizes = {session.path: session.size for session in corpus.sessions}
    spellings = []
    for name, value in [*vars(sys.modules["__main__"]).items()]:
        if name.startswith("_") or type(value).__module__ != "hetero_lab.traces":
            continue
        its = [session for session in value._corpus.sessions if session.path in sizes]
        if len(its) == len(sizes) and value._corpus.setup is corpus.setup:
            if value._corpus is not corpus and any(s.size != sizes[s.path] for s in its):
                name += ".reload()"  # the widget has followed a growing file
            names = [session.name for session in its]
            if len(its) < len(value):
                name += f"[{names[0] if len(names) == 1 else names!r}]"
            spellings.append((value._corpus is not corpus, len(name), name))
    return min(spellings)[-1] if spellings else _loading(corpus)


def _loading(corpus: Corpus) -> str:
    given, files = corpus.options.paths or [], [session.path for session in corpus.sessions]
    paths = [os.fspath(p) for p in ([given] if isinstance(given, str | os.PathLike) else given)]
    chosen = f"[{[session.name for session in corpus.sessions]!r}]" if corpus._only else ""
    roots = tuple(map(os.path.abspath, paths))
    if not all(file.startswith(roots) for file in files):  # Latest has added sessions
        paths, chosen = files, ""
    agent = f", agent={corpus.options.agent!r}" if corpus.options.agent else ""
    return f"hl.load({paths[0] if len(paths) == 1 else paths!r}{agent}){chosen}"
