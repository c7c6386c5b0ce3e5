"""Each step with the reason for its boundary, and its usage from each place that reports one."""

from bisect import bisect_right

from hetero_lab._util.values import Object, cut
from hetero_lab.widgets.model.paging import page
from hetero_lab.widgets.model.snapshot import Snapshot
from hetero_lab.wire.facts import MAIN, Step


class Steps:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._totals: dict[Step, Object] = {}  # on the last main step of each turn
        for run in snapshot.runs:
            main = [step for step in run.judged.facts.steps if step.scope == MAIN]
            start = 0
            for terminal in run.judged.facts.terminals:
                end = bisect_right(main, terminal.line, key=lambda step: step.first_line)
                if terminal.usage and end > start:
                    counts = [step.usage.output_tokens for step in main[start:end] if step.usage]
                    self._totals[main[end - 1]] = {
                        "sum": sum(filter(None, counts)) if counts else None,
                        "result": terminal.usage.output_tokens,
                    }
                start = end

    def page(self, start: int) -> Object:
        return page(self._snapshot.steps, start, self._row)

    def _row(self, step: Step) -> Object:
        return {
            "step": step.number,
            "scope": self._snapshot.scope_name(step.scope),
            "first": step.first_line,
            "last": step.last_line,
            "state": step.state,
            "why": cut(step.why, 300),
            "echoed": step.echoed_output_tokens,
            "delta": step.usage and step.usage.output_tokens,
            **self._totals.get(step, {}),
        }
