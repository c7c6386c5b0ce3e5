"""What the executor asks of a reducer, whoever wrote it.

Intents are LobeHub's, with two shorthands that keep a long step from costing its square:

- `streamContent` has a `piece` to add to its `field` ("content" or "reasoning"), or with
  `replace` to put in its place, instead of all the text so far.
- `persistToolBatch` may leave out the first `kept` tools, which the assistant's previous batch
  listed.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Protocol

from hetero_lab.adapters.contract import Event

Intent = dict[str, Any]

AGENT_ID, TOPIC_ID = "agt_1", "tpc_1"


class Reducer(Protocol):
    @property
    def next_id(self) -> int:
        """A number above that of every id it has allocated."""

    def reduce_all(self, events: Sequence[Event]) -> Iterable[Sequence[Intent]]:
        """The intents of each event."""

    def finish(self) -> None: ...


class ReducerSource(Protocol):
    label: str  # names it in a verdict

    def start(self, first_id: int, *, now: datetime, streams: bool) -> Reducer:
        """The seed is `msg_<first_id>`. `streamContent` intents are wanted only with `streams`."""

    def close(self) -> None:
        """Release any process. A later `start` reads the user's code afresh."""
