"""The sessions that a widget can show, and the one that it has open."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from hetero_lab._util.values import Object
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.pipeline.tables import Summary
from hetero_lab.sources.discovery import find_sessions
from hetero_lab.sources.latest import latest_in
from hetero_lab.sources.session import Session
from hetero_lab.traces import Traces
from hetero_lab.widgets.model.opened import OpenSession
from hetero_lab.widgets.model.paging import page

_BROKEN = "any error"


class Catalog:
    def __init__(self, traces: Traces) -> None:
        self.traces = traces  # replaced, never changed, as followed sessions grow and appear
        self._loaded = traces._corpus
        self._open: OpenSession | None = None
        self._latest: str | None = None
        self._followed: dict[str, Summary] = {}

    @property
    def _corpus(self) -> Corpus:
        return self.traces._corpus

    def name_of(self, key: str | int) -> str:
        return self._corpus.sessions[self._corpus.index_of(key)].name

    def first_broken(self) -> str:
        if len(self.traces) == 1:
            return self.name_of(0)
        broken = (s.overview.session for s in self._summaries() if s.verdict.broken_layer)
        return next(broken, self.name_of(0))

    def open(self, name: str, following: bool) -> OpenSession:
        session = self._corpus.sessions[self._corpus.index_of(name)]
        opened = self._open
        if not (opened and opened.session.name == session.name and opened.following == following):
            self.release()  # a large session is let go before the next is read
            opened = self._open = OpenSession(session, self._corpus.setup, following=following)
        return opened

    def release(self) -> None:
        self._open = None

    def catch_up(self, name: str) -> None:
        opened = self.open(name, True)
        if opened.catch_up():
            self._followed[name] = opened.snapshot.summary
            self._put(opened.session)

    def newer_than(self, name: str) -> str | None:
        """The session that the trace root's pointer names, each time that it has moved."""
        folder = self._corpus.sessions[self._corpus.index_of(name)].folder
        latest = latest_in(folder.parent.parent) if folder else None
        if latest is None or str(latest) == self._latest:
            return None
        session = find_sessions(latest)[-1]
        self._latest = str(latest)
        if known := [s.name for s in self._corpus.sessions if s.path == session.path]:
            return known[0]
        if any(other.name == session.name for other in self._corpus.sessions):
            session = replace(session, name=f"{latest.parent.name}/{session.name}")
        self._put(session)
        self._followed[session.name] = self.open(session.name, True).snapshot.summary
        return session.name

    def _put(self, session: Session) -> None:
        sessions = {s.path: s for s in self._corpus.sessions} | {session.path: session}
        corpus = Corpus(list(sessions.values()), self._corpus.setup)
        self.traces = Traces(self.traces._request, corpus)

    @cached_property
    def _loaded_summaries(self) -> dict[str, Summary]:
        return {summary.overview.session: summary for summary in self._loaded.summaries()}

    def _summaries(self) -> list[Summary]:
        return list((self._loaded_summaries | self._followed).values())

    def listing(
        self, start: int = 0, text: str = "", agent: str = "", ending: str = "", finding: str = ""
    ) -> Object:
        wanted = {"agent": agent, "ending": ending, "finding": finding}
        counts: dict[str, Counter[str]] = {name: Counter() for name in wanted}
        words, kept = text.lower().split(), []
        for summary in self._summaries():
            facets = _facets(summary)
            for name, values in facets.items():
                for value in values:
                    counts[name][value] += 1
            if all(not value or value in facets[name] for name, value in wanted.items()):
                searched = _searchable(summary, facets) if words else ""
                if all(word in searched for word in words):
                    kept.append(summary)
        choices = {name: sorted(counted.items()) for name, counted in counts.items()}
        return page(kept, start, _row) | {"choices": choices}


def _facets(summary: Summary) -> dict[str, set[str]]:
    codes = {finding.code for finding in summary.findings}
    return {
        "agent": {summary.overview.agent or "unknown"},
        "ending": {summary.overview.ending or "unknown"},
        "finding": codes | {_BROKEN} if summary.verdict.broken_layer else codes,
    }


def _searchable(summary: Summary, facets: dict[str, set[str]]) -> str:
    overview = summary.overview
    names = (overview.session, overview.cli_version, overview.model, overview.cli_session)
    return " ".join([*filter(None, names), *(v for vs in facets.values() for v in vs)]).lower()


def _row(summary: Summary) -> Object:
    overview, error = summary.overview, summary.verdict.first_error
    return {
        "session": overview.session,
        "agent": " ".join(filter(None, [overview.agent, overview.cli_version])),
        "lines": overview.lines,
        "ending": overview.ending,
        "status": summary.verdict.status,
        "error": error and error.code,
    }
