"""What the user asked to load, kept so that it can be loaded again."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from hetero_lab._util.errors import TraceError
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.pipeline.setup import Setup, time_in
from hetero_lab.sources.discovery import PathLike, Paths, find_sessions
from hetero_lab.wire.registry import AGENT_TYPES


@dataclass(frozen=True)
class Request:
    paths: Paths
    adapted: PathLike | None = None
    rows: PathLike | None = None
    adapter: Any = None
    adapter_cmd: str | Sequence[str] | None = None
    reducer: PathLike | None = None
    now: datetime | str | None = None
    agent: str | None = None
    only: tuple[str, ...] | None = None  # the paths of the sessions that it was narrowed to

    def narrowed(self, corpus: Corpus) -> "Request":
        only = tuple(session.path for session in corpus.sessions)
        return replace(self, paths=only if self.paths is None else self.paths, only=only)

    def open(self) -> Corpus:
        setup = self.setup()
        sessions = find_sessions(self.paths)
        if self.adapted or self.rows:
            from hetero_lab.pipeline.ownership import attach_app_output

            attach_app_output(setup, sessions, _expanded(self.adapted), _expanded(self.rows))
        if self.only is not None:
            by_path = {session.path: session for session in sessions}
            if gone := [path for path in self.only if path not in by_path]:
                raise TraceError(f"{gone[0]}: no longer exists")
            sessions = [by_path[path] for path in self.only]
        return Corpus(sessions, setup)

    def setup(self) -> Setup:
        if self.adapted and (self.adapter or self.adapter_cmd):
            raise TraceError("Give the app's events (adapted) or your own adapter, not both.")
        if self.rows and self.reducer:
            raise TraceError("Give the app's rows or your own reducer, not both.")
        has_events = self.adapted or self.adapter or self.adapter_cmd
        if self.agent and self.agent not in AGENT_TYPES and not has_events:
            raise TraceError(
                f"{self.agent!r} is none of the built-in agents: {', '.join(AGENT_TYPES)}. "
                "Any other needs your own adapter."
            )
        now = time_in(self.now)
        if self.now is not None and now is None:
            raise TraceError(f"{self.now!r} is not an ISO time, such as 2026-01-01T00:00:00Z.")
        setup = Setup(now=now, agent_type=self.agent)
        if self.adapter or self.adapter_cmd:
            from hetero_lab.adapters.choose import adapter_source

            setup.adapter = adapter_source(self.adapter, self.adapter_cmd)
        if self.reducer:
            from hetero_lab.lobehub.persistence.user_reducer import reducer_source

            setup.reducer = reducer_source(self.reducer)
        return setup


def _expanded(path: PathLike | None) -> str | None:
    return os.path.expanduser(path) if path else None
