"""Qoder: Claude Code's adapter, with a filter before it and new names after it."""

from typing import Any

from hetero_lab.adapters.claude.adapter import ClaudeCodeAdapter
from hetero_lab.adapters.contract import Event
from hetero_lab.adapters.javascript import at_path, matches
from hetero_lab.adapters.sign_in import GUIDES
from hetero_lab.values import objects_in

_CLAUDE, _QODER = GUIDES["claude-code"], GUIDES["qoder"]
_DEEPEST = 100  # far below anything that the adapter builds, and within Python's stack


class QoderAdapter(ClaudeCodeAdapter):
    agent_types = ("qoder",)

    def adapt(self, raw: Any) -> list[Event]:
        if at_path(raw, "type") == "assistant" and _asks_to_log_in(raw):
            return []
        return [_renamed(event) for event in super().adapt(raw)]

    def flush(self) -> list[Event]:
        return [_renamed(event) for event in super().flush()]


def _asks_to_log_in(line: Any) -> bool:
    texts = (block.get("text") for block in objects_in(at_path(line, "message.content")))
    text = " ".join(text for text in texts if isinstance(text, str))
    return matches("not logged in", text) and matches("please run /login", text)


def _renamed(value: Any, key: str = "", depth: int = 0) -> Any:
    if isinstance(value, str):
        if key in ("agentType", "identifier", "provider") and value == "claude-code":
            return "qoder"
        if key == "docsUrl" and value == _CLAUDE.docs_url:
            return _QODER.docs_url
        return value.replace(_CLAUDE.name, _QODER.name) if key in ("error", "message") else value
    if isinstance(value, dict) and depth < _DEEPEST:
        return {name: _renamed(child, name, depth + 1) for name, child in value.items()}
    if isinstance(value, list) and depth < _DEEPEST:
        return [_renamed(element, "", depth + 1) for element in value]
    return value
