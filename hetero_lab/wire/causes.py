"""The cause of a failure, from its HTTP status and its words."""

import re

from hetero_lab.wire.facts import Ending

_STATUS = r"(?:api error|status(?: code)?|http|rejected)\W{0,3}([45]\d\d)\b"
_RESUME = (
    r"no conversation found|no rollout found|resume failed|no saved session"
    r"|(?:thread|session|conversation) not found|failed to resume"
)
_NOT_A_QUOTA = r"not your usage limit|temporarily limiting requests"
_QUOTA = (
    r"usage.limit|(?:hit|reached) your .{0,40}limit|out of (?:extra )?usage|usage-credits"
    r"|(?<!rate )(?<!context )(?<!retry )(?<!token )limit reached|purchase more credits"
    r"|quota exceeded|insufficient_quota|使用上限"
)
_AUTH = (
    r"failed to authenticate|authentication[_ ](?:error|failed|required)|not authenticated"
    r"|invalid (?:api key|authentication)|incorrect api key|not logged in|/login\b|unauthorized"
    r"|\b401\b|no api key|no models available|token (?:has )?(?:expired|been revoked)"
    r"|(?:log|sign) in again"
)
_NETWORK = (
    r"unable to connect|connection.?(?:error|dropped|lost|closed|reset|refused|failed)"
    r"|\be(?:conn\w+|timedout|notfound|ai_again|pipe)\b|socket (?:hang up|connection)"
    r"|stream (?:idle timeout|disconnected)|stalled mid-stream|timed out|network error"
    r"|error sending request|fetch failed"
)
_OVERLOAD = r"overloaded|high demand|at capacity|internal server error|service unavailable"
_THROTTLE = r"too many requests|rate.?limit"
_WORDS_READ = 4000


def reports_failed_resume(stderr: str) -> bool:
    return bool(re.search(_RESUME, stderr, re.IGNORECASE))


def cause_of(text: str, status: int | None = None, *, quota_spent: bool = False) -> Ending:
    """`quota_spent` is a rejection with a window. It can be stale, so other evidence goes first."""
    words = text[:_WORDS_READ].lower()

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, words))

    if status is None and (stated := re.search(_STATUS, words)):
        status = int(stated[1])
    if says(_RESUME):
        return "resume_failed"
    if says(_NOT_A_QUOTA):
        return "throttled"
    if status is not None and status >= 500:
        return "overloaded"
    if status != 401 and says(_QUOTA):
        return "usage_limit"
    if status == 401 or (status != 429 and says(_AUTH)):
        return "auth"
    if status is None and says(_OVERLOAD):
        return "overloaded"
    if status is None and says(_NETWORK):
        return "network"
    if quota_spent and status in (None, 429):
        return "usage_limit"
    if status == 429 or (status is None and says(_THROTTLE)):
        return "throttled"
    return "failed"


def cause_in_log(stderr: str) -> Ending:
    """From the last line that names one. Tools and MCP servers log their own troubles there."""
    for line in reversed(stderr.splitlines()[-200:]):
        if not re.search(r"mcp|::tools::|rollout items", line, re.IGNORECASE) and (
            (cause := cause_of(line)) != "failed"
        ):
            return cause
    return "failed"
