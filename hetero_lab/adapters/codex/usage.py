"""Token counts. Codex reports them for the whole thread, and the app wants one turn's."""

from typing import Any

from hetero_lab.adapters.base import token_usage
from hetero_lab.adapters.javascript import as_number
from hetero_lab.values import Object, as_object

_RISING = (
    "inputCacheMissTokens",
    "inputCachedTokens",
    "totalInputTokens",
    "totalOutputTokens",
    "totalTokens",
)
_OUTPUT_PARTS = ("outputReasoningTokens", "outputTextTokens")


def _counts(usage: Any, *keys: str) -> list[float]:
    return [as_number(as_object(usage).get(key)) or 0 for key in keys]


def _usage(total_input: float, cached: float, output: float) -> Object:
    """Cached tokens are part of Codex's input count."""
    return token_usage(missed=max(0, total_input - cached), cached=cached, output=output)


def exec_usage(raw: Any) -> Object:
    usage = _usage(*_counts(raw, "input_tokens", "cached_input_tokens", "output_tokens"))
    reasoning = as_number(as_object(raw).get("reasoning_output_tokens"))
    if usage and reasoning is not None and 0 <= reasoning <= usage["totalOutputTokens"]:
        usage["outputReasoningTokens"] = reasoning
        usage["outputTextTokens"] = usage["totalOutputTokens"] - reasoning
    return usage


def app_server_usage(raw: Any) -> Object:
    usage = _usage(*_counts(raw, "inputTokens", "cachedInputTokens", "outputTokens"))
    if not usage:
        return usage
    total, written, reasoning = _counts(
        raw, "totalTokens", "cacheWriteInputTokens", "reasoningOutputTokens"
    )
    usage["outputTextTokens"] = max(0, usage["totalOutputTokens"] - reasoning)
    given = {
        "totalTokens": total,
        "inputWriteCacheTokens": written,
        "outputReasoningTokens": reasoning,
    }
    return usage | {key: count for key, count in given.items() if count}


def turn_usage(cumulative: Object, baseline: Any) -> Object:
    if not cumulative or not isinstance(baseline, dict):
        return cumulative
    growth = _growth(cumulative, baseline, _RISING)
    if min(growth.values()) < 0:
        return cumulative
    growth["totalTokens"] = growth["totalInputTokens"] + growth["totalOutputTokens"]
    if not growth["totalTokens"]:
        return {}
    if not growth["inputCachedTokens"]:
        del growth["inputCachedTokens"]
    parts = _growth(cumulative, baseline, _OUTPUT_PARTS)
    if _splits_output(cumulative) and _splits_output(baseline) and min(parts.values()) >= 0:
        growth |= parts
    return growth


def _growth(now: Object, before: Object, keys: tuple[str, ...]) -> Object:
    pairs = zip(keys, _counts(now, *keys), _counts(before, *keys), strict=True)
    return {key: later - earlier for key, later, earlier in pairs}


def _splits_output(usage: Object) -> bool:
    reasoning, text = (as_number(usage.get(key)) for key in _OUTPUT_PARTS)
    if reasoning is None or text is None or min(reasoning, text) < 0:
        return False
    return reasoning + text == usage.get("totalOutputTokens")
