"""Some sessions under one setup, with what has been computed of them so far."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property, partial
from typing import TYPE_CHECKING

from hetero_lab._util.errors import TraceError
from hetero_lab.pipeline.setup import Setup
from hetero_lab.sources.session import Session

if TYPE_CHECKING:
    import polars as pl

    from hetero_lab.pipeline.jobs import Digest, Result
    from hetero_lab.pipeline.tables import Overview, Summary


class Corpus:
    def __init__(self, sessions: Sequence[Session], setup: Setup) -> None:
        self.sessions = sessions
        self.setup = setup
        self._whole: Corpus | None = None  # what this was narrowed from
        self._overviews: list[Overview] | None = None
        self._summaries: list[Summary] | None = None
        self._frames: dict[str, pl.DataFrame] = {}

    def overviews(self) -> list[Overview]:
        if self._overviews is None:
            self._run("overviews")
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
        """Of every record. Unlike `raw`, this does not hold the text."""
        return self.frame("raw" if "raw" in self._frames else "scopes")["scope"]

    def narrowed(self, keys: Sequence[str | int]) -> Corpus:
        indexes = list(dict.fromkeys(map(self.index_of, keys)))
        if not indexes:
            raise TraceError("No session was chosen.")
        corpus = Corpus([self.sessions[index] for index in indexes], self.setup)
        corpus._whole = self._whole or self
        if self._summaries is not None:
            corpus._summaries = [self._summaries[index] for index in indexes]
        return corpus

    def index_of(self, key: str | int) -> int:
        """By position, by name, or by the end or any other part of one name."""
        if isinstance(key, int):
            if not -len(self.sessions) <= key < len(self.sessions):
                raise TraceError(f"There is no session {key}: there are {len(self.sessions)}.")
            return key % len(self.sessions)
        if key in self._positions:
            return self._positions[key]
        names = list(self._positions)
        without_time = [name for name in names if name.split("-", 2)[-1] == key]
        found = (
            without_time
            or [name for name in names if name.endswith(key)]
            or [name for name in names if key in name]
        )
        if len(found) == 1:
            return self._positions[found[0]]
        if found:
            raise TraceError(f"{key!r} fits {len(found)} sessions, such as {', '.join(found[:4])}.")
        near = get_close_matches(key, names, 3, 0.3) or names[:3]
        raise TraceError(f"No session is called {key!r}. There are {', '.join(near)}, …")

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {session.name: index for index, session in enumerate(self.sessions)}

    def _compute(self, name: str) -> pl.DataFrame:
        import polars as pl

        from hetero_lab.pipeline import frames

        if name == "sessions":
            return frames.sessions_frame(self.summaries())
        if name == "findings":
            return frames.findings_frame(self.summaries())
        digest = partial(frames.frame_of, frames.SCHEMAS[name])
        pieces: list[pl.DataFrame] = [result.table for result in self._run(name, digest)]
        return pl.concat(pieces)

    def _run(self, table: str, digest: Digest = lambda columns: None) -> list[Result]:
        # Imported here, as questions about fields need none of the pipeline.
        from hetero_lab.pipeline.jobs import run_job
        from hetero_lab.pipeline.threads import may_continue_a_thread, with_own_usage

        results = run_job(self.sessions, self.setup, table, digest)
        self._overviews = [overview for result in results for overview in result.overviews]
        summaries = [summary for result in results for summary in result.summaries]
        if summaries and self._summaries is None:
            loaded = self._overviews
            if self._whole and any(map(may_continue_a_thread, loaded)):
                loaded = self._whole.overviews()
            self._summaries = with_own_usage(summaries, loaded)
        return results
