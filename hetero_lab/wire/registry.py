"""The registry tells which protocol a trace speaks. A new protocol is one more entry here."""

from collections.abc import Sequence

from hetero_lab._util.values import Object, as_text
from hetero_lab.wire.protocol import Agent, Protocol
from hetero_lab.wire.protocols.acp import AcpReader
from hetero_lab.wire.protocols.acp_agents import PROFILES
from hetero_lab.wire.protocols.amp import AmpReader
from hetero_lab.wire.protocols.claude import ClaudeReader, CodeBuddyReader, QoderReader
from hetero_lab.wire.protocols.claude_transcript import ClaudeTranscriptReader
from hetero_lab.wire.protocols.codex import CodexReader
from hetero_lab.wire.protocols.codex_app_server import AppServerReader
from hetero_lab.wire.protocols.codex_transcript import CodexTranscriptReader
from hetero_lab.wire.protocols.cursor import CursorReader
from hetero_lab.wire.protocols.gemini import GeminiReader
from hetero_lab.wire.protocols.kimi import KimiReader
from hetero_lab.wire.protocols.opencode import OpenCodeReader
from hetero_lab.wire.protocols.pi import PiReader
from hetero_lab.wire.reader import WireReader

# Among protocols that fit the same lines, the earlier one is the default.
PROTOCOLS: tuple[type[WireReader], ...] = (
    ClaudeReader,
    CodeBuddyReader,
    QoderReader,
    CodexReader,
    AppServerReader,
    AmpReader,
    CursorReader,
    OpenCodeReader,
    PiReader,
    GeminiReader,
    KimiReader,
    AcpReader,
    *PROFILES,
    ClaudeTranscriptReader,
    CodexTranscriptReader,
)
AGENT_TYPES = tuple(dict.fromkeys(name for p in PROTOCOLS for name in p.agent_types))
# A dialect fits the same lines as the protocol that it inherits from, so they are tested once.
_SHAPE_OF = {p: next(base for base in p.mro() if "fits" in vars(base)) for p in PROTOCOLS}
_SHAPES: list[type[Protocol]] = list(dict.fromkeys(_SHAPE_OF.values()))


def is_event(value: Object) -> bool:
    """Say whether any protocol prints such a line."""
    return any(protocol.fits(value) for protocol in _SHAPES)


def identify(meta: Object, values: Sequence[Object]) -> Agent:
    """Recognise the protocol from the lines. If several fit, `meta.json` decides."""
    stated = as_text(meta.get("agentType"))
    named = [protocol for protocol in PROTOCOLS if stated in protocol.agent_types]
    named.sort(key=lambda protocol: not protocol.is_started_by(meta))
    if named and 2 * sum(map(named[0].fits, values)) > len(values):
        return named[0].agent(meta, values)
    counts = {owner: sum(map(owner.fits, values)) for owner in _SHAPES} if values else {}
    if not (most := max(counts.values(), default=0)):
        likely = named
    else:
        fits = {protocol: counts[owner] for protocol, owner in _SHAPE_OF.items()}
        likely = [protocol for protocol in PROTOCOLS if 2 * fits[protocol] > most]
        likely.sort(
            key=lambda protocol: (
                stated not in protocol.agent_types,
                not any(map(protocol.is_unmistakable, values)),
                -fits[protocol],
            )
        )
    if not likely:
        return Agent(stated, stated, WireReader)
    agent = likely[0].agent(meta, values)
    if stated and stated not in AGENT_TYPES:  # another maker's agent, with an adapter of its own
        return agent._replace(name=stated, adapter_type=stated)
    return agent
