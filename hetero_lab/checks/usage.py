"""Token counts must be shown, and must be those that the wire vouches for."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby, pairwise

from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_step
from hetero_lab.shown import events
from hetero_lab.wire.facts import MAIN, Step, Turn, Usage

USAGE_WRONG = Code(
    "usage-wrong",
    "adapter",
    "error",
    "A token count differs from the figure that the wire vouches for.",
    "Input includes cached tokens, and output includes reasoning.",
)
USAGE_LOST = Code(
    "usage-lost",
    "adapter",
    "warning",
    "The wire has token counts, and the app shows none, or leaves a part out.",
    "Pass on the usage of each model message.",
)

Part = tuple[str, int | None, list[int | None]]  # its name, its shown count, and the right ones


def check_usage(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    if match.misplaced:  # leaked content brings its usage along
        return
    totals = _turn_totals(evidence)
    steps: dict[str, list[Step]] = {}
    for step in match.facts.steps:
        steps.setdefault(step.scope, []).append(step)
    counted: set[Turn | None] = set()  # turns whose messages show some usage
    for scope, own in steps.items():
        for turn, group in groupby(_shown_by_step(evidence, scope, own), lambda pair: pair[0].turn):
            shown = dict(group)
            last = next((step for step in reversed(shown) if shown[step]), None)
            if scope == MAIN and last and (usage := shown[last]):
                counted.add(turn)
                # An app may show the whole turn's usage on its last message, and no other.
                if turn in totals and not _fits_step(usage, last):
                    faults = _turn_fault(evidence, usage, totals[turn])
                    if not faults or not (last.usage or last.echoed):
                        yield from faults
                        shown = {step: u for step, u in shown.items() if u and step is not last}
            for step, usage in shown.items():
                yield from _step_fault(evidence, step, usage)
    yield from _check_totals(evidence, totals, counted)


def _shown_by_step(
    evidence: Evidence, scope: str, steps: list[Step]
) -> Iterator[tuple[Step, events.Usage | None]]:
    """The last usage in each step's messages, for the steps that have clear boundaries."""
    lane = evidence.match.lane(scope)
    first: dict[Step, int] = {}
    last: dict[Step, int] = {}
    for seq, content in evidence.match.marks.get(scope, ()):
        if content:
            last[content.step] = lane.bubble_at(seq)
            first.setdefault(content.step, last[content.step])
    first_number = steps[0].number
    # A message that the CLI made up can come before the usage of the model's own.
    placed = [step for step in steps if step in first and step.state != "synthetic"]
    for step, following in pairwise([*placed, None]):
        assert step
        until = first[following] if following else len(lane.bubbles)
        # The usage in these messages may be that of a step without content.
        skipped = steps[step.number - first_number + 1 : step.number - first_number + 2]
        if skipped and skipped[0] not in first and skipped[0].state == "complete":
            continue
        if until > last[step] and not step.garbled and not (following and following.garbled):
            usages = [bubble.usage for bubble in lane.bubbles[first[step] : until] if bubble.usage]
            counted = (u for _, u in reversed(usages) if u.input_tokens or u.output_tokens)
            yield step, next(counted, usages[-1].event if usages else None)


def _fits_step(shown: events.Usage, step: Step) -> bool:
    truth = step.usage or step.echoed
    return truth is not None and not _difference(shown, truth)


def _step_fault(evidence: Evidence, step: Step, shown: events.Usage | None) -> Iterator[Finding]:
    truth = step.usage or step.echoed
    if not truth or not any(truth[1:3]) or not evidence.covers(truth.line):
        return
    if not step.usage:
        if step.state != "complete":
            return
        truth = truth._replace(output_tokens=None)  # a placeholder
    subject = f"For {name_step(step)}"
    if shown is None:
        if evidence.expresses("usage"):
            message = (
                f"{subject}, the wire has {truth.input_tokens} input tokens, but no usage is shown."
            )
            yield USAGE_LOST.at(truth.line, message, cause="step", expected=truth[1:3])
        return
    is_echo = step.usage and shown.output_tokens == step.echoed_output_tokens != truth.output_tokens
    echo = " That is the placeholder from the start of the message." if is_echo else ""
    yield from _compared(shown, truth, subject, "step", echo)


def _turn_totals(evidence: Evidence) -> dict[Turn | None, list[Usage]]:
    """The figures that are right for each turn, the best first."""
    totals: dict[Turn | None, list[Usage]] = {}
    before = evidence.run.earlier_usage
    for turn in evidence.turns:
        usage = turn.end and turn.end.usage
        if not usage or not any(usage[1:3]) or not evidence.covers(usage.line):
            continue
        totals[turn] = [usage]
        if evidence.match.facts.usage_is_cumulative:
            if turn.number > 1 and turn.usage:
                totals[turn] = [turn.usage, usage]
            elif before and min(filter(None, (own := usage.minus(before))[1:]), default=0) >= 0:
                totals[turn] = [own]
    return totals


