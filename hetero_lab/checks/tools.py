"""Each tool call must be shown once, as it was made, with the result that the wire has."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter

from hetero_lab._util.values import as_text, cut, dumps, excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call
from hetero_lab.checks.steps import Surplus
from hetero_lab.shown.chat import At
from hetero_lab.shown.events import ToolCall, ToolEnd, ToolResult
from hetero_lab.shown.likeness import (
    carries,
    copy_fault,
    input_fault,
    is_empty,
    plain,
    result_fault,
)
from hetero_lab.shown.match import ids_in, take_owner
from hetero_lab.wire.facts import MAIN, Call

TOOL_CALL_LOST = Code(
    "tool-call-lost",
    "adapter",
    "error",
    "A call on the wire is never shown.",
    "Check what the adapter returns for this line.",
)
TOOL_CALL_REPEATED = Code(
    "tool-call-repeated",
    "adapter",
    "error",
    "One call is shown in two messages.",
    "Announce each call once.",
)
TOOL_CALL_INVENTED = Code(
    "tool-call-invented",
    "adapter",
    "error",
    "A call is shown that the wire does not have. If another item of the wire, such as reasoning, "
    "is shown as a call, this is only a warning.",
    "List the kinds of item that are tool calls, not those that are something else.",
)
TOOL_CALL_WRONG = Code(
    "tool-call-wrong",
    "adapter",
    "error",
    "A call is shown with the name of another tool, or its input is changed or missing. An app may "
    "rename a tool, reformat an input, or cut it with a mark.",
    "An input can arrive in pieces, or only when the call ends. Show it again when it is whole.",
    most_listed=1,
)
TOOL_RESULT_LOST = Code(
    "tool-result-lost",
    "adapter",
    "error",
    "A result on the wire is never shown.",
    "Results do not come in the order of their calls. Join them by id.",
)
TOOL_RESULT_UNKNOWN = Code(
    "tool-result-unknown",
    "adapter",
    "error",
    "A result has an id that no call has been shown with.",
    "Show the call first, and give its result the same id.",
)
TOOL_RESULT_EMPTY = Code(
    "tool-result-empty",
    "adapter",
    "error",
    "A result has content on the wire, and all or part of it is missing without a mark.",
    "Show the whole result. If you cut it, say so in the text.",
)
TOOL_RESULT_WRONG = Code(
    "tool-result-wrong",
    "adapter",
    "error",
    "A result is shown with other content than the wire has. An app may reformat it.",
    "Results do not come in the order of their calls. Join them by id.",
    most_listed=1,
)
TOOL_OUTCOME_WRONG = Code(
    "tool-outcome-wrong",
    "adapter",
    "error",
    "A call that failed or never ended is shown as a success, or a success as a failure.",
    "A call has succeeded only if its result says so.",
)
TOOL_UNCLOSED = Code(
    "tool-unclosed",
    "adapter",
    "error",
    "A call is never closed, so it keeps spinning.",
    "Close each call after its result, and all open calls when the run ends.",
    most_listed=1,
)

_NO_NAMES = ("", "undefined", "null", "none", "unknown", "[object object]")
_WRITES = re.compile(r"(write|edit|create)_?(file)?|multiedit|(apply_)?patch|file_?change")
_RUNS_OR_READS = re.compile(
    r"bash|(run_)?shell(_command)?|(exec_)?command(_?execution)?|read(_?file)?"
)
_TELLING_RESULT = 6  # a shorter one can be a part of another by chance
_RESULT_HINT = "Show the whole result once, as it is. If you cut it, say so in the text."
_ODD_ONE = "unlike the other calls of that tool"
_ALL_ALIKE = "like every other tool"
# CLIs have renamed these tools between their releases.
_SPAWNS = re.compile(r"task|.*agent")
_TODOS = re.compile(r"task_?(create|update|list|get)|.*todo.*")


def tool_call_lost(evidence: Evidence) -> Iterator[Finding]:
    for call in evidence.calls:
        if not evidence.match.announced(call) and evidence.owes_content(call, call.line):
            is_spawn = call.subagent is not None and not evidence.expresses("subagents")
            yield TOOL_CALL_LOST.at(
                call.line,
                f"The {name_call(call)} is never shown.",
                call_id=call.id,
                severity="warning" if is_spawn and call.input in (None, {}) else None,
                expected=call.id,
            )


def tool_call_repeated(evidence: Evidence, surplus: list[Surplus]) -> Iterator[Finding]:
    match = evidence.match
    wrongly_opened = {(found.scope, found.bubble) for found in surplus}
    for call, (_, announced, _) in evidence.shown_calls():
        scope = call.step.scope
        if len(announced) < 2 or any(match.scope_of(a.event.scope) != scope for a in announced):
            continue
        again = announced[1].seq
        if (scope, match.lane(scope).bubble_at(again)) not in wrongly_opened:
            yield TOOL_CALL_REPEATED.at(
                evidence.lines[again] or call.line,
                f"The {name_call(call)} is announced in {len(announced)} steps. It is shown twice, "
                "and one of the two stays empty.",
                call_id=call.id,
                expected=1,
                found=len(announced),
            )


def tool_call_invented(evidence: Evidence) -> Iterator[Finding]:
    match = evidence.match
    by_name: dict[tuple[str, bool], list[At[ToolCall]]] = {}
    requests = {key for request in match.facts.requests for key in (request.call_id, request.id)}
    for call_id, (first, *_) in match.shown.announcements.items():
        if call_id in match.call_of or first.event.is_notice:
            continue
        # An app may show a request to the host as a call, but not as a second copy of its call.
        about = next((part for part in ids_in(call_id) if part in requests), None)
        call = match.facts.calls.get(about or "")
        if not about or (call and call in match.joined and call.name == first.event.name):
            key = (first.event.name or "unnamed", call_id in match.item_of)
            by_name.setdefault(key, []).append(first)
    # The call may be on a line that we could not read, or in the place of one that is lost.
    is_unsure = bool(match.facts.stray_results or match.facts.unknown) or any(
        tool_call_lost(evidence)
    )
    for (name, _), ((seq, shown), *others) in by_name.items():
        item = match.item_of.get(shown.id)
        truth = f"is {_a(item.detail)} item" if item else "is not on the wire"
        more = f" So are {len(others)} more." if others else ""
        yield TOOL_CALL_INVENTED.at(
            item.line if item else evidence.line_near(seq),
            f"{shown.id} {truth}, but is announced as {_a(name)} tool call.{more}",
            call_id=shown.id,
            severity="warning" if item or is_unsure else None,
            cause="other item" if item else "absent",
            found=shown.id,
        )


def _a(word: str) -> str:
    return f"an {word}" if word[:1].lower() in "aeiou" else f"a {word}"


def tool_call_wrong(evidence: Evidence) -> Iterator[Finding]:
    shown = [(c, j.announcements[0].event) for c, j in evidence.shown_calls() if j.announcements]
    # An app may show a question to the user in a form of its own.
    questions = {r.call_id for r in evidence.match.facts.requests if r.kind == "input"}
    misnamed = dict(_misnamed(evidence, [pair for pair in shown if pair[0].id not in questions]))
    tools_used = len({call.name for call in misnamed})
    for call, event in shown:
        if why := misnamed.get(call):
            # An app may have one name for two like tools, and a run may use just those two.
            is_unsure = why == _ODD_ONE or (why == _ALL_ALIKE and tools_used < 3)
            yield TOOL_CALL_WRONG.at(
                call.line,
                f"The {name_call(call)} is shown as {dumps(event.name)}, {why}.",
                call_id=call.id,
                hint="Take each call's name from its own line.",
                severity="warning" if is_unsure else None,
                cause="name",
                expected=call.name,
                found=event.name,
            )
        elif call.input != event.input and call.input and not call.is_optional:
            is_reworded = call.id in questions and event.name != call.name
            yield from () if is_reworded else _input_wrong(evidence, call, event)


def _misnamed(evidence: Evidence, shown: list[tuple[Call, ToolCall]]) -> Iterator[tuple[Call, str]]:
    renamed = [(call, e.name) for call, e in shown if call.name and e.name not in (call.name, None)]
    if not renamed:
        return
    known = evidence.run.agent.reader.words.enums.get("name", "")
    tools = {call.name for call in evidence.calls} | set(known.split())
    kept = {call.name for call, event in shown if call.name == event.name}
    merged = Counter(name for _, name in {(call.name, name) for call, name in renamed})
    times = Counter((call.name, name) for call, name in renamed)
    usual = {tool: name for (tool, name), count in reversed(times.most_common()) if count > 1}
    is_one_for_all = not kept and len(merged) == 1 and max(merged.values()) > 1
    for call, name in renamed:
        own, new = (call.name or "").lower(), (name or "").lower()
        if new in _NO_NAMES:
            yield call, "which is no name"
        elif _are_kindred(own, new):
            continue
        elif name in tools or _are_opposites(own, new) or _are_opposites(new, own):
            yield call, "which is another tool"
        elif is_one_for_all:
            yield call, _ALL_ALIKE
        elif plain(new) in plain([call.input, call.details]).lower():
            continue  # it is named after what it does
        elif call.name in kept:
            yield call, f"although other {call.name} calls keep their name"
        elif call.name in usual and times[call.name, name] == 1:
            yield call, _ODD_ONE


def _are_kindred(one: str, other: str) -> bool:
    if _TODOS.fullmatch(one) or _TODOS.fullmatch(other):  # TodoWrite is no kind of Write
        return bool(_TODOS.fullmatch(one) and _TODOS.fullmatch(other))
    return one in other or other in one or bool(_SPAWNS.fullmatch(one) and _SPAWNS.fullmatch(other))


def _are_opposites(one: str, other: str) -> bool:
    """Whatever an app calls a tool, it may not mistake a change of files for something else."""
    return bool(_WRITES.fullmatch(one) and _RUNS_OR_READS.fullmatch(other))


def _input_wrong(evidence: Evidence, call: Call, event: ToolCall) -> Iterator[Finding]:
    line, result = call.input_line or call.line, evidence.match.result(call)
    # An input that comes only with the result may be shown with the result.
    later = [result.event.content, result.event.details] if result and call.input_line else None
    fault = input_fault(call.input, event.input, [later, None if event.input else event.title])
    if not fault or (fault.found is None and not evidence.owes(call.step, line)):
        return
    in_title = fault.found is None and carries(event.title, str(fault.expected).rpartition("/")[2])
    what = f"{fault.place or 'input'} {cut(dumps(fault.expected), 80)}"
    is_changed, is_summed_up = fault.found is not None, event.input is None and event.title
    fate = f"is shown as {cut(dumps(fault.found), 80)}" if is_changed else "is not shown"
    yield TOOL_CALL_WRONG.at(
        line,
        f"In the {name_call(call)}, the {what} {fate}.",
        call_id=call.id,
        severity="warning" if fault.is_minor or is_summed_up or in_title else None,
        cause="input changed" if is_changed else "input lost",
        expected=call.input,
        found=event.input,
    )


def tool_result_lost(evidence: Evidence) -> Iterator[Finding]:
    """A result under a wrong id is both lost and unknown. It is reported once, as unknown."""
    match, facts = evidence.match, evidence.match.facts
    lost = [
        call
        for call, joined in evidence.shown_calls()
        if not joined.results and call.firm_outcome and evidence.owes(call.step, call.result_line)
    ]
    lost.sort(key=lambda call: call.result_line or 0)
    explained = {incident.call_id for incident in facts.stray_results} | facts.other_items.keys()
    for call_id, results in match.shown.results.items():
        announced, (seq, result) = match.shown.announcements.get(call_id), results[-1]
        line = evidence.lines[seq]
        if announced and seq < announced[0].seq:
            message = f"The result of {call_id} comes before the call is announced."
            line = line or evidence.line_near(seq)
            yield TOOL_RESULT_UNKNOWN.at(line, message, call_id=call_id, cause="early")
        elif not announced and call_id not in explained and call_id not in facts.calls:
            message = f"A result has the id {dumps(call_id)}, which was never announced."
            meant = take_owner(lost, (as_text(result.content) or "").lstrip())
            meant = meant or (lost.pop() if len(lost) == 1 else None)
            if meant:
                message += f" The {name_call(meant)} is left without a result."
                if not line or meant.is_optional:  # which may be held back
                    line = meant.result_line
            yield TOOL_RESULT_UNKNOWN.at(
                line or evidence.line_near(seq),
                message,
                call_id=meant.id if meant else call_id,
                cause="id",
                expected=meant and meant.id,
                found=call_id,
            )
    for call in lost:
        message = f"The result of the {name_call(call)} is never shown, so the call stays empty."
        yield TOOL_RESULT_LOST.at(call.result_line, message, call_id=call.id, expected=call.result)


def tool_result_wrong(evidence: Evidence) -> Iterator[Finding]:
    owners: dict[str, Call] = {}  # by their results
    answered = (call for call, joined in evidence.shown_calls() if joined.results)
    firm = [call for call in answered if call.result_line and call.firm_outcome]
    earlier = None  # the last call with a result text before this one
    for before, call in pairwise([None, *sorted(firm, key=attrgetter("result_line"))]):
        assert call
        earlier = before if before and before.result.strip() else earlier
        result = evidence.match.joined[call].results[-1].event
        content = result.content
        if not result.has_content or (content == call.result and (content or not call.attachments)):
            continue
        owners = owners or {other.result.strip(): other for other in evidence.calls}
        other = _other_owner(content, call, earlier, owners) if isinstance(content, str) else None
        said = f"The {name_call(call)} returned {excerpt(call.result_summary)}"
        if is_empty(content):
            if call.result_summary.strip() in ("", (as_text(content) or "").strip()):
                continue
            code, fault, fate = TOOL_RESULT_EMPTY, "empty", "its result is shown empty"
        elif other and plain(other.result) != plain(call.result):
            code, fault, fate = TOOL_RESULT_WRONG, "swapped", f"shows the result of {other.id}"
        elif fault := result_fault(call, content) or "":
            code = TOOL_RESULT_EMPTY if fault == "cut" else TOOL_RESULT_WRONG
            shown = cut(dumps(content), 80)
            fate = f"only {shown} is shown" if fault == "cut" else f"is shown with {shown}"
        else:
            continue
        yield code.at(
            call.result_line,
            f"{said}, but {fate}.",
            call_id=call.id,
            hint=None if fault in ("empty", "swapped") else _RESULT_HINT,
            cause=fault,
            expected=call.result,
            found=content,
        )


def _other_owner(
    content: str, call: Call, earlier: Call | None, owners: dict[str, Call]
) -> Call | None:
    """The call whose result is shown instead, or as well, as from a buffer that is not emptied."""
    own = call.result.strip()
    if not own or own not in content or content.strip() in owners:
        return owners.get(content.strip())
    head, _, tail = content.rpartition(own)
    head, last = head.strip(), earlier.result.strip() if earlier else ""
    if head == last or (len(last) >= _TELLING_RESULT and head.endswith(last)):
        return earlier
    telling = (rest for rest in (head, tail.strip()) if len(rest) >= _TELLING_RESULT)
    return next(filter(None, map(owners.get, telling)), None)


def tool_details_wrong(evidence: Evidence) -> Iterator[Finding]:
    """A card can be drawn from data beside the input and the result, such as an exit code."""
    for call, (_, announced, results) in evidence.shown_calls():
        given = (
            announced[0].event.input
            if announced and announced[0].event.input != call.input
            else None
        )
        result = results[-1].event if results and call.result_line else ToolResult(call.id)
        # A list that calls build up holds the values of earlier calls, and has its own check.
        details = result.details if call.todos_are_whole else None
        data = (given, details, None if isinstance(result.content, str) else result.content)
        if any(data) and not call.is_optional and (fault := copy_fault(call, data)):
            yield TOOL_RESULT_WRONG.at(
                call.result_line or call.line,
                f"The {name_call(call)} is shown with {fault.place} {cut(dumps(fault.found), 80)}, "
                f"but the wire has {cut(dumps(fault.expected), 80)}.",
                call_id=call.id,
                severity="warning",
                hint="Take the data beside a result from that result's own line.",
                cause="details",
                expected=fault.expected,
                found=fault.found,
            )


def tool_outcome_wrong(evidence: Evidence) -> Iterator[Finding]:
    ends = {end.id: end for _, end in evidence.match.shown.all(ToolEnd)}
    for call, joined in evidence.shown_calls():
        result = joined.results[-1].event.failed if joined.results else None
        closed = ends[joined.id].failed if joined.id in ends else None
        failed = call.outcome != "ok"
        if not call.firm_outcome or (not failed) not in (result, closed):
            continue
        if call.result_line is None and (call.is_optional or not evidence.run.is_finished):
            continue
        if evidence.match.call_of[joined.id] is not call and result == failed:
            continue  # the end is that of a later turn's call
        truth = {"ok": "succeeded", "error": "failed", "unanswered": "never got a result"}
        is_end_alone = result == failed
        how = "closed" if result in (failed, None) else "shown"
        yield TOOL_OUTCOME_WRONG.at(
            call.result_line or call.line,
            f"The {name_call(call)} {truth[call.outcome]}, but is {how} as "
            f"{'a success' if failed else 'a failure'}.",
            call_id=call.id,
            severity="warning" if is_end_alone else None,
            hint=None if call.result_line else "Close a call without a result as a failure.",
            cause=f"{call.outcome} {how}",
            expected=failed,
            found=not failed,
        )


def tool_unclosed(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.expresses("tool_ends") or not evidence.run.is_finished:
        return
    match = evidence.match
    leaked = {leak.content for leak in match.misplaced}  # their ends leak with them
    ends = {
        end.id: seq
        for seq, end in match.shown.all(ToolEnd)
        if (call := match.call_of.get(end.id))
        and (call in leaked or match.scope_of(end.scope) in (MAIN, call.step.scope))
    }
    for call, joined in evidence.shown_calls():
        if not joined.announcements or ends.get(joined.id, -1) > joined.announcements[0].seq:
            continue
        if joined.results and evidence.covers(call.result_line or call.line):
            message, is_sure = "gets its result, but is never closed", True
        elif call.result_line is None and evidence.horizon is None:
            # A dump may lack the adapter's last events, and a host that fails never asks for them.
            is_flushed = not (evidence.run.is_dump or evidence.run.process.process_error)
            message, is_sure = "is still open when the run is over", is_flushed
        else:
            continue
        yield TOOL_UNCLOSED.at(
            call.result_line or call.line,
            f"The {name_call(call)} {message}.",
            call_id=call.id,
            severity=None if is_sure else "warning",
            cause="answered" if joined.results else "unanswered",
        )
