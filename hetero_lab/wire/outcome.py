"""How a run ended, from its facts and the files beside its stdout."""

from dataclasses import dataclass

from hetero_lab._util.values import as_count, as_list, as_text
from hetero_lab.sources.session import Session


@dataclass(frozen=True)
class Exit:
    """The recorder's account of the process. The default is that there is none."""

    code: int | None = None
    signal: str | None = None
    process_error: str | None = None
    recorded: bool = False
    pending: bool = False  # a live trace that has no exit record yet

    @classmethod
    def of(cls, session: Session) -> "Exit":
        record = session.side_json("exit.json")
        failure = next((name for name in _failure_files(session) if session.has(name)), None)
        message = failure and (as_text(session.side_json(failure).get("message")) or failure)
        recorded = bool(failure) or session.has("exit.json")
        code, signal = as_count(record.get("code")), as_text(record.get("signal"))
        return cls(code, signal, message, recorded, session.is_live_trace and not recorded)

    @property
    def failure(self) -> str | None:
        """In words, if the process did not end cleanly."""
        if self.signal:
            return f"Agent was killed by {self.signal}"
        return self.process_error or (f"Agent exited with code {self.code}" if self.code else None)


def _failure_files(session: Session) -> tuple[str, ...]:
    # A rerun within the same second takes the folder over, and leaves fallback.json behind.
    fell_back = "app-server" in as_list(session.meta.get("args"))
    return ("process-error.json", "fallback.json") if fell_back else ("process-error.json",)


def was_resumed(session: Session) -> bool | None:
    meta = session.meta
    if meta.keys().isdisjoint(("args", "resume", "resumeSessionId", "agentSessionId")):
        return None
    args = as_list(meta.get("args"))
    named = any(meta.get(key) for key in ("resumeSessionId", "agentSessionId", "resume"))
    return (named or "resume" in args[:2] or "--resume" in args) and "noresume" not in session.path
