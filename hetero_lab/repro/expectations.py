"""The wire facts of a fixture, in the form in which its vitest file states them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from hetero_lab.adapters.host import HostedSource, Instance, Order
from hetero_lab.adapters.javascript import iso_time
from hetero_lab.checks.adapter.ending import GUIDES, guide_for
from hetero_lab.checks.adapter.steps import is_firmly_placed
from hetero_lab.checks.adapter.tools import NO_CONTENT, SHOWN_AS
from hetero_lab.checks.finding import Finding
from hetero_lab.pipeline.judging import Judged
from hetero_lab.pipeline.setup import Setup
from hetero_lab.repro.specimen import Specimen, Trial
from hetero_lab.repro.structure import lines_of
from hetero_lab.values import Object
from hetero_lab.wire.facts import MAIN, Call, Facts, Step, Usage
from hetero_lab.wire.outcome import was_resumed


def expectations(trial: Trial, finding: Finding | None) -> Object:
    """By the names that `templates/invariants.ts` uses. A finding's line is one of the trial."""
    judged, _ = trial.run_at(finding.line if finding else None)
    facts, reading = judged.match.facts, trial.analysis.reading
    reused = {incident.call_id for incident in facts.reused_ids}
    calls = [call for call in facts.calls.values() if not call.garbled and call.id not in reused]
    answered = [call for call in calls if call.result_line and call.firm_outcome]
    steps = Counter(step.scope for step in facts.steps)
    return {
        "adapterType": reading.agent.adapter_type,
        "now": iso_time(trial.setup.clock(reading.session)),
        "inputsPerAdapter": _inputs(trial.specimen),
        "blocks": list(_blocks(facts, finding)),
        "stepCounts": [{"scope": scope, "count": count} for scope, count in steps.items()],
        "callIdsOnWire": list(facts.calls),
        "toolCalls": [{"id": call.id, "scope": call.step.scope} for call in calls],
        "toolResults": [
            {
                "id": call.id,
                "failed": call.outcome == "error",
                "hasContent": call.result_summary.strip() not in NO_CONTENT,
            }
            for call in answered
        ],
        "strayResultIds": [*(stray.call_id for stray in facts.stray_results), *facts.other_items],
        "blankContents": NO_CONTENT,
        "todoLists": [_todo_list(c) for c in answered if c.todos is not None and c.outcome == "ok"],
        "stepTokens": list(_step_tokens([step for step in facts.steps if step.scope == MAIN])),
        "turnTokens": _turn_tokens(facts, was_resumed(reading.session) is not False),
        "trueEnding": _ending(judged, finding),
    }


class _Inputs(HostedSource):
    """Stands where an adapter would, to see what the host passes on."""

    label = "inputs"

    def __init__(self) -> None:
        self.fed: list[list[Any]] = []

    def instance(self, order: Order) -> Instance:
        self.fed.append([])
        return self

    def feed(self, values: Sequence[Any], lines: Sequence[int | None]) -> None:
        self.fed[-1] += (line or value for value, line in zip(values, lines, strict=True))

    def finish(self) -> None:
        pass


def _inputs(specimen: Specimen) -> list[list[Any]]:
    """For each adapter that the host makes: line numbers, and values that the host makes up."""
    inputs = _Inputs()
    Trial(specimen, Setup(inputs))
    return inputs.fed


def _blocks(facts: Facts, finding: Finding | None) -> Iterator[Object]:
    with_calls: set[Step] = set()
    for content in facts.content:
        step = content.step
        place = {"scope": step.scope, "step": step.number, "firm": is_firmly_placed(content)}
        if isinstance(content, Call):
            with_calls.add(step)
            yield place | {"callId": content.id, "maySplit": False}
        elif content.text.strip():
            is_at_issue = finding is not None and finding.line in lines_of(content)
            # An item that is no call, if it is shown as one, is another invariant's business.
            others = (item.line for item in facts.other_items.values())
            follows_item = any(step.first_line <= line < content.line for line in others)
            may_split = content.may_open_step and content.voice == "text"
            yield place | {
                "voice": content.voice,
                "text": content.text,
                "optional": step.state != "complete" or bool(content.item_id and not is_at_issue),
                "garbled": content.garbled or step.garbled,
                "maySplit": step in with_calls or follows_item or may_split,
            }


def _todo_list(call: Call) -> Object:
    todos = [{"labels": t.labels, "statuses": SHOWN_AS[t.status]} for t in call.todos or ()]
    return {"id": call.id, "todos": todos, "isWhole": call.todos_are_whole}


def _tokens(usage: Usage) -> Object:
    return {"totalInputTokens": usage.input_tokens, "totalOutputTokens": usage.output_tokens}


def _step_tokens(steps: list[Step]) -> Iterator[Object]:
    for step in steps:
        if step.usage and not step.garbled:
            yield {"step": step.number, "isLast": step is steps[-1], **_tokens(step.usage)}


def _turn_tokens(facts: Facts, may_be_resumed: bool) -> Object:
    usages = (terminal.usage for terminal in facts.terminals)
    leeway = {"mayBeLess": facts.usage_is_cumulative and may_be_resumed}
    totals = [_tokens(usage) | leeway for usage in usages if usage and any(usage[1:])]
    return {"areOnMessages": facts.usage_is_cumulative, "totals": totals}


def _ending(judged: Judged, finding: Finding | None) -> Object | None:
    truth = judged.ending
    if truth is None or not judged.facts.terminals:
        return None
    if truth in ("completed", "interrupted"):
        return {"name": truth, "event": "agent_runtime_end"}
    # Elsewhere a generic error will do, unless it is the very thing that was found.
    needs_guide = truth == "usage_limit" or (finding is not None and finding.severity == "warning")
    return {
        "name": truth,
        "event": "error",
        "guide": guide_for(truth) if needs_guide else None,
        "wrongGuides": [code for code in GUIDES if code != guide_for(truth)],
    }