def _turn_fault(evidence: Evidence, shown: events.Usage, wanted: list[Usage]) -> list[Finding]:
    if not all(_difference(shown, truth) for truth in wanted):
        wanted = [truth for truth in wanted if not _difference(shown, truth)]
    elif len(wanted) == 1 and _may_be_own_share(evidence, shown, wanted[0]):
        return []
    return list(_compared(shown, wanted[0], "For the whole turn", "turn"))


def _may_be_own_share(evidence: Evidence, shown: events.Usage, truth: Usage) -> bool:
    """The app subtracts a thread's earlier runs, by a figure that no trace holds."""
    run = evidence.run
    if not evidence.match.facts.usage_is_cumulative or not run.may_be_resumed:
        return False
    if run.earlier_usage and not run.is_dump:
        return False
    earlier = run.earlier_usage or Usage(0, 0, 0)
    shares = zip((shown.input_tokens, shown.output_tokens), truth[1:3], earlier[1:3], strict=True)
    return all(0 < (count or 0) < (own or 0) + (before or 0) for count, own, before in shares)


def _check_totals(
    evidence: Evidence, totals: dict[Turn | None, list[Usage]], counted: set[Turn | None]
) -> Iterator[Finding]:
    shown = evidence.match.shown.all(events.Usage)
    ends = sorted((end.seq, turn.number) for turn, end in evidence.ends.of_turn.items())
    reports = [at for at in shown if at.event.of == "turn" and at.event.scope == MAIN]
    paired: dict[Turn | None, events.Usage] = {}
    if len(reports) == len(totals):
        paired = {turn: report.event for turn, report in zip(totals, reports, strict=True)}
    elif len(ends) == len(evidence.turns):
        for seq, report in reports:
            _, number = ends[min(bisect_left(ends, (seq, 0)), len(ends) - 1)]
            paired[evidence.turns[number - 1]] = report
    for turn, wanted in totals.items():
        if turn in paired:
            yield from _turn_fault(evidence, paired[turn], wanted)
        elif turn not in counted and evidence.expresses("usage") and not (shown and not counted):
            if turn not in evidence.ends.of_turn:
                continue  # the usage comes with the end, whose loss is reported
            message = f"The turn used {wanted[0].input_tokens} input tokens, but no usage is shown."
            yield USAGE_LOST.at(wanted[0].line, message, cause="step", expected=wanted[0][1:3])


def _parts(shown: events.Usage, truth: Usage) -> list[Part]:
    inputs, outputs, cached, written = truth[1:5]
    uncached: list[int | None] = [None]
    if inputs is not None and cached is not None:
        uncached = [inputs - cached - (written or 0), inputs - cached]
    both = None if inputs is None or outputs is None else inputs + outputs
    if both is None and shown.input_tokens is not None and shown.output_tokens is not None:
        both = shown.input_tokens + shown.output_tokens
    return [
        ("output", shown.output_tokens, [outputs]),
        ("input", shown.input_tokens, [inputs]),
        ("total", shown.total_tokens, [both]),
        ("cached", shown.cached_tokens, [cached]),
        ("cache write", shown.cache_write_tokens, [written]),
        ("reasoning", shown.reasoning_tokens, [truth.reasoning_tokens]),
        ("uncached", shown.uncached_tokens, uncached),
    ]


def _difference(shown: events.Usage, truth: Usage) -> tuple[str, int, int] | None:
    return _first_wrong(_parts(shown, truth))


def _first_wrong(parts: list[Part]) -> tuple[str, int, int] | None:
    for name, count, right in parts:
        if count is not None and right[0] is not None and count not in right:
            return name, count, right[0]
    return None


def _compared(
    shown: events.Usage, truth: Usage, subject: str, of: str, note: str = ""
) -> Iterator[Finding]:
    parts = _parts(shown, truth)
    if difference := _first_wrong(parts):
        name, count, right = difference
        message = (
            f"{subject}, {count} {name} tokens are reported where the wire says {right}.{note}"
        )
        is_sum = name == "input" and count < right
        hint = (
            "Add the cached tokens to the input tokens." if is_sum and truth.cached_tokens else None
        )
        cause = f"{of} {name}"
        yield USAGE_WRONG.at(
            truth.line, message, hint=hint, cause=cause, expected=right, found=count
        )
    elif shown.of == "message":
        # Few apps show the last three parts.
        for name, given, counts in parts[:-3]:
            if given is None and (true := counts[0]):
                message = f"{subject}, the count of {true} {name} tokens is not shown."
                yield USAGE_LOST.at(truth.line, message, cause=name, expected=true)
                return
