"""A run's own usage, where the CLI reports that of its whole thread."""

from collections.abc import Sequence

from hetero_lab.checks.raw import USAGE_CUMULATIVE
from hetero_lab.pipeline.tables import Overview, Summary
from hetero_lab.wire.facts import Usage

Tokens = tuple[int | None, int | None]
_UNKNOWN: Tokens = (None, None)


def may_continue_a_thread(overview: Overview) -> bool:
    return bool(overview.thread_usage) and overview.resumed is not False


def with_own_usage(summaries: Sequence[Summary], loaded: Sequence[Overview]) -> list[Summary]:
    """`loaded` holds these sessions, and any others among which their earlier runs may be."""
    own = _own_usage(loaded)
    return [_with(summary, *own[summary.overview.session]) for summary in summaries]


def _with(summary: Summary, inputs: int | None, outputs: int | None) -> Summary:
    overview, verdict, findings = summary
    if inputs is not None and outputs is not None and overview.thread_usage:
        _, last = overview.thread_usage[-1]
        own = f" Its own are {inputs} and {outputs}."
        findings = [
            finding._replace(message=finding.message + own)
            if finding.code == USAGE_CUMULATIVE.name and last and finding.line == last.line
            else finding
            for finding in findings
        ]
    overview = overview._replace(own_input_tokens=inputs, own_output_tokens=outputs)
    return Summary(overview, verdict, findings)


def _own_usage(overviews: Sequence[Overview]) -> dict[str, Tokens]:
    """Input and output tokens of each session's last run. Null if its predecessor is unknown."""
    own: dict[str, Tokens] = {o.session: (o.input_tokens, o.output_tokens) for o in overviews}
    previous: dict[str | None, Usage | None] = {}
    for overview in sorted(overviews, key=lambda o: (str(o.started), o.session)):
        for run, (thread, usage) in enumerate(overview.thread_usage):
            if run or may_continue_a_thread(overview):
                before = previous.get(thread) if thread else None
                own[overview.session] = _difference(usage, before)
            previous[thread] = usage
    return own


def _difference(now: Usage | None, before: Usage | None) -> Tokens:
    if now is None or before is None:
        return _UNKNOWN
    inputs, outputs = (
        None if a is None or b is None else a - b
        for a, b in zip(now[1:3], before[1:3], strict=True)
    )
    # The total can fall after a kill, and stands still between two copies of one run.
    return _UNKNOWN if (inputs or 0) <= 0 or (outputs or 0) < 0 else (inputs, outputs)
