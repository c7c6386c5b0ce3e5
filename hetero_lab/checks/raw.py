"""The CLI's own output, judged against its protocol."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hetero_lab._util.values import excerpt
from hetero_lab.checks.finding import Code, Finding, also_at, folded, name_call, name_step
from hetero_lab.sources.framing import Flaw
from hetero_lab.wire.facts import Call, Ending, Facts, HostRequest
from hetero_lab.wire.outcome import Exit

SESSION_UNREADABLE = Code(
    "session-unreadable",
    "raw",
    "error",
    "The file cannot be read, holds no JSON records, is mostly torn or of unknown event kinds, "
    "mixes agents, or is past a limit.",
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
    "Look for a torn or missing call above it, or a capture that starts in mid-run.",
)
CALL_ID_REUSED = Code(
    "call-id-reused",
    "raw",
    "error",
    "Two calls of one turn have the same id.",
    "Rows are joined by this id, so results can land on the wrong call. Suspect a proxy or "
    "provider that makes up ids.",
)
LINE_UNPARSED = Code(
    "line-unparsed",
    "raw",
    "warning",
    "A line is noise or is torn. It is kept in `raw`. A torn terminal event is an error.",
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
    "A turn has no terminal event. The message says what the CLI was waiting for.",
    "The adapter gets no cue here: the host must end the run when the process exits.",
)
TOOL_UNANSWERED = Code(
    "tool-unanswered",
    "raw",
    "warning",
    "A tool call never gets a result.",
    "Its row stays empty whatever the adapter does. Close open calls when the run ends, or the "
    "spinner never stops.",
)
MESSAGE_ABANDONED = Code(
    "message-abandoned",
    "raw",
    "warning",
    "A model message was begun and never finished.",
    "A retry says the text again, so the chat shows it twice unless the app withdraws it.",
)
ENDING_CONTRADICTS = Code(
    "ending-contradicts",
    "raw",
    "warning",
    "The fields of a terminal event disagree with each other, or with the exit code.",
    "Do not branch on one of them alone.",
)
EVENT_MISLEADING = Code(
    "event-misleading",
    "raw",
    "warning",
    "An id or a status says something other than what happened: for example, two model messages "
    "share an id, or a block is printed twice.",
    "An adapter that trusts this line shows the wrong thing. Suspect the CLI, or a proxy between "
    "it and the model.",
)
WORK_UNDONE = Code(
    "work-undone",
    "raw",
    "warning",
    "Something failed that the ending does not show: an MCP server, a hook or a local command. Or "
    "a success lacks a model message, its structured output, or a command's exit code.",
    "The turn can still end as a success. Tell the user, or they will trust unfinished work.",
)
PERMISSION_DENIED = Code(
    "permission-denied",
    "raw",
    "info",
    "A call was denied permission, and the run went on without it.",
    "A successful turn can have denied calls. Check the permission mode and the host's answers.",
)
RUN_CONTEXT = Code(
    "run-context",
    "raw",
    "info",
    "Something happened that explains an odd chat: compaction, a model fallback, a retracted "
    "message, a deferred call, or a final text that differs from the answer.",
    "Nothing is broken here. Check that the app shows it as you intend.",
)
UNKNOWN_EVENT = Code(
    "unknown-event",
    "raw",
    "info",
    "An event, block or item is of a kind that we do not know. It is kept, but not checked.",
    "New kinds come with most CLI releases. t.fields() shows what they carry.",
)
ERROR_RECOVERED = Code(
    "error-recovered",
    "raw",
    "info",
    "The CLI reported an error, and the same turn went on to succeed.",
    "An adapter must not end the run here.",
)
USAGE_CUMULATIVE = Code(
    "usage-cumulative",
    "raw",
    "info",
    "A resumed thread reports the usage of all its runs.",
    "Load the earlier run too: sessions then has own_input_tokens and own_output_tokens.",
)

_NOTICES = {
    "misleading": EVENT_MISLEADING,
    "undone": WORK_UNDONE,
    "denied": PERMISSION_DENIED,
    "context": RUN_CONTEXT,
}
_HOST_HINT = (
    "The CLI waits forever. Answer every request, also after the user has left or pressed Stop."
)
_UNENDED: tuple[Ending, ...] = ("cut_off", "running", "resume_failed")
_HOST_SIGNALS = (129, 130, 137, 143)  # exit codes after SIGHUP, SIGINT, SIGKILL and SIGTERM


class FlawedLine(NamedTuple):
    line: int
    flaw: Flaw
    start: str  # of its text
    kind: str | None  # of the event that was recovered from it


def check_lines(flawed: Sequence[FlawedLine]) -> Iterator[Finding]:
    return folded(_flawed_lines(flawed))


def check_side_files(problems: Mapping[str, str]) -> Iterator[Finding]:
    return (SIDE_FILE_UNREADABLE.at(None, f"{problem}.") for problem in problems.values())


def check_run(
    facts: Facts, ending: Ending, exit: Exit, last_line: int | None, *, resumed: bool
) -> Iterator[Finding]:
    """The reader of `facts` must have been settled."""
    unreadable = list(_unreadable(facts))
    if any(found.severity == "error" and found.cause != "another-agent" for found in unreadable):
        yield from unreadable  # all else that is wrong follows from this
        return
    open_calls = _open_calls(facts)
    findings = [
        *unreadable,
        *_broken_joins(facts),
        *_no_ending(facts, ending, exit, last_line, open_calls),
        *_ending_contradicts(facts, exit),
        *_unfinished(facts, open_calls),
        *_error_recovered(facts),
        *(_usage_cumulative(facts) if resumed else ()),
        *(
            _NOTICES[kind].at(line, text, call_id=call_id, cause=cause)
            for kind, line, text, call_id, cause in facts.notices
        ),
    ]
    for finding in folded(findings):
        hint = facts.hints.get(finding.code)
        yield finding._replace(hint=hint) if hint else finding
    for kind, lines in facts.unknown.items():
        message = f"{excerpt(kind)} is no known event.{also_at(lines)}"
        yield UNKNOWN_EVENT.at(lines[0], message, found=kind)


def _flawed_lines(flawed: Sequence[FlawedLine]) -> Iterator[Finding]:
    for index, (line, flaw, start, kind) in enumerate(flawed):
        if flaw is Flaw.SPLICED:
            intruder = flawed[index + 1].kind
            yield LINE_SPLICED.at(
                line, f"A whole {intruder} event was written into the middle of this {kind} event."
            )
        elif flaw is Flaw.TORN:
            message = f"This event breaks off, or is not valid JSON: {excerpt(start)}."
            yield LINE_UNPARSED.at(line, message, cause="torn")
        elif flaw is Flaw.GLUED:
            message = f"A {kind} event shares its line with other output: {excerpt(start)}."
            yield LINE_UNPARSED.at(line, message, cause="glued")
        elif flaw is Flaw.NOISE:
            message = f"This line is not a JSON event: {excerpt(start)}."
            yield LINE_UNPARSED.at(line, message, cause="noise")


def _unreadable(facts: Facts) -> Iterator[Finding]:
    for line, kind, *_ in facts.foreign_openings:
        message = f"A run of another agent begins here ({kind}), and is not checked."
        hint = "Give each agent's output a file of its own."
        yield SESSION_UNREADABLE.at(line, message, hint=hint, cause="another-agent")
    torn = [incident.line for incident in facts.torn_lines]
    unknown = {line for lines in facts.unknown.values() for line in lines}
    if 2 * (len(torn) + len(unknown)) <= facts.records or facts.foreign_openings:
        return
    line = min([*torn, *unknown])
    count = f"{len(torn) + len(unknown)} of the run's {facts.records} events cannot be read"
    if len(torn) >= len(unknown):
        hint = "A logger may have cut the long lines. Record the CLI's stdout itself."
        yield SESSION_UNREADABLE.at(line, f"{count}: they are torn.", hint=hint, cause="torn")
        return
    kind = max(facts.unknown, key=lambda kind: len(facts.unknown[kind]))
    # A whole run can hide among the many lines of a new heartbeat.
    is_whole = facts.content and facts.turns and facts.turns[-1].terminal
    yield SESSION_UNREADABLE.at(
        line,
        f"{count}: they are of unknown kinds, such as {excerpt(kind)}.",
        severity="warning" if is_whole else "error",
        hint="The CLI may be older or newer than the versions that hetero-lab knows.",
        cause="unknown",
    )


def _broken_joins(facts: Facts) -> Iterator[Finding]:
    for line, _, call_id, *_ in facts.stray_results:
        message = f"This is the result of {call_id}, but no line of the run makes that call."
        yield RESULT_WITHOUT_CALL.at(line, message, call_id=call_id)
    for line, earlier, call_id, *_ in facts.reused_ids:
        message = f"The id {call_id} already belongs to the call at {earlier}."
        yield CALL_ID_REUSED.at(line, message, call_id=call_id)


def _open_calls(facts: Facts) -> list[Call]:
    """The calls that should have had a result. Of those that share an id in a turn, the last."""
    calls = {(c.step.turn, c.id): c for c in facts.content if isinstance(c, Call)}
    return [
        call
        for call in calls.values()
        if call.result_line is None
        and call.is_counted
        and not (call.is_deferred or call.step.state == "retracted")
    ]


def _open_requests(facts: Facts) -> list[HostRequest]:
    """The requests that the CLI may still be waiting for."""
    last_step = facts.steps[-1].first_line if facts.steps else 0
    waiting = []
    for request in facts.requests:
        call = facts.calls.get(request.call_id or "")
        went_on = call.result_line if call else last_step > request.line and not request.answer
        if request.answer in ("unanswered", None) and not (request.closed_line or went_on):
            waiting.append(request)
    return waiting


def _no_ending(
    facts: Facts, ending: Ending, exit: Exit, last_line: int | None, open_calls: list[Call]
) -> Iterator[Finding]:
    endings = (*_UNENDED, "failed") if exit.process_error else _UNENDED
    unended = [t for t in facts.turns if not t.terminal and t.end and t.end.ending in endings]
    never_began = ending in endings and not facts.turns and not facts.failure
    requests = _open_requests(facts) if unended or never_began else []
    if never_began and requests:
        message = _unended("The run", _host_answer(requests[0], facts), facts, exit)
        yield NO_ENDING.at(requests[0].line, message, hint=_HOST_HINT, cause="host")
    elif never_began:
        awaited = "a prompt or the model" if last_line else "the CLI's first line"
        yield NO_ENDING.at(last_line, _unended("The run", awaited, facts, exit), cause="model")
    if not unended:
        return
    calls = {call.step.turn: call for call in open_calls if not call.is_optional}
    steps = {step.turn: step for step in facts.steps}
    for turn in unended:
        name = f"Turn {turn.number}" if len(facts.turns) > 1 else "The run"
        if turn.torn_end:
            message = (
                f"{name} has lost its terminal event: this line is torn. Its ending is unknown."
            )
            hint = "The app skips this line, so it never ends the turn. Look for what cut the line."
            yield LINE_UNPARSED.at(turn.torn_end, message, severity="error", hint=hint, cause="end")
            continue
        is_last, line, call_id = turn is facts.turns[-1], turn.last_line, None
        at = bisect_left(requests, turn.first_line, key=lambda request: request.line)
        if at < len(requests) and requests[at].line <= turn.last_line:
            cause, awaited = "host", _host_answer(requests[at], facts)
            line, call_id = requests[at].line, requests[at].call_id
        elif turn.waits_for:
            cause, awaited = "limit", turn.waits_for
        elif turn in calls:
            cause, awaited = "call", f"the result of the {name_call(calls[turn])}"
        elif turn in steps and steps[turn].state == "abandoned":
            cause, awaited = "message", f"the rest of {name_step(steps[turn])}"
        else:
            cause, awaited = "model", "the model"
        message = _unended(name, awaited, facts, exit if is_last else Exit())
        hint = _HOST_HINT if cause == "host" else NO_ENDING.hint
        yield NO_ENDING.at(line, message, call_id=call_id, hint=hint, cause=cause)


def _host_answer(request: HostRequest, facts: Facts) -> str:
    kind = request.method if request.kind == "other" else request.kind
    awaited = f"the host to answer {kind or 'its'} request {request.id}, line {request.line}"
    call = facts.calls.get(request.call_id or "")
    if call and request.kind == "permission":
        awaited += f", which asks for approval of the {name_call(call)}"
    return awaited if request.answer else f"{awaited} (unless it did: the trace lacks its answers)"


def _unended(name: str, awaited: str, facts: Facts, exit: Exit) -> str:
    state = "has no terminal event yet; it is" if exit.pending else "has no terminal event; it was"
    process = f" {exit.failure[:200].rstrip('.')}." if exit.failure else ""
    failed_resume = facts.end and facts.end.ending == "resume_failed"
    cause = " stderr reports a failed resume." if failed_resume else ""
    return f"{name} {state} waiting for {awaited}.{process}{cause}"


def _unfinished(facts: Facts, open_calls: list[Call]) -> Iterator[Finding]:
    """What a turn left open. A running turn may yet finish it."""
    running = facts.turns[-1:] if facts.end and facts.end.ending == "running" else []
    asked = {request.call_id: request for request in _open_requests(facts)} if open_calls else {}
    for call in open_calls:
        turn, request = call.step.turn, asked.get(call.id)
        is_explained = request and turn and not turn.terminal  # by no-ending
        if turn not in running and not is_explained:
            reason = f" It was waiting for {_host_answer(request, facts)}." if request else ""
            message = f"The {name_call(call)} never gets a result.{reason}"
            cause = "host" if request else ""
            yield TOOL_UNANSWERED.at(call.line, message, call_id=call.id, cause=cause)
    for step in facts.steps:
        if step.state == "abandoned" and step.turn not in running:
            yield MESSAGE_ABANDONED.at(
                step.first_line,
                f"The model began {name_step(step)}, which breaks off at line {step.last_line}.",
            )


def _ending_contradicts(facts: Facts, exit: Exit) -> Iterator[Finding]:
    for turn in facts.turns:
        if not (turn.terminal and (end := turn.end)):
            continue
        faults = {"fields": end.contradiction} if end.contradiction else {}
        failed = end.ending != "completed"
        is_telling = (exit.code or 0) >= 0 and exit.code not in (None, *_HOST_SIGNALS)
        is_final = turn is facts.turns[-1] and not facts.stays_open
        if is_final and is_telling and failed != bool(exit.code):
            said = "did not complete" if failed else "completed"
            faults["exit-code"] = f"the exit code is {exit.code} although the run {said}"
        if faults:
            message = f"The ending is {end.ending}: {', and '.join(faults.values())}."
            yield ENDING_CONTRADICTS.at(end.line, message, cause="+".join(faults))


def _error_recovered(facts: Facts) -> Iterator[Finding]:
    turns = iter(facts.turns)
    turn = next(turns, None)
    for line, detail, *_ in sorted([*facts.retries, *facts.errors], key=lambda error: error.line):
        while turn and turn.last_line < line:
            turn = next(turns, None)
        if turn and turn.end and turn.end.ending == "completed":
            message = f"The run succeeds after this error: {excerpt(detail, 80)}."
            yield ERROR_RECOVERED.at(line, message)


def _usage_cumulative(facts: Facts) -> Iterator[Finding]:
    if facts.usage_is_cumulative and facts.terminals and (usage := facts.terminals[-1].usage):
        yield USAGE_CUMULATIVE.at(
            usage.line,
            f"This run resumes a thread: its {usage.input_tokens} input and "
            f"{usage.output_tokens} output tokens include the earlier runs.",
        )
