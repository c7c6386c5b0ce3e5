"""For a protocol without wire facts: its calls as the adapter announced them."""

from hetero_lab.adapters.contract import Output
from hetero_lab.checks.matching.shown import Shown
from hetero_lab.values import as_text
from hetero_lab.wire.facts import Call, Facts, Step


def facts_from_events(output: Output) -> Facts:
    """Enough to check that the events agree with each other and with the rows, and no more."""
    facts = Facts()
    for call_id, (first, *_) in Shown(output.events).announcements.items():
        line = output.lines[first.seq] or 0
        step = Step(first.scope, 0, None, line, line, "")
        name = as_text(first.data.get("apiName"))
        facts.calls[call_id] = Call(call_id, name, step, line, firm_outcome=False)
    return facts
