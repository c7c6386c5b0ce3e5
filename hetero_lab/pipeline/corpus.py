"""A corpus is some sessions under one setup, with what has been computed of them so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakMethod

from hetero_lab._util.errors import TraceError, UnreadableError
from hetero_lab._util.parallel import map_bundles
from hetero_lab.pipeline import frames
from hetero_lab.pipeline.setup import LoadOptions, Setup
from hetero_lab.sources.discovery import find_sessions
from hetero_lab.sources.files import ChangedError
from hetero_lab.sources.session import Session, report_unreadable
from hetero_lab.wire.outcome import was_resumed

# The pipeline is imported where it is used, as questions about fields need none of it.
if TYPE_CHECKING:
    import polars as pl

    from hetero_lab.adapters.spies import Reads
    from hetero_lab.pipeline.analysis import Analysis, Memory
    from hetero_lab.pipeline.run import Remembered
    from hetero_lab.pipeline.verdict import Overview, Summary
    from hetero_lab.wire.facts import Usage

Kept = TypeVar("Kept")
Tokens = tuple[int | None, int | None]


class Corpus:
    def __init__(
        self, sessions: Sequence[Session], setup: Setup, options: LoadOptions | None = None
    ) -> None:
        self.options = options or LoadOptions()
        self._whole: Corpus | None = None  # what this was narrowed from
        self._only: list[str] | None = None  # the paths that it was narrowed to
        self._listeners: list[WeakMethod[Callable[[], None]]] = []
        self._begin(sessions, setup, {})

    def _begin(self, sessions: Sequence[Session], setup: Setup, memory: Memory) -> None:
        self.sessions, self.setup, self.memory = sessions, setup, memory
        self._overviews: list[Overview] | None = None
        self._summaries: list[Summary] | None = None
        self._frames: dict[str, pl.DataFrame] = {}
        self._kept: dict[object, Any] = {}

    @classmethod
    def open(cls, options: LoadOptions) -> Corpus:
        setup = options.setup()
        sessions = find_sessions(options.paths, _is_event)
        corpus = cls(sessions, setup, options)
        if options.adapted or options.rows:
            from hetero_lab.pipeline.ownership import attach_app_output

            attach_app_output(setup, sessions, options)
        if setup.earlier_usage is not None:
            setup.earlier_usage = corpus.kept(_earlier_usage)
        return corpus

    def reload(self) -> None:
        """The traces and the user's code are read again. If that fails, nothing changes."""
        fresh = Corpus.open(self.options)
        sessions = self._chosen_from(fresh)
        self.setup.close()
        self._whole = fresh if self._only else None
        self._renew(sessions, fresh)

    def watch(self, listener: Callable[[], None]) -> None:
        """The method is called after each reload, for as long as its object lives."""
        if not len(self._listeners) % 256:
            self._listeners = [known for known in self._listeners if known()]
        self._listeners.append(WeakMethod(listener))

    def _chosen_from(self, whole: Corpus) -> Sequence[Session]:
        if self._only is None:
            return whole.sessions
        by_path = whole.kept(_by_path)
        if gone := [path for path in self._only if path not in by_path]:
            raise TraceError(f"{gone[0]}: no longer exists")
        return [by_path[path] for path in self._only]

    def _renew(self, sessions: Sequence[Session], source: Corpus) -> None:
        self._begin(sessions, source.setup, source.memory)
        for listener in [known() for known in self._listeners]:
            if listener:
                listener()

    def _follow_whole(self) -> None:
        if (whole := self._whole) and whole.kept(_by_path).keys() >= set(self._only or ()):
            self._renew(self._chosen_from(whole), whole)

    def kept(self, compute: Callable[[Corpus], Kept]) -> Kept:
        """This returns `compute(self)`, which is kept until the next reload."""
        if compute not in self._kept:
            self._kept[compute] = compute(self)
        kept: Kept = self._kept[compute]
        return kept

    @property
    def matched(self) -> list[str]:
        """These are the names of the sessions that the dump or the export belongs to."""
        paths = {path for path, _ in (*self.setup.dumps, *self.setup.exports)}
        return [session.name for session in self.sessions if session.path in paths]

    def jobs(self) -> list[Job]:
        return [Job(session, self.memory.get(session.path)) for session in self.sessions]

    def overviews(self, *, quietly: bool = False) -> list[Overview]:
        if self._overviews is None:
            self._run("overviews", quietly=quietly)
        return self._overviews or []

    def summaries(self) -> list[Summary]:
        if self._summaries is None:
            self._run("summaries")
        return self._summaries or []

    def frame(self, name: str) -> pl.DataFrame:
        if name not in self._frames:
            self._frames[name] = self._compute(name)
        return self._frames[name]

    def scopes(self) -> pl.Series:
        """This has the scope of every record. Unlike `raw`, it does not hold the text."""
        return self.frame("raw" if "raw" in self._frames else "scopes")["scope"]

    def adapter_reads(self) -> Reads:
        """The adapter runs over every session, and what it reads of each line is noted."""
        from hetero_lab.adapters.spies import Reads

        if self.setup.dumps:
            raise TraceError(
                "A dump does not say what the adapter read. Load your adapter instead."
            )
        reads, job = Reads(), partial(_reads, self.setup)
        portable = self.setup.is_portable
        map_bundles(
            job, self.sessions, "Watching the adapter", portable=portable, digest=reads.update
        )
        return reads

    def narrowed(self, keys: Sequence[str | int]) -> Corpus:
        indexes = list(dict.fromkeys(map(self.index_of, keys)))
        if not indexes:
            raise TraceError("No session was chosen.")
        sessions = [self.sessions[index] for index in indexes]
        only, options = [session.path for session in sessions], self.options
        if options.paths is None:  # the latest live trace may be another by the next reload
            options = replace(options, paths=only)
        corpus = Corpus(sessions, self.setup, options)
        corpus._whole, corpus._only, corpus.memory = self._whole or self, only, self.memory
        corpus._whole.watch(corpus._follow_whole)
        if self._summaries is not None:
            corpus._summaries = [self._summaries[index] for index in indexes]
        return corpus

    def index_of(self, key: str | int) -> int:
        """The key is a position, a name, or a part that fits only one name."""
        if isinstance(key, int):
            if not -len(self.sessions) <= key < len(self.sessions):
                raise TraceError(f"There is no session {key}: there are {len(self.sessions)}.")
            return key % len(self.sessions)
        positions = self.kept(_positions)
        if key in positions:
            return positions[key]
        names = list(positions)
        without_time = [name for name in names if name.split("-", 2)[-1] == key]
        found = (
            without_time
            or [name for name in names if name.endswith(key)]
            or [name for name in names if key in name]
        )
        if len(found) == 1:
            return positions[found[0]]
        if found:
            raise TraceError(f"{key!r} fits {len(found)} sessions, such as {', '.join(found[:4])}.")
        near = get_close_matches(key, names, 3, 0.3) or names[:3]
        raise TraceError(f"No session is called {key!r}. There are {', '.join(near)}, …")

    def _compute(self, name: str) -> pl.DataFrame:
        import polars as pl

        if name == "sessions":
            return frames.sessions_frame(self.summaries())
        if name == "findings":
            return frames.findings_frame(self.summaries())
        pieces: list[pl.DataFrame] = self._run(
            name, partial(frames.frame_of, frames.schema_of(name))
        )
        return pl.concat(pieces)

    def _run(
        self, table: str, make: Callable[[Any], Any] = len, *, quietly: bool = False
    ) -> list[Any]:
        """`table` is a frame, `overviews` or `summaries`. `make` takes a bundle's columns."""
        is_wire = table in frames.WIRE_ROWS
        setup = Setup(agent_type=self.setup.agent_type) if is_wire else self.setup
        if table == "turns":
            setup.earlier_usage = (self._whole or self).kept(_earlier_usage)
        results: list[_Computed] = map_bundles(
            partial(_compute_bundle, setup, table, is_wire),
            [Job(session, None) for session in self.sessions] if is_wire else self.jobs(),
            f"Reading {table}" if is_wire else "Checking",
            portable=setup.is_portable,
            digest=lambda result: result._replace(table=make(result.table)),
        )
        if not quietly and (table != "summaries" or len(self.sessions) == 1):
            # Among many summaries, they are findings.
            report_unreadable(self.sessions, [p for result in results for p in result.problems])
        self._overviews = [overview for result in results for overview in result.overviews]
        for result in results:
            self.memory.update(result.memory)
        if not is_wire and self._summaries is None:
            loaded = self._overviews
            if self._whole and any(map(_may_continue_a_thread, loaded)):
                loaded = self._whole.overviews(quietly=True)
            own = {
                o.path: _own_tokens(usage, before) for o, _, usage, before in _thread_runs(loaded)
            }
            summaries = (summary for result in results for summary in result.summaries)
            self._summaries = [_with_own_usage(s, own.get(s.overview.path)) for s in summaries]
        return [result.table for result in results]


