"""Where each layer's output comes from: the app, the user's code or the built-in replay."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from hetero_lab.adapters.builtin import BuiltIn
from hetero_lab.adapters.contract import AdapterSource
from hetero_lab.lobehub.dumps import Dump
from hetero_lab.lobehub.exports import Rows
from hetero_lab.lobehub.persistence.contract import ReducerSource
from hetero_lab.sources.session import Session

Origin = Literal["trace", "app", "your code", "built-in replay", "not checked"]
RunKey = tuple[str, int]  # a session's path, and a run in it

_FIXED_CLOCK = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass
class Setup:
    adapter: AdapterSource = field(default_factory=BuiltIn)
    reducer: ReducerSource | None = None
    now: datetime | None = None
    agent_type: str | None = None
    dumps: dict[RunKey, Dump] = field(default_factory=dict)
    exports: dict[RunKey, Rows] = field(default_factory=dict)

    @property
    def is_portable(self) -> bool:
        """Whether worker processes can be given a copy."""
        own_code = self.reducer or not isinstance(self.adapter, BuiltIn)
        return not (own_code or self.dumps or self.exports)

    def clock(self, session: Session) -> datetime:
        return self.now or started_at(session) or _FIXED_CLOCK

    def close(self) -> None:
        self.adapter.close()
        if self.reducer:
            self.reducer.close()


def started_at(session: Session) -> datetime | None:
    return time_in(session.meta.get("createdAt") or session.meta.get("startedAt"))


def time_in(value: object) -> datetime | None:
    """An ISO time or a datetime, in UTC; None for anything else."""
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
