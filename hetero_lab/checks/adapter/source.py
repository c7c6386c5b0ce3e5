"""Trouble with the adapter or its dump, whatever the events say."""

from collections.abc import Iterator, Sequence

from hetero_lab.adapters.contract import Crash
from hetero_lab.checks.finding import Code, Finding

ADAPTER_CRASHED = Code(
    "adapter-crashed",
    "adapter",
    "error",
    "The user's adapter threw on this line.",
    "Fields are absent, null or of another type more often than expected: t.fields() shows "
    "what each one can be.",
)
DUMP_INCOMPLETE = Code(
    "dump-incomplete",
    "adapter",
    "info",
    "The app's event dump ends before the trace does. Only what it reaches is checked.",
    "The dump stops growing when the user presses Stop. If nobody did, the events stopped "
    "arriving: look at the line after this one.",
)


def adapter_crashed(crashes: Sequence[Crash]) -> Iterator[Finding]:
    by_stack: dict[str, list[int | None]] = {}
    for line, stack in crashes:
        by_stack.setdefault(stack.strip(), []).append(line)
    for stack, (line, *others) in by_stack.items():
        where = "on this line" if line else "at the end of the input"
        more = f" and on {len(others)} more" if others else ""
        yield ADAPTER_CRASHED.at(line, f"The adapter threw {where}{more}:\n{stack}")


def dump_incomplete(horizon: int) -> Finding:
    reach = f"reaches line {horizon} only" if horizon else "reaches no line of the trace"
    return DUMP_INCOMPLETE.at(horizon or None, f"The dump {reach}; the rest is not checked.")
