"""The catalog lists the sessions that a widget can show, and holds the one that it has open."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.pipeline.verdict import Summary
from hetero_lab.sources.discovery import find_sessions
from hetero_lab.sources.latest import latest_in, root_of
from hetero_lab.sources.session import Session
from hetero_lab.widgets.labels import page
from hetero_lab.widgets.opened import OpenSession, as_on_disk, state_of
from hetero_lab.wire.registry import is_event

_BROKEN = "any error"


class Catalog:
    def __init__(self, loaded: Corpus) -> None:
        self.corpus = loaded  # replaced, never changed, as followed sessions grow and appear
        self._loaded = loaded
        self._open: OpenSession | None = None
        # These are read as they are on disk, not as they were loaded. Each has its last summary.
        self._followed: dict[str, tuple[object, Summary] | None] = {}
        self._found: list[Session] = []  # by Latest
        self._latest: str | None = None
        self._in_root: set[str] | None = None

    def name_of(self, key: str | int) -> str:
        return self.session(key).name

    def session(self, key: str | int) -> Session:
        return self.corpus.sessions[self.corpus.index_of(key)]

    def most_telling(self) -> str:
        """A session that the app's own output matched comes first, and then a broken one."""
        names = self._loaded.matched or [session.name for session in self._loaded.sessions]
        if len(names) == 1:
            return names[0]
        chosen = self._loaded.narrowed(names) if self._loaded.matched else self._loaded
        broken = (s.overview.session for s in chosen.summaries() if s.verdict.broken_layer)
        return next(broken, names[0])

    def open(self, name: str, following: bool) -> OpenSession:
        session = self.session(name)
        if not (self._open and self._open.session.name == session.name):
            self.release()  # a large session is let go before the next is read
            is_as_loaded = session.name not in self._followed
            session = session if is_as_loaded or following else as_on_disk(session)
            # What the user's adapter gave is only kept for the session as it was loaded.
            memory = self._loaded.memory if is_as_loaded else None
            self._open = OpenSession(session, self._loaded.setup, memory, following=following)
            if following or not is_as_loaded:
                self._put(self._open.session)
        return self._open

    def release(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    def catch_up(self, name: str) -> None:
        opened = self.open(name, True)
        version = opened.version
        opened.catch_up()
        if opened.version != version:
            self._put(opened.session)

    def reloaded(self) -> "Catalog":
        """The sessions that Latest has found stay in the list, if they still exist."""
        self.release()
        catalog = Catalog(self._loaded)
        for session in self._found:
            with suppress(TraceError):
                catalog._add([as_on_disk(session)])
        return catalog

    def forget_latest(self) -> None:
        self._latest = self._in_root = None

    def newer_than(self, name: str) -> str | None:
        """Returns the latest session beside this one, each time that there is another.

        All that have begun since the last look join the list, not only the latest.
        """
        folder = self.session(name).folder
        latest = latest_in(root_of(folder)) if folder else None
        if folder is None or latest is None:
            return None
        try:
            newest = find_sessions(latest)[-1]
            if newest.path == self._latest:
                return None
            in_root = {
                session.path: session for session in find_sessions(root_of(folder), is_event)
            }
        except TraceError:  # its recorder is still laying the folder out
            return None
        begun = [s for path, s in in_root.items() if self._in_root and path not in self._in_root]
        self._latest, self._in_root = newest.path, set(in_root)
        return self._add([*begun, newest])[newest.path]

    def _add(self, sessions: list[Session]) -> dict[str, str]:
        """Returns the names of all sessions, by their paths."""
        names = {session.path: session.name for session in self.corpus.sessions}
        added = []
        for session in sessions:
            if session.path not in names:
                is_taken = session.name in names.values()
                names[session.path] = session.path if is_taken else session.name
                added.append(replace(session, name=names[session.path]))
        self._found += added
        self._put(*added)
        return names

    def _put(self, *changed: Session) -> None:
        self._followed |= dict.fromkeys(session.name for session in changed)
        if changed:
            sessions = {s.path: s for s in (*self.corpus.sessions, *changed)}
            self.corpus = Corpus(list(sessions.values()), self._loaded.setup, self._loaded.options)

    def _summaries(self) -> list[Summary]:
        summaries = {summary.overview.session: summary for summary in self._loaded.summaries()}
        for name in list(self._followed):
            is_open = self._open and self._open.session.name == name
            summaries[name] = (
                self._open.answers.index.summary if self._open and is_open else self._as_now(name)
            )
        return list(summaries.values())

    def _as_now(self, name: str) -> Summary:
        """A session that Follow has left may have gone on since."""
        try:
            session = as_on_disk(self.session(name))
            state, known = state_of(session), self._followed[name]
            if known is None or known[0] != state:
                self._put(session)
                known = state, Corpus([session], self.corpus.setup).summaries()[0]
                self._followed[name] = known
        except TraceError as error:
            return Summary.unreadable(self.session(name), str(error))
        return known[1]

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
