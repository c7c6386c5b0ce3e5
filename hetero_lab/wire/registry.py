"""The registry tells which protocol a trace speaks. A new protocol is one more entry here."""

from collections.abc import Sequence

from hetero_lab._util.values import Object, as_text
from hetero_lab.wire.protocol import Agent
from hetero_lab.wire.protocols.claude import ClaudeReader, CodeBuddyReader, QoderReader
from hetero_lab.wire.protocols.codex import CodexReader
from hetero_lab.wire.protocols.codex_app_server import AppServerReader
from hetero_lab.wire.reader import WireReader

# Among protocols that fit the same lines, the earlier one is the default.
PROTOCOLS: tuple[type[WireReader], ...] = (
    ClaudeReader,
    CodeBuddyReader,
    QoderReader,
    CodexReader,
    AppServerReader,
)
AGENT_TYPES = tuple(dict.fromkeys(name for p in PROTOCOLS for name in p.agent_types))


def is_event(value: Object) -> bool:
    """Whether any protocol prints such a line."""
    return any(protocol.fits(value) for protocol in PROTOCOLS)


def identify(meta: Object, values: Sequence[Object]) -> Agent:
    """The lines tell the protocol, and `meta.json` tells apart those that fit the same lines."""
    stated = as_text(meta.get("agentType"))
    fits = {protocol: sum(map(protocol.fits, values)) for protocol in PROTOCOLS}
    most = max(fits.values())
    if not most:
        likely = [protocol for protocol in PROTOCOLS if stated in protocol.agent_types]
        likely.sort(key=lambda protocol: not protocol.is_started_by(meta))
    else:
        likely = [protocol for protocol in PROTOCOLS if 2 * fits[protocol] > most]
        likely.sort(
            key=lambda protocol: (
                stated not in protocol.agent_types,
                not any(map(protocol.is_unmistakable, values)),
                -fits[protocol],
            )
        )
    return likely[0].agent(meta, values) if likely else Agent(stated, stated, WireReader)
