"""`Traces` is the one public object, and `load` makes it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from hetero_lab._util.assets import with_opened_options
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.pipeline.setup import LoadOptions
from hetero_lab.sources.discovery import PathLike, Paths

# polars, pandas and the widgets take longer to import than a small trace takes to check.
if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from hetero_lab.fields.audit import At, Audit
    from hetero_lab.fields.columns import Columns
    from hetero_lab.fields.cooccur import By
    from hetero_lab.fields.rules import Rule
    from hetero_lab.fixtures.fixture import Fixture
    from hetero_lab.pipeline.diff import Diff
    from hetero_lab.widgets.views import FieldExplorer, Joins, Stepper, Workbench

_BROKEN_LISTED = 5


def load(
    path: Paths = None,
    *,
    adapted: PathLike | None = None,
    rows: PathLike | None = None,
    adapter: Any = None,
    adapter_cmd: str | Sequence[str] | None = None,
    reducer: PathLike | None = None,
    now: datetime | str | None = None,
    agent: str | None = None,
    vocabulary: str | Callable[..., Any] | None = None,
) -> Traces:
    """Open one session or thousands. Each frame is computed on first use.

    path: a trace root, session folder, file, glob or archive, or a list of these.
        By default, the latest live trace.
    adapted, rows: the app's own event dump and row export, in place of the replay.
    adapter, adapter_cmd, reducer: your own code, in place of the built-in.
    now: the replay's clock. By default the trace's `createdAt`.
    agent: the agent type, for a capture whose lines do not tell.
    vocabulary: the name of your app's event vocabulary, or your own function that translates
        its events. By default, it is recognised from the events.
    """
    options = with_opened_options(
        path,
        adapted=adapted,
        rows=rows,
        adapter=adapter,
        adapter_cmd=adapter_cmd,
        reducer=reducer,
        now=now,
        agent=agent,
        vocabulary=vocabulary,
    )
    paths = path if path is None or isinstance(path, str | os.PathLike) else list(path)
    return Traces(Corpus.open(LoadOptions(paths, **options)))


class Traces:
    """Recorded sessions, as frames, fields, findings and widgets. Make one with `load`."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus

    def __len__(self) -> int:
        return len(self._corpus.sessions)

    def __iter__(self) -> Iterator[Traces]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, session: str | int | slice | Iterable[str | int]) -> Traces:
        """Narrow to a session, by its name, a unique part of it or its position; or to several."""
        if isinstance(session, slice):
            session = range(len(self))[session]
        keys = [session] if isinstance(session, str | int) else [*session]
        return Traces(self._corpus.narrowed(keys))

    def _ipython_key_completions_(self) -> list[str]:
        return [session.name for session in self._corpus.sessions]

    def __repr__(self) -> str:
        from hetero_lab.pipeline.verdict import report

        return report(self._corpus.summaries(), _BROKEN_LISTED)

    def _repr_html_(self) -> str:
        from hetero_lab.pipeline.verdict import summary_html

        return summary_html(self._corpus.summaries(), _BROKEN_LISTED)

    def reload(self) -> Traces:
        """Read the traces and your code again."""
        self._corpus.reload()
        return self

    # Frames

    @property
    def sessions(self) -> pl.DataFrame:
        """One row per session, with its true ending and its leftmost broken layer."""
        return self._corpus.frame("sessions")

    @property
    def raw(self) -> pl.DataFrame:
        """One row per record, JSON or not."""
        return self._corpus.frame("raw")

    @property
    def turns(self) -> pl.DataFrame:
        """One row per turn, with how it ended and why."""
        return self._corpus.frame("turns")

    @property
    def requests(self) -> pl.DataFrame:
        """One row per request from the CLI to its host, with the answer."""
        return self._corpus.frame("requests")

    @property
    def steps(self) -> pl.DataFrame:
        """One row per model message on the wire."""
        return self._corpus.frame("steps")

    @property
    def tool_calls(self) -> pl.DataFrame:
        """One row per tool call on the wire, joined to its events and its row."""
        return self._corpus.frame("tool_calls")

    @property
    def adapted(self) -> pl.DataFrame:
        """One row per event of the app, with the raw line behind it."""
        return self._corpus.frame("adapted")

    @property
    def messages(self) -> pl.DataFrame:
        """One row per persisted message."""
        return self._corpus.frame("messages")

    @property
    def findings(self) -> pl.DataFrame:
        """One row per finding; within a session, errors and the leftmost layer first."""
        return self._corpus.frame("findings")

    # Fields

    def _columns(self) -> Columns:
        from hetero_lab.fields.columns import Columns

        return self._corpus.kept(Columns)

    def cooccur(self, field: str, by: By = None) -> pl.DataFrame:
        """Count where `field` is present, null or absent, for each value of `by` (or `.type`)."""
        from hetero_lab.fields.cooccur import cooccur

        return cooccur(self._columns(), field, by)

    def lines_behind(
        self, field: str, by: By, values: Mapping[str, str | None], count: str = "present"
    ) -> pl.DataFrame:
        """List the lines behind one cell of `cooccur`, given its row's `values` and its column."""
        from hetero_lab.fields.cooccur import lines_behind

        return lines_behind(self._columns(), field, by, values, count)

    def crosstab(self, a: str, b: str) -> pd.DataFrame:
        """Count the values of `a` against those of `b`, with totals."""
        from hetero_lab.fields.cooccur import crosstab

        return crosstab(self._columns(), a, b)

    def select(self, *paths: str | Sequence[str], states: bool = False) -> pl.DataFrame:
        """Return a typed column for each path. `states` adds one that tells absent from null."""
        from hetero_lab.fields.columns import select

        return select(self._columns(), _flat(paths), states=states)

    def fields(self) -> pl.DataFrame:
        """List every path, with its count, types, event kinds, common values and first line."""
        return self._columns().census.frame()

    def audit(self, rule: Rule, truth: Rule, at: At = "event", where: Rule | None = None) -> Audit:
        """Test a rule against the truth, on each event or on the last state of each session."""
        from hetero_lab.fields.audit import audit

        return audit(self._columns(), rule, truth, at, where)

    def gates(
        self, truth: Rule, at: At = "event", where: Rule | None = None, *, top: int = 20
    ) -> pl.DataFrame:
        """Search for rules of one or two tests that tell the truth, for each agent apart."""
        from hetero_lab.fields.gates import gates

        return gates(self._columns(), truth, at, where, top)

    def traps(self, *fields: str | Sequence[str]) -> pl.DataFrame:
        """Count the completed and the failing sessions that have each value of these fields."""
        from hetero_lab.fields.cooccur import traps

        return traps(self._columns(), _flat(fields))

    def drift(self, other: Traces | PathLike) -> pl.DataFrame:
        """List the event kinds, paths, types and enum values that only one side has."""
        from hetero_lab.fields.census import drift

        other = other if isinstance(other, Traces) else load(other)
        return drift(self._columns().census, other._columns().census)

    def reads(self, *, everything: bool = False) -> pl.DataFrame:
        """List the paths that the adapter asks for and never finds, next to similar unread ones.

        everything: also list every other path that it never finds or never reads.
        """
        from hetero_lab.fields.reads import reads

        return reads(self._columns(), everything=everything)

    # Widgets

    def explore(self, **selection: Any) -> Workbench:
        """Open the workbench on the first error, or else where the run ended.

        It takes, and keeps as attributes, `tab` and all that the other widgets take.
        """
        from hetero_lab.widgets.views import Workbench

        return Workbench(self._corpus, **selection)

    def stepper(self, **selection: Any) -> Stepper:
        """Show lines, events and chat. It takes `session`, `line`, `follow` and `follow_latest`."""
        from hetero_lab.widgets.views import Stepper

        return Stepper(self._corpus, **selection)

    def joins(self, **selection: Any) -> Joins:
        """Show the tool calls, hop by hop. It takes `session`, `call_id` and `broken_only`."""
        from hetero_lab.widgets.views import Joins

        return Joins(self._corpus, **selection)

    def field_explorer(self, field: str = "", by: By = None, **selection: Any) -> FieldExplorer:
        """`cooccur` as a heat table; and `audit`, given `rule`, `truth`, `at` and `where`."""
        from hetero_lab.widgets.views import FieldExplorer

        return FieldExplorer(self._corpus, field=field, by=by or [], **selection)

    # From a finding to a fix

    def diff(self, other: Traces) -> Diff:
        """Show how events, rows and findings differ from those of `other`, for the same traces."""
        from hetero_lab.pipeline.diff import diff

        return diff(self._corpus, other._corpus)

    def fixture(
        self,
        finding: str | None = None,
        out: PathLike | None = None,
        *,
        line: int | None = None,
        lines: tuple[int, int] | None = None,
        overwrite: bool = False,
    ) -> Fixture:
        """Write a minimal scrubbed trace that still shows a finding, and a failing test.

        finding: its code. By default, the first error.
        out: the folder. By default, `fixtures/<code>`.
        line: the finding's line, where there are several of that code.
        lines: the first and last line of a range to export, instead of shrinking.
        """
        from hetero_lab.fixtures.fixture import write_fixture

        return write_fixture(
            self._corpus.options,
            self._corpus,
            finding,
            out,
            line=line,
            lines=lines,
            overwrite=overwrite,
        )


def _flat(paths: Iterable[str | Sequence[str]]) -> list[str]:
    """As in polars, paths come one by one or in a list."""
    return [path for given in paths for path in ([given] if isinstance(given, str) else given)]