def _is_event(value: dict[str, Any]) -> bool:
    """The protocols are imported only if a folder has files that may not be traces."""
    from hetero_lab.wire.registry import is_event

    return is_event(value)


def _positions(corpus: Corpus) -> dict[str, int]:
    return {session.name: index for index, session in enumerate(corpus.sessions)}


def _by_path(corpus: Corpus) -> dict[str, Session]:
    return {session.path: session for session in corpus.sessions}


class Job(NamedTuple):
    """A session travels to a worker with what the user's adapter has given for it already."""

    session: Session
    remembered: list[Remembered] | None

    @property
    def size(self) -> int:
        return self.session.size

    def analysis(self, setup: Setup, learned: Memory) -> Analysis:
        """If the user's adapter has to run, `learned` gets its output."""
        from hetero_lab.pipeline.analysis import Analysis

        memory = {self.session.path: self.remembered} if self.remembered else learned
        try:
            return Analysis.whole(self.session, setup, memory)
        except (UnreadableError, ChangedError):
            raise
        except TraceError as error:  # from the user's code, which knows only the line
            raise TraceError(f"{error}\nThe session was {self.session.name}.") from None


class _Computed(NamedTuple):
    """This comes of one bundle of sessions."""

    overviews: list[Overview]
    summaries: list[Summary]  # empty if only the wire was read
    table: Any
    problems: list[str]
    memory: Memory  # only what is new


