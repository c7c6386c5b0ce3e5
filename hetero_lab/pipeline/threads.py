"""A run's own usage, where the CLI reports that of its whole thread."""

from collections.abc import Sequence

from hetero_lab.pipeline.tables import Overview
from hetero_lab.wire.facts import Usage

Tokens = tuple[int | None, int | None]
_UNKNOWN: Tokens = (None, None)


def own_usage(overviews: Sequence[Overview]) -> list[Tokens]:
    """Input and output tokens of each session's last run. Null if its predecessor is unknown."""
    own: dict[str, Tokens] = {o.session: (o.input_tokens, o.output_tokens) for o in overviews}
    previous: dict[str | None, Usage | None] = {}
    for overview in sorted(overviews, key=lambda o: (str(o.started), o.session)):
        for thread, usage in overview.thread_usage:
            if thread and thread in previous:
                own[overview.session] = _difference(usage, previous[thread])
            elif overview.resumed is not False:
                own[overview.session] = _UNKNOWN
            previous[thread] = usage
    return list(own.values())


def _difference(now: Usage | None, before: Usage | None) -> Tokens:
    if now is None or before is None:
        return _UNKNOWN
    inputs, outputs = (
        None if a is None or b is None else a - b for a, b in zip(now[1:], before[1:], strict=True)
    )
    # The total can fall after a kill, and then says nothing about this run.
    return _UNKNOWN if (inputs or 0) < 0 or (outputs or 0) < 0 else (inputs, outputs)
