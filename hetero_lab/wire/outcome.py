"""This module tells how a run ended: what its process did, and what caused a failure.

A cause comes from the HTTP status and from text that the CLI wrote as an error. A protocol asks
its own reason fields first, and never passes the model's text.
"""

import re
from dataclasses import dataclass

from hetero_lab._util.values import as_count, as_list, as_text
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import Ending

_STATUS = r"(?:^|(?:api error|status(?: ?code)?|http|rejected)\W{0,3})([45]\d\d)\b"
_RESUME = (
    r"no conversation found|no rollout found|resume failed|no saved session"
    r"|(?:thread|session|conversation) not found|failed to resume|error resuming session"
    r'|invalid session identifier|session "[^"]*" not found'
)
_NOT_A_QUOTA = r"not your usage limit|temporarily limiting requests"
_QUOTA = (
    r"usage.limit|usage.not.included|usage.credits|usage allocation|include (?:extra )?usage"
    r"|(?:hit|reached) your (?!.{0,20}(?:context|output|rate) ).{0,40}(?:limit|cap\b)"
    r"|(?:hour|daily|weekly|monthly|session|spend|spending|plan|opus|sonnet) limit reached"
    r"|out of (?:extra )?(?:usage|credits)|purchase more credits|credit balance is too low"
    r"|quota exceeded|exceeded your current quota|insufficient_quota|token budget exhausted"
    r"|upgrade to plus|使用上限"
)
_TOO_LONG = (
    r"(?:prompt|input|conversation) (?:is )?too long|context.length.exceeded"
    r"|maximum context length|context limit|(?:exceeds?|out of room in).{0,30}context window"
    r"|context window (?:is full|exceeded|limit)"
)
_REFUSED = r"content.filter|(?:violat\w+|flagged).{0,60}polic|flagged (?:this|for|as)"
_AUTH = (
    r"failed to authenticate|authentication[_ ](?:error|failed|required)|not authenticated"
    r"|invalid (?:api key|authentication)|incorrect api key|not logged in|/login\b|unauthorized"
    r"|invalid x-api-key|no api key|no models available|token (?:has )?(?:expired|been revoked)"
    r"|(?:log|sign) in again|api key not valid"
)
_NETWORK = (
    r"unable to connect|connection.?(?:error|dropped|lost|closed|reset|refused|failed)"
    r"|\be(?:conn\w+|timedout|notfound|ai_again|pipe)\b|socket (?:hang up|connection)"
    r"|stream (?:idle timeout|disconnected)|stalled mid-stream|timed out|network error"
    r"|error sending request|fetch failed|cannot connect to api|^terminated\b|other side closed"
)
_OVERLOAD = r"overloaded|high demand|at capacity|internal server error|service unavailable"
_THROTTLE = r"too many requests|rate.?limit"
_WORDS_READ = 4000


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
        """Describe how the process ended, if it did not end cleanly."""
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


def status_in(text: str) -> int | None:
    """Return the HTTP status that an error's text states."""
    stated = re.search(_STATUS, text[:_WORDS_READ], re.IGNORECASE)
    return int(stated[1]) if stated else None


def cause_of(
    text: str, status: int | None = None, *, quota_spent: bool = False, otherwise: Ending = "failed"
) -> Ending:
    """Name the cause of a failure. The status limits the causes, and the text picks one.

    `quota_spent` is an earlier notice of a usage limit. It can be stale, so it counts last.
    """
    words = text[:_WORDS_READ].lower()

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, words))

    status = status or status_in(text)
    if status and status >= 500:
        return "overloaded"
    if status == 401:
        return "auth"
    if says(_NOT_A_QUOTA):
        return "throttled"
    if status == 402 or says(_QUOTA):
        return "usage_limit"
    if status == 429:
        return "usage_limit" if quota_spent else "throttled"
    by_words: list[tuple[str, Ending]] = [
        (_RESUME, "resume_failed"),
        (_TOO_LONG, "too_long"),
        (_REFUSED, "refused"),
        (_AUTH, "auth"),
        ("incomplete response returned", "failed"),  # worded as a dropped stream, but it is none
    ]
    if not status:
        by_words += [(_OVERLOAD, "overloaded"), (_NETWORK, "network")]
    if cause := next((cause for pattern, cause in by_words if says(pattern)), None):
        return cause
    if status:
        return "failed"
    if quota_spent and otherwise in ("failed", "throttled"):
        return "usage_limit"
    return "throttled" if says(_THROTTLE) else otherwise


def failed_resume_in(stderr: str) -> str | None:
    """Return the line that reports a failed resume."""
    lines = stderr.split("\n")
    return next((line.strip() for line in lines if re.search(_RESUME, line, re.IGNORECASE)), None)


def cause_in_log(stderr: str) -> Ending:
    """Take the cause from the last line that names one. Tools and MCP servers log here too."""
    for line in reversed(stderr.splitlines()[-200:]):
        if not re.search(r"mcp|::tools::|rollout items", line, re.IGNORECASE) and (
            (cause := cause_of(line)) != "failed"
        ):
            return cause
    return "failed"
