"""This module decides which error LobeHub shows for a Codex failure."""

from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any

from hetero_lab._util.javascript import (
    ABSENT,
    at_path,
    defined,
    either,
    first_non_blank,
    matches,
    non_null,
    or_default,
    regex,
    stringify,
    trim,
)
from hetero_lab._util.values import Object, as_object, as_text, loads

UNEXPLAINED = "Codex execution failed"
_USAGE_LIMIT = r"you'?ve hit your usage limit|purchase more credits|\busage limit\b"
_RETRY_TIME = r"\btry again at\s+(\d{1,2})(?::(\d{2}))?(?:\s*([AP]M))?(?:\s+\(([^()]+)\))?"
_CODES_AND_KINDS = {
    "usageLimitExceeded": ("rate_limit", "usage_limit"),
    "sessionBudgetExceeded": ("rate_limit", "usage_limit"),
    "serverOverloaded": ("overloaded", "server_overloaded"),
    "internalServerError": ("overloaded", "server_overloaded"),
    "unauthorized": ("auth_required", "auth_required"),
    "badRequest": (ABSENT, "invalid_request"),
    "contextWindowExceeded": (ABSENT, "invalid_request"),
    "cyberPolicy": (ABSENT, "invalid_request"),
}
_CONNECTION_FAILURES = (
    "httpConnectionFailed",
    "responseStreamConnectionFailed",
    "responseStreamDisconnected",
    "responseTooManyFailedAttempts",
)


def exec_error(line: Object, now: datetime) -> Object:
    stderr = first_non_blank(line, "message", "error.message", "error", "result")
    if stderr:
        message = first_non_blank(_parsed(stderr), "error.message", "message", "error") or stderr
    elif isinstance(line.get("error"), dict):
        stderr = stringify(line["error"])
        message = first_non_blank(line, "error.type") or stderr
    else:
        message = UNEXPLAINED
    data = non_null(message=message, stderr=stderr)
    if matches(_USAGE_LIMIT, message):
        data["code"] = "rate_limit"
        data["docsUrl"] = "https://chatgpt.com/codex/settings/usage"
        data["rateLimitInfo"] = non_null(status="rejected", resetsAt=_resets_at(message, now))
    return data


def _parsed(text: str) -> Any:
    try:
        return loads(text)
    except (ValueError, RecursionError):
        return None


def _resets_at(message: str, now: datetime) -> int | None:
    """Return the next moment at which it is the time of day that the message names."""
    found = regex(_RETRY_TIME).search(message)
    if not found:
        return None
    hour, minute, half_day = int(found[1]), int(found[2] or 0), (found[3] or "").upper()
    now = now if now.tzinfo else now.replace(tzinfo=UTC)
    zone_name = trim(found[4] or "")
    zone = _zone(zone_name) if zone_name else now.tzinfo
    if not zone or minute > 59 or hour not in (range(1, 13) if half_day else range(24)):
        return None
    if half_day:
        hour = hour % 12 + (12 if half_day == "PM" else 0)
    for days in (0, 1):
        day = now.astimezone(zone).date() + timedelta(days)
        reset = datetime.combine(day, time(hour, minute), zone).astimezone(UTC)
        if zone_name and reset.astimezone(zone).time() != time(hour, minute):
            return None  # skipped by daylight saving
        if reset > now:
            return int(reset.timestamp())
    return None


def _zone(name: str) -> tzinfo | None:
    from zoneinfo import ZoneInfo, available_timezones  # slow to import, and rarely needed

    # Matched against the list, as ZoneInfo minds case and treats the name as a path.
    known = (zone for zone in available_timezones() if zone.lower() == name.lower())
    return next(map(ZoneInfo, known), None)


def app_server_error(error: Object) -> Object:
    info, status = error.get("codexErrorInfo"), None
    code, kind = _CODES_AND_KINDS.get(as_text(info) or "", (ABSENT, "agent_failed"))
    failure = next((key for key in _CONNECTION_FAILURES if key in as_object(info)), None)
    if failure and "activeTurnNotSteerable" not in as_object(info):
        code, kind = "overloaded", "network_drop"
        status = at_path(info, f"{failure}.httpStatusCode")
    details = defined(
        kind=kind,
        codexErrorInfo=either(info, ABSENT),
        additionalDetails=either(error.get("additionalDetails"), ABSENT),
        httpStatusCode=or_default(status, ABSENT),
    )
    message = error.get("message", ABSENT)
    return defined(code=code, error=message, message=message, stderr=message, details=details)
