"""The user's options decide what is loaded, and where each layer's output comes from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import time_in
from hetero_lab.sources.session import Session

if TYPE_CHECKING:
    from hetero_lab.adapters.contract import AdapterSource
    from hetero_lab.lobehub.exports import Rows
    from hetero_lab.lobehub.persistence.reducer import ReducerSource
    from hetero_lab.pipeline.ownership import Dump
    from hetero_lab.shown.vocabulary import Vocabulary
    from hetero_lab.sources.discovery import PathLike, Paths
    from hetero_lab.wire.facts import Usage

Origin = Literal["trace", "app", "your code", "built-in replay", "not checked"]
RunKey = tuple[str, int]  # a session's path, and a run in it

_FIXED_CLOCK = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass
class Setup:
    """Each layer comes from the app, from the user's code or from the built-in replay."""

    adapter: AdapterSource | None = None  # None stands for the built-in replay
    reducer: ReducerSource | None = None
    now: datetime | None = None
    agent_type: str | None = None
    dumps: dict[RunKey, Dump] = field(default_factory=dict)
    exports: dict[RunKey, Rows] = field(default_factory=dict)
    # The app's vocabulary is None until the user names it or it is recognised from events.
    vocabulary: type[Vocabulary] | None = None
    # For a session that resumes a thread: the thread's total after the loaded run before it.
    # The built-in replay and the app's dumps do not get this total.
    earlier_usage: dict[str, Usage] | None = None

    @property
    def has_own_adapter(self) -> bool:
        return self.adapter is not None

    def clock(self, session: Session) -> datetime:
        return self.now or session.started or _FIXED_CLOCK

    @property
    def is_portable(self) -> bool:
        """Whether worker processes can be given a copy."""
        if self.reducer or self.dumps or self.exports:
            return False
        if not self.adapter:
            return True
        from hetero_lab.pipeline.vocabularies import VOCABULARIES

        return bool(self.adapter.recipe) and self.vocabulary in (None, *VOCABULARIES)

    def close(self) -> None:
        for source in (self.adapter, self.reducer):
            if source:
                source.close()


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `load` are kept, so that the same can be loaded again."""

    paths: Paths = None
    adapted: PathLike | None = None
    rows: PathLike | None = None
    adapter: Any = None
    adapter_cmd: str | Sequence[str] | None = None
    reducer: PathLike | None = None
    now: datetime | str | None = None
    agent: str | None = None
    vocabulary: str | Callable[..., Any] | None = None

    def keywords(self) -> dict[str, Any]:
        """Return the keyword arguments of `load` that were given."""
        given = ((option.name, getattr(self, option.name)) for option in fields(self)[1:])
        return {name: value for name, value in given if value is not None}

    def setup(self) -> Setup:
        """The user's code is found, but it does not run yet."""
        self._refuse_conflicts()
        now = time_in(self.now)
        if self.now is not None and now is None:
            raise TraceError(f"{self.now!r} is not an ISO time, such as 2026-01-01T00:00:00Z.")
        setup = Setup(now=now, agent_type=self.agent)
        if self.vocabulary:
            from hetero_lab.pipeline.vocabularies import chosen

            setup.vocabulary = chosen(self.vocabulary)
        if self.adapter or self.adapter_cmd:
            from hetero_lab.adapters.choose import adapter_source

            setup.adapter = adapter_source(self.adapter, self.adapter_cmd)
            setup.earlier_usage = {}
        if self.reducer:
            from hetero_lab.lobehub.persistence.user_reducer import reducer_source

            setup.reducer = reducer_source(self.reducer)
        return setup

    def _refuse_conflicts(self) -> None:
        if self.adapted and (self.adapter or self.adapter_cmd):
            raise TraceError("Give the app's events (adapted) or your own adapter, not both.")
        if self.rows and self.reducer:
            raise TraceError("Give the app's rows or your own reducer, not both.")
        if self.adapted or self.adapter or self.adapter_cmd:
            return
        if self.vocabulary:
            raise TraceError(
                "A vocabulary describes your app's events. Give them (adapted) or your adapter too."
            )
        if not self.agent:
            return
        from hetero_lab.wire.registry import AGENT_TYPES

        if self.agent not in AGENT_TYPES:
            raise TraceError(
                f"{self.agent!r} is none of the built-in agents: {', '.join(AGENT_TYPES)}. "
                "Any other needs your own adapter."
            )
