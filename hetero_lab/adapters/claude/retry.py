"""An `api_retry` line as the data of a `stream_retry` event."""

from typing import Any

from hetero_lab.adapters.claude.errors import BUSY
from hetero_lab.adapters.javascript import (
    as_number,
    at_path,
    first_non_blank,
    matches,
    non_null,
    or_default,
    trim,
)
from hetero_lab.values import Object, as_text

_ATTEMPT = "attempt retry_attempt retryAttempt retry.attempt"
# The CLI sends `max_retries` and `error_status`. The app reads neither, so nor does its replay.
_MAX_ATTEMPTS = "max_attempts maxAttempts retry.max_attempts retry.maxAttempts"
_STATUS = (
    "api_error_status apiErrorStatus status status_code statusCode"
    " error.status error.status_code error.statusCode error.code"
    " error.error.status error.error.status_code error.error.statusCode error.error.code"
)
_DELAY = (
    "delay_ms delayMs retry_delay_ms retryDelayMs retry_after_ms retryAfterMs"
    " retry.delay_ms retry.delayMs"
)
_REASON = (
    "error.error.type error.type error_type errorType kind code"
    " error.error.message error.message message result"
)


def retry_data(line: Object, agent: str) -> Object:
    status = _first_number(line, _STATUS)
    reason = first_non_blank(line, *_REASON.split())
    return non_null(
        agentType=agent,
        provider=or_default(as_text(line.get("provider")), agent),
        attempt=_first_number(line, _ATTEMPT),
        maxAttempts=_first_number(line, _MAX_ATTEMPTS),
        delayMs=_first_number(line, _DELAY),
        errorStatus=status,
        error="overloaded" if status == 529 or matches(BUSY, reason or "") else reason,
    )


def _first_number(line: Object, paths: str) -> float | None:
    numbers = (_numeric(at_path(line, path)) for path in paths.split())
    return next((number for number in numbers if number is not None), None)


def _numeric(value: Any) -> float | None:
    if isinstance(value, str) and matches(r"^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$", trim(value)):
        value = float(trim(value))
        value = int(value) if abs(value) < 2**53 and value.is_integer() else value
    return as_number(value)
