"""Read coverage: which parts of its lines an adapter looks at."""

from collections.abc import Sequence
from typing import Any

from hetero_lab.adapters.contract import AdapterSource, Spawn
from hetero_lab.adapters.host import HostedSource
from hetero_lab.adapters.spies import ReadLog, Reads
from hetero_lab.errors import TraceError

__all__ = ["Reads", "record_reads"]


def record_reads(
    source: AdapterSource, spawn: Spawn, values: Sequence[Any], kinds: Sequence[str]
) -> Reads:
    """Run the adapter over one run's lines. Empty if the source has none for this agent."""
    if not isinstance(source, HostedSource):
        raise TraceError(f"{source.label}: cannot watch what this adapter reads")
    log = ReadLog(kinds)
    if run := source.start(spawn, log):
        run.feed(values, range(len(values)))
        run.finish()
    return log.reads
