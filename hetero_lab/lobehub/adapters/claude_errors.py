"""LobeHub's Claude Code adapter tells failures and retries apart in this way."""

from typing import Any, NamedTuple

from hetero_lab._util.javascript import (
    as_number,
    at_path,
    first_non_blank,
    matches,
    non_null,
    or_default,
    stringify,
    trim,
)
from hetero_lab._util.values import Object, as_list, as_text
from hetero_lab.lobehub.adapters.sign_in import GUIDES, SIGNED_OUT

_CREDIT = r"you'?ve reached your .{0,40}\blimit\b|/usage-credits\b"
_LIMIT = (
    rf"{_CREDIT}|you'?ve hit your (?:\S+ )?limit|usage limit reached|\blimit reached\b|使用上限"
)
_THROTTLE = "not your usage limit|server is temporarily limiting requests"
_NETWORK = (
    r"unable to connect to api|\b(?:econnreset|econnrefused|connectionrefused|etimedout"
    r"|enotfound)\b|connection closed mid-response|socket connection was closed|socket hang up"
    r"|stream idle timeout|response stalled mid-stream|request timed out"
)
BUSY = rf"{_THROTTLE}|{_NETWORK}|overloaded_error|\boverloaded\b|api error:\s*5\d\d\b"
_OTHER_KINDS = {
    "resume_thread_not_found": "no conversation found with session id",
    "model_unavailable": "is currently unavailable|issue with the selected model",
    "unsupported_attachment": r"failed to decode image|image format \w+ is not supported",
    "invalid_request": r"api error:\s*400\b|string should match pattern",
}
_SUBTYPE_TEXTS = {
    "error_during_execution": "{} hit an error mid-run and exited without reporting a reason.",
    "error_max_turns": "{} stopped after reaching its maximum number of turns for this run.",
}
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


class Profile(NamedTuple):
    agent: str = "claude-code"
    signed_out: str = SIGNED_OUT + "|not logged in|please run /login"
    host_ends_run: bool = False  # the process outlives a `result` line
    reliable_message_ids: bool = True  # the blocks of one message share its id
    repeats_init: bool = True
    tracks_todos: bool = True
    classifies_api_errors: bool = True


PROFILES = {
    "claude-code": Profile(),
    "claude-code-sdk": Profile(host_ends_run=True),
    "codebuddy": Profile(
        "codebuddy",
        GUIDES["codebuddy"].pattern,
        reliable_message_ids=False,
        repeats_init=False,
        tracks_todos=False,
        classifies_api_errors=False,
    ),
    "qoder": Profile(),
}


def rate_info_of(info: Any) -> Object | None:
    if not isinstance(info, dict):
        return None
    using_overage = info.get("isUsingOverage")
    return non_null(
        status=as_text(info.get("status")),
        rateLimitType=as_text(info.get("rateLimitType")),
        overageStatus=as_text(info.get("overageStatus")),
        overageDisabledReason=as_text(info.get("overageDisabledReason")),
        resetsAt=as_number(info.get("resetsAt")),
        isUsingOverage=using_overage if isinstance(using_overage, bool) else None,
    )


def reported_reason(result: Object) -> str:
    """Return the reason for the failure that the line itself gives."""
    if reason := _message_of(result.get("result")):
        return reason
    errors = map(_message_of, as_list(result.get("errors")))
    return "\n".join(
        text for text in errors if trim(text) and not matches(r"^\[ede_diagnostic\]", trim(text))
    )


def _message_of(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    message = value.get("message") if isinstance(value, dict) else None
    return message if isinstance(message, str) else stringify(value)


def names_usage_limit(reason: str) -> bool:
    return matches(_LIMIT, reason) and not matches(_THROTTLE, reason)


def usage_limit_error(reason: str, rate_info: Object | None) -> Object:
    kind = "credit_limit" if matches(_CREDIT, reason) else "usage_limit"
    return _guide("rate_limit", kind, reason) | non_null(rateLimitInfo=rate_info)


def recognised_error(result: Object, reason: str, profile: Profile) -> Object | None:
    signed_out = matches(profile.signed_out, reason)
    if signed_out:
        guide = GUIDES[profile.agent]
        advice = {"message": guide.message, "docsUrl": guide.docs_url}
        return _guide("auth_required", "auth_required", reason) | advice
    if not profile.classifies_api_errors:
        return None
    status = as_number(result.get("api_error_status")) or 0
    if status not in (401, 403) and (status == 429 or 500 <= status < 600 or matches(BUSY, reason)):
        return _guide("overloaded", _overload_kind(reason), reason)
    for kind, pattern in _OTHER_KINDS.items():
        if matches(pattern, reason):
            return {"code": kind, "details": {"kind": kind}, "error": reason, "message": reason}
    return None


def _overload_kind(reason: str) -> str:
    if matches(_NETWORK, reason):
        return "network_drop"
    return "server_throttle" if matches(_THROTTLE, reason) else "server_overloaded"


def _guide(code: str, kind: str, reason: str) -> Object:
    return {
        "code": code,
        "details": {"kind": kind},
        "error": reason,
        "message": reason,
        "stderr": reason,
        "clearEchoedContent": True,
    }


def generic_error(result: Object, reason: str, api_error: str | None, profile: Profile) -> Object:
    subtype = as_text(result.get("subtype")) or None
    if subtype == "success":
        subtype = None
    stock_text = _SUBTYPE_TEXTS.get(subtype or "", "Agent execution failed")
    message = reason or stock_text.format(GUIDES[profile.agent].name)
    details = non_null(
        kind="max_turns" if subtype == "error_max_turns" else "agent_failed",
        apiErrorStatus=result.get("api_error_status"),
        durationMs=as_number(result.get("duration_ms")),
        numTurns=as_number(result.get("num_turns")),
        sessionId=as_text(result.get("session_id")),
        subtype=subtype,
        lastApiError=api_error if api_error != message else None,
    )
    return non_null(code=subtype, details=details, error=message, message=message)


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
