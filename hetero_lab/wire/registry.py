"""Which agent printed a trace, and which reader understands it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from hetero_lab._util.values import Object, as_list, as_object, as_text
from hetero_lab.wire.kinds import unwrapped
from hetero_lab.wire.protocols.claude import ClaudeReader, CodeBuddyReader
from hetero_lab.wire.protocols.codex import CodexReader
from hetero_lab.wire.protocols.codex_app_server import AppServerReader
from hetero_lab.wire.reader import WireReader


class Agent(NamedTuple):
    name: str | None
    adapter_type: str | None  # what `createAdapter` is asked for
    reader: type[WireReader] = WireReader
    transport: str | None = None

    @property
    def is_understood(self) -> bool:
        return self.reader is not WireReader


_AGENTS = {
    "claude-code": Agent("claude-code", "claude-code", ClaudeReader),
    "claude-code-sdk": Agent("claude-code", "claude-code-sdk", ClaudeReader, "claude-sdk"),
    "codebuddy": Agent("codebuddy", "codebuddy", CodeBuddyReader),
    "qoder": Agent("qoder", "qoder", ClaudeReader),
    "codex": Agent("codex", "codex", CodexReader),
    "codex-app-server": Agent("codex", "codex-app-server", AppServerReader, "codex-app-server"),
}
AGENT_TYPES = tuple(_AGENTS)
EVENT_DUMP = "unified-events"  # the app's output, given in the place of a trace
_CLAUDE_TYPES = ("system", "assistant", "user", "result", "stream_event", "rate_limit_event")
# A line that only this agent prints, among lines that look like Claude Code's.
_LOOKALIKES = ("cursor", "codebuddy", "qoder")


def identify(meta: Object, protocols: Iterable[str]) -> Agent:
    """The lines tell the protocol; `meta.json` tells apart the agents that share one."""
    votes = Counter(protocols)
    seen = votes.most_common(1)[0][0] if votes else None
    if seen == "claude-code":
        seen = next((name for name in _LOOKALIKES if name in votes), seen)
    stated, args = as_text(meta.get("agentType")), as_list(meta.get("args"))
    if seen == "acp":
        adapter_type = "cursor-acp" if stated == "cursor" else stated
        return Agent(stated or "acp", adapter_type or "acp", transport="acp")
    if stated == "claude-code" and args[:1] == ["sdk-stream"]:
        stated = "claude-code-sdk"
    elif stated == "codex" and args[:1] == ["app-server"]:
        stated = "codex-app-server"
    key = stated or seen
    if stated in _AGENTS and seen and not _agree(_AGENTS[stated], seen):
        key = seen
    return _AGENTS.get(key or "") or Agent(key, key)


def _agree(stated: Agent, seen: str) -> bool:
    if issubclass(stated.reader, ClaudeReader):
        return seen == "claude-code" or seen in _LOOKALIKES
    return seen == stated.adapter_type


def protocol_of(value: Object) -> str | None:
    kind = value.get("type")
    if (
        "adaptedEvents" in value
        or "stepIndex" in value
        or "stepIndex" in as_object(value.get("event"))
    ):
        return EVENT_DUMP
    if not isinstance(kind, str):
        method = as_text(unwrapped(value).get("method")) or ""
        if method.startswith("session/"):
            return "acp"
        return "codex-app-server" if method.startswith(("thread/", "turn/", "item/")) else None
    if "parentUuid" in value or (kind in _CLAUDE_TYPES and "sessionId" in value):
        return "claude-code-transcript"
    if kind in _CLAUDE_TYPES:
        if "qodercli_version" in value:
            return "qoder"
        has_body = not value.keys().isdisjoint(("subtype", "event", "rate_limit_info", "is_error"))
        return "claude-code" if has_body or isinstance(value.get("message"), dict) else None
    if kind.startswith(("thread.", "turn.", "item.")):
        return "codex"
    if kind in ("session_meta", "response_item", "event_msg", "turn_context"):
        return "codex-transcript"
    if kind == "file-history-snapshot":
        return "codebuddy"
    if kind == "tool_call" and "session_id" in value:
        return "cursor"
    return "opencode" if "sessionID" in value and "part" in value else None