def _compute_bundle(setup: Setup, table: str, is_wire: bool, jobs: list[Job]) -> _Computed:
    """A session that cannot be read does not stop the others."""
    from hetero_lab.pipeline.reading import Reading
    from hetero_lab.pipeline.verdict import Overview, Summary

    done = _Computed([], [], [], [], {})
    rows: list[tuple[Any, ...]] = []
    names: list[str] = []
    for job in jobs:
        session, found = job.session, []
        try:
            if is_wire:
                reading = Reading(session, setup.agent_type)
                earlier = (setup.earlier_usage or {}).get(session.path)
                rows_of = (
                    partial(frames.turn_rows, earlier=earlier)
                    if earlier
                    else frames.WIRE_ROWS[table]
                )
                found = list(rows_of(reading))
                overview = Overview.of(reading)
            else:
                analysis = job.analysis(setup, done.memory)
                found = list(frames.APP_ROWS[table](analysis)) if table in frames.APP_ROWS else []
                done.summaries.append(Summary.of(analysis))
                overview = done.summaries[-1].overview
        except UnreadableError as error:
            done.problems.append(str(error))
            done.summaries.append(Summary.unreadable(session, str(error)))
            overview = done.summaries[-1].overview
        done.overviews.append(overview)
        rows += found
        names += [session.name] * len(found)
    return done._replace(table=[names, *zip(*rows, strict=True)] if rows else [])


def _reads(setup: Setup, sessions: list[Session]) -> Reads:
    from hetero_lab.adapters.spies import Reads
    from hetero_lab.pipeline.run import reads_of

    total = Reads()
    for session in sessions:
        try:
            for reads in reads_of(session, setup):
                total.update(reads)
        except UnreadableError:
            continue  # the field statistics have reported it
    return total


def _may_continue_a_thread(overview: Overview) -> bool:
    return bool(overview.thread_usage) and overview.resumed is not False


def _thread_runs(
    overviews: Sequence[Overview],
) -> Iterator[tuple[Overview, int, Usage | None, Usage | None]]:
    """Each run that may continue a thread comes with its total, and the total before it."""
    previous: dict[str | None, Usage | None] = {}
    counting = (overview for overview in overviews if overview.thread_usage)
    for overview in sorted(counting, key=lambda o: (str(o.started), o.session)):
        for run, (thread, usage) in enumerate(overview.thread_usage):
            if run or _may_continue_a_thread(overview):
                before = previous.get(thread) if thread else None
                if usage and before and not frames.has_grown(usage, before):
                    before = None
                yield overview, run, usage, before
            previous[thread] = usage


def _earlier_usage(corpus: Corpus) -> dict[str, Usage]:
    """For each session that resumes a thread, this has the total after the loaded run before it."""
    if len(corpus.sessions) == 1 or all(was_resumed(s) is False for s in corpus.sessions):
        return {}
    runs = _thread_runs(corpus.overviews(quietly=True))
    return {overview.path: before for overview, run, _, before in runs if before and not run}


def _own_tokens(usage: Usage | None, before: Usage | None) -> Tokens:
    own = usage.minus(before) if usage and before else None
    return (own.input_tokens, own.output_tokens) if own else (None, None)


def _with_own_usage(summary: Summary, own: Tokens | None) -> Summary:
    """`own` is None where the session's figures are its own already."""
    from hetero_lab.checks.raw import USAGE_CUMULATIVE

    overview, _, findings = summary
    inputs, outputs = own or (overview.input_tokens, overview.output_tokens)
    if own and None not in own and (last := overview.thread_usage[-1][1]):
        findings = [
            finding._replace(message=f"{finding.message} Its own are {inputs} and {outputs}.")
            if (finding.code, finding.line) == (USAGE_CUMULATIVE.name, last.line)
            else finding
            for finding in findings
        ]
    overview = overview._replace(own_input_tokens=inputs, own_output_tokens=outputs)
    return summary._replace(overview=overview, findings=findings)
