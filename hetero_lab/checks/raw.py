"""The CLI's own output, judged against its protocol."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hetero_lab._util.values import excerpt
from hetero_lab.checks.finding import Code, Finding, name_call, name_step
from hetero_lab.sources.framing import Flaw
from hetero_lab.wire.facts import Ending, Facts
from hetero_lab.wire.outcome import Exit

SESSION_UNREADABLE = Code(
    "session-unreadable",
    "raw",
    "error",
    "The file cannot be read, holds no JSON records, mixes agents, or is past a limit.",
    "Check the file itself. The other sessions are not affected.",
)
LINE_SPLICED = Code(
    "line-spliced",
    "raw",
    "error",
    "One event was written into the middle of another. Both are recovered.",
    "The CLI interleaved two writes. An app that parses line by line loses both events, so do "
    "not look for them in the adapter.",
)
RESULT_WITHOUT_CALL = Code(
    "result-without-call",
    "raw",
    "error",
    "A tool result names a call that this run never made.",
    "Look for a torn or missing assistant line above it, or a capture that starts in mid-run.",
)
CALL_ID_REUSED = Code(
    "call-id-reused",
    "raw",
    "error",
    "Two calls of one run have the same id.",
    "Rows are joined by this id, so results can land on the wrong call. Suspect a proxy or "
    "provider that makes up ids.",
)
LINE_UNPARSED = Code(
    "line-unparsed",
    "raw",
    "warning",
    "Noise or a torn line. It is kept in `raw`.",
    "The app skips lines that are not JSON. Keep stderr out of the capture.",
)
SIDE_FILE_UNREADABLE = Code(
    "side-file-unreadable",
    "raw",
    "warning",
    "A file beside stdout, such as meta.json or exit.json, is corrupt.",
    "What it would have said is treated as unknown.",
)
NO_ENDING = Code(
    "no-ending",
    "raw",
    "warning",
    "The run has no terminal event.",
    "The adapter gets no cue here: the host must end the run when the process exits.",
)
TOOL_UNANSWERED = Code(
    "tool-unanswered",
    "raw",
    "warning",
    "A tool call never gets a result.",
    "Its row stays empty whatever the adapter does. Close open calls in flush, or the spinner "
    "never stops.",
)
MESSAGE_ABANDONED = Code(
    "message-abandoned",
    "raw",
    "warning",
    "A model message was begun and never finished.",
    "A dropped stream still gets a message_stop. Only a message_delta with a stop_reason "
    "completes a message; a retry says the text again.",
)
ENDING_CONTRADICTS = Code(
    "ending-contradicts",
    "raw",
    "warning",
    "`subtype`, `is_error` and the exit code disagree.",
    "Do not branch on one of them alone: API failures say subtype 'success', and a stop exits 0.",
)
UNKNOWN_EVENT = Code(
    "unknown-event",
    "raw",
    "info",
    "An event kind that the wire reader does not know. It is kept and counted.",
    "New kinds come with most CLI releases. t.fields() shows what they carry.",
)
ERROR_RECOVERED = Code(
    "error-recovered",
    "raw",
    "info",
    "The CLI reported an error, retried, and went on to succeed.",
    "An adapter must not end the run here.",
)
USAGE_CUMULATIVE = Code(
    "usage-cumulative",
    "raw",
    "info",
    "A resumed Codex thread reports the usage of all its runs.",
    "Load the earlier run too: sessions then has own_input_tokens and own_output_tokens.",
)

_LINES_LISTED = 5
_OPENINGS = ("system/init", "thread.started", "thread/started")


class FlawedLine(NamedTuple):
    line: int
    flaw: Flaw
    start: str  # of its text
    kind: str | None  # of the event that was recovered from it


def check_lines(flawed: Sequence[FlawedLine]) -> Iterator[Finding]:
    for index, (line, flaw, start, kind) in enumerate(flawed):
        if flaw is Flaw.SPLICED:
            intruder = flawed[index + 1].kind
            yield LINE_SPLICED.at(
                line, f"A whole {intruder} event was written into the middle of this {kind} event."
            )
        elif flaw is Flaw.TORN:
            message = f"This event breaks off, or is not valid JSON: {excerpt(start)}."
            yield LINE_UNPARSED.at(line, message)
        elif flaw is Flaw.GLUED:
            message = f"A {kind} event shares its line with other output: {excerpt(start)}."
            yield LINE_UNPARSED.at(line, message)
    if noise := [entry for entry in flawed if entry.flaw is Flaw.NOISE]:
        others = _also_at([entry.line for entry in noise])
        message = f"This line is not a JSON event: {excerpt(noise[0].start)}.{others}"
        yield LINE_UNPARSED.at(noise[0].line, message)


def check_side_files(problems: Mapping[str, str]) -> Iterator[Finding]:
    return (SIDE_FILE_UNREADABLE.at(None, f"{problem}.") for problem in problems.values())


def check_run(
    facts: Facts, ending: Ending, exit: Exit, last_line: int | None, *, resumed: bool
) -> Iterator[Finding]:
    yield from _result_without_call(facts)
    yield from _call_id_reused(facts)
    yield from _no_ending(facts, ending, exit, last_line)
    yield from _ending_contradicts(facts, exit)
    yield from _unknown_event(facts)
    yield from _another_agent(facts)
    if not exit.pending or facts.terminals:
        yield from _tool_unanswered(facts)
        yield from _message_abandoned(facts)
    if ending == "completed":
        yield from _error_recovered(facts)
    if resumed:
        yield from _usage_cumulative(facts)


def _result_without_call(facts: Facts) -> Iterator[Finding]:
    for line, _, call_id in facts.stray_results:
        message = f"This is the result of {call_id}, but no line of the run makes that call."
        yield RESULT_WITHOUT_CALL.at(line, message, call_id=call_id)


def _call_id_reused(facts: Facts) -> Iterator[Finding]:
    for line, earlier, call_id in facts.reused_ids:
        message = f"The id {call_id} already belongs to the call at {earlier}."
        yield CALL_ID_REUSED.at(line, message, call_id=call_id)


def _no_ending(facts: Facts, ending: Ending, exit: Exit, line: int | None) -> Iterator[Finding]:
    last_step = facts.steps[-1] if facts.steps else None
    if facts.terminals and not (last_step and last_step.first_line > facts.terminals[-1].line):
        return
    if open_calls := [call for call in facts.calls.values() if call.result_line is None]:
        awaited = f"the result of the {name_call(open_calls[-1])}"
    elif last_step and last_step.state == "abandoned":
        awaited = f"the rest of {name_step(last_step)}"
    else:
        awaited = "the model" if line else "the CLI's first line"
    state = "has no terminal event yet; it is" if exit.pending else "has no terminal event; it was"
    cause = " stderr reports a failed resume." if ending == "resume_failed" else ""
    process = f" {exit.failure[:200].rstrip('.')}." if exit.failure else ""
    yield NO_ENDING.at(line, f"The run {state} waiting for {awaited}.{process}{cause}")


def _tool_unanswered(facts: Facts) -> Iterator[Finding]:
    for call in facts.calls.values():
        if call.result_line is None:
            message = f"The {name_call(call)} never gets a result."
            yield TOOL_UNANSWERED.at(call.line, message, call_id=call.id)


def _message_abandoned(facts: Facts) -> Iterator[Finding]:
    for step in facts.steps:
        if step.state == "abandoned":
            yield MESSAGE_ABANDONED.at(
                step.first_line,
                f"The model began {name_step(step)}, which breaks off at line {step.last_line}.",
            )


def _ending_contradicts(facts: Facts, exit: Exit) -> Iterator[Finding]:
    for terminal in facts.terminals:
        faults = [terminal.contradiction] if terminal.contradiction else []
        if terminal is facts.terminals[-1] and exit.code is not None:
            failed = terminal.ending != "completed"
            if failed != bool(exit.code):
                said = "did not complete" if failed else "completed"
                faults.append(f"the exit code is {exit.code} although the run {said}")
        if faults:
            message = f"The ending is {terminal.ending}: {', and '.join(faults)}."
            yield ENDING_CONTRADICTS.at(terminal.line, message)


def _unknown_event(facts: Facts) -> Iterator[Finding]:
    for kind, lines in facts.unknown.items():
        yield UNKNOWN_EVENT.at(lines[0], f"{excerpt(kind)} is no known event.{_also_at(lines)}")


def _another_agent(facts: Facts) -> Iterator[Finding]:
    for opening in _OPENINGS:
        if lines := facts.unknown.get(opening):
            yield SESSION_UNREADABLE.at(
                lines[0],
                f"A run of another agent begins here ({opening}), and is not checked.",
                hint="Give each agent's output a file of its own.",
            )


def _error_recovered(facts: Facts) -> Iterator[Finding]:
    if facts.retries:
        line, detail, _ = facts.retries[0]
        others = _also_at([incident.line for incident in facts.retries])
        yield ERROR_RECOVERED.at(
            line, f"The run succeeds after this error: {excerpt(detail, 80)}.{others}"
        )


def _usage_cumulative(facts: Facts) -> Iterator[Finding]:
    if facts.usage_is_cumulative and facts.terminals and (usage := facts.terminals[-1].usage):
        yield USAGE_CUMULATIVE.at(
            usage.line,
            f"This run resumes a thread: its {usage.input_tokens} input and "
            f"{usage.output_tokens} output tokens include the earlier runs.",
        )


def _also_at(lines: list[int]) -> str:
    others = lines[1:]
    if not others:
        return ""
    listed = ", ".join(map(str, others[:_LINES_LISTED]))
    more = f" and {len(others) - _LINES_LISTED} more" if len(others) > _LINES_LISTED else ""
    return f" Likewise line{'s' if len(others) > 1 else ''} {listed}{more}."
