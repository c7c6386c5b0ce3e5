"""These checks judge message rows by the events that they were written from."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from hetero_lab._util.limits import room_for_nesting
from hetero_lab._util.values import Object, as_object, as_text, excerpt, objects_in
from hetero_lab.checks.finding import Code, Finding, Severity, also_at
from hetero_lab.lobehub.row_contents import Contents, Difference, quoted
from hetero_lab.lobehub.rows import Message, RowEvidence, StoredRun, ToolRows, message_at, text_of
from hetero_lab.shown.events import TurnEnd
from hetero_lab.wire.facts import MAIN

TOOL_ROW_MISSING = Code(
    "tool-row-missing",
    "persistence",
    "error",
    "An announced call has no tool row.",
    "Phase 2 of the tool batch creates a row for each new entry. Check that the reducer marks "
    "this one isNew, and that the create is awaited.",
)
TOOL_ROW_ORPHAN = Code(
    "tool-row-orphan",
    "persistence",
    "error",
    "A tool row's parent does not list its call in `tools[]`.",
    "Write the assistant's tools[] before creating the row, keep the list cumulative, and give "
    "the row that assistant as parentId.",
)
TOOL_ROW_UNFILLED = Code(
    "tool-row-unfilled",
    "persistence",
    "error",
    "A tool row is empty although its tool_result had content.",
    "The result is dropped if the call-id map lacks the id. That map is global: never clear it "
    "at a step boundary, and fill it before results are reduced.",
)
RESULT_LINK_MISSING = Code(
    "result-link-missing",
    "persistence",
    "error",
    "An entry of `tools[]` does not name its row in `result_msg_id`.",
    "Phase 3 of the tool batch writes tools[] again with the row ids. Check that no later write "
    "restores the list of phase 1.",
)
SUBAGENT_ROW_IN_MAIN = Code(
    "subagent-row-in-main",
    "persistence",
    "error",
    "A row of a subagent has no thread.",
    "Every write of a subagent intent must carry its threadId, tool rows included.",
)
WRITE_LOST = Code(
    "write-lost",
    "persistence",
    "error",
    "An update found no row. Only a replay can show this.",
    "Main-scope writes wait in a queue, while setError and subagent writes go straight to the "
    "database. Empty the queue first.",
)
ROW_MISSING = Code(
    "row-missing",
    "persistence",
    "error",
    "A message of the events has no row.",
    "Each stream_start with newStep needs a createAssistant. A subagent needs a createMessage for "
    "its prompt, for each of its messages and for its report.",
)
ROW_EXTRA = Code(
    "row-extra",
    "persistence",
    "error",
    "A row holds a message or a call that the events do not have, or holds it a second time.",
    "Create each row once: a tool only when it is new, and an assistant only for a new step.",
)
ROW_WRONG = Code(
    "row-wrong",
    "persistence",
    "error",
    "A row's text, reasoning, call, result, state, error, usage or model is not that of its "
    "events. Missing usage, a wrong model and a text that repeats the error are warnings.",
    "Look at the intents for this line. Text and reasoning are saved with a tool batch, before a "
    "new step and at the end, and are then cleared.",
)
CHAIN_BROKEN = Code(
    "chain-broken",
    "persistence",
    "error",
    "A row's parent is not the message before it, so the chat forks or ends there.",
    "An ordinary step's parent is the previous assistant. A step that a background task woke "
    "hangs off the latest tool row, and joins the chain only if it calls a tool.",
)
THREAD_WRONG = Code(
    "thread-wrong",
    "persistence",
    "error",
    "A subagent does not have exactly one finished thread, with its title and all of its rows.",
    "Create the thread with the subagent's first chunk, name the call in sourceToolCallId, and "
    "finalize the thread at the call's result or at the end of the run.",
)

# Of the differences in one row that are about the same thing, only the first is reported.
_ABOUT = {"role": "text", "reasoning": "text", "model": "usage", "provider": "usage"}


class RowReport(NamedTuple):
    findings: list[Finding]
    not_compared: str | None
    unfolded: list[Finding]  # every fault, so that no call with one looks right


class _Fault(NamedTuple):
    code: Code
    cause: str
    owner: Message
    said: str
    expected: Any = None
    found: Any = None
    call_id: str | None = None
    seq: int | None = None  # the event, if it is not the owner's first
    severity: Severity | None = None
    line: int | None = None  # if the wire gives a better one than the event


def check_rows(run: StoredRun, tool_rows: ToolRows) -> RowReport:
    evidence = RowEvidence(run, tool_rows)
    with room_for_nesting():
        faults = list(_faults(evidence, Contents(evidence)))
    if not faults:
        return RowReport([], evidence.not_compared(), [])
    faults.sort(key=_seq_of)
    findings = _folded(_findings(evidence, _without_consequences(evidence, faults)))
    return RowReport(list(findings), evidence.not_compared(), list(_findings(evidence, faults)))


def _faults(e: RowEvidence, contents: Contents) -> Iterator[_Fault]:
    for scope, lane in e.lanes.items():
        if scope in e.unsound:
            continue
        is_thread = scope != MAIN and any(message.is_covered for message in lane)
        if is_thread and not any(message.row for message in lane):
            said = f"Subagent {scope} has no rows, so its thread is missing or empty."
            yield _Fault(THREAD_WRONG, "no-rows", lane[0], said, call_id=scope)
            continue
        yield from _calls(e, contents, lane)
        if not e.events_mislead:
            yield from _call_lists(e, lane)
            yield from _messages(e, contents, lane)
            yield from _chain(e, lane)
        if is_thread and "subagents" not in e.rows.lacks:
            yield from _strays(e, lane)
            yield from _thread(e, contents, lane)
    if e.run.events_are_whole and not e.events_mislead:
        yield from _errors(e, contents)
        if not e.unsound:
            yield from _strays(e, e.main)
            yield from _extra_rows(e)
            yield from _extra_threads(e)
    yield from _lost_writes(e)


def _wrong(owner: Message, row: Object, difference: Difference, of_call: str = "") -> _Fault:
    part, expected, found, severity, seq = difference
    said = f"Row {row['id']}{of_call} {difference}."
    return _Fault(ROW_WRONG, part, owner, said, expected, found, seq=seq, severity=severity)


# Messages


def _messages(e: RowEvidence, contents: Contents, lane: list[Message]) -> Iterator[_Fault]:
    for message in lane:
        may_be_cut = message.is_open and e.was_stopped
        if not (row := message.row):
            is_needed = not message.is_blank or message.kind == "prompt"
            if is_needed and message.is_covered and not may_be_cut:
                yield _missing(message)
        elif e.run.events_are_whole or not message.is_open:
            reported = []
            for difference in contents.of_message(message, row):
                about = _ABOUT.get(difference.part, difference.part)
                if about not in reported and not (may_be_cut and difference.is_loss):
                    fault = _wrong(message, row, difference)
                    if _is_unsaved(e, message, difference):
                        said = (
                            f"{fault.said} The app does not save it when the CLI's process fails."
                        )
                        fault = fault._replace(cause="unsaved", said=said, severity="warning")
                    else:
                        reported.append(about)
                    yield fault


def _missing(message: Message) -> _Fault:
    name = f"{'A' if message.kind == 'message' else 'The'} {message.kind} of subagent"
    name = "An assistant message" if message.scope == MAIN else f"{name} {message.scope}"
    text = message.text or message.reasoning
    says = f", which says {excerpt(text)}," if text else ""
    return _Fault(ROW_MISSING, message.kind, message, f"{name}{says} has no row.", text)


def _is_unsaved(e: RowEvidence, message: Message, difference: Difference) -> bool:
    parts = ("reasoning",) if message.scope == MAIN else ("reasoning", "text")
    return e.may_have_failed and message.is_open and difference.is_loss and difference.part in parts


def _errors(e: RowEvidence, contents: Contents) -> Iterator[_Fault]:
    """Only the last terminal event of a prompt is saved, on the message that is open then."""
    if "errors" in e.rows.lacks:
        return
    ends, last = e.shown.all(TurnEnd), e.main[-1]
    saved = {*e.prompt_ends, *(end.seq for end in ends[-1:])}
    failures = {
        last if end is ends[-1] else message_at(e.main, end.seq): end.seq
        for end in ends
        if end.event.outcome == "failed"
    }
    # Losing an error that the wire never reported is no second fault.
    is_excused = e.run.export and e.run.ending in ("completed", "interrupted")
    for message in e.messages:
        seq, row = failures.get(message), message.row
        found = row.get("error") or None if row else None
        is_due = seq in saved or (message is last and e.process_error)
        if not found and (is_excused or not is_due):
            continue
        if not row:
            if message.is_blank and message.is_covered:
                said = "The assistant message that shows the error has no row."
                yield _Fault(ROW_MISSING, "message", message, said, seq=seq)
            continue
        if seq in saved or (found and message is last and e.may_have_failed):
            difference = contents.of_error(seq if seq in saved else None, found)
            if not (difference or e.may_have_failed or e.is_indirect):
                difference = contents.of_echo(seq, row)
        elif not found:
            difference = Difference("error", e.process_error, None)
        else:
            difference = None if seq is not None else Difference("error", None, found)
        if difference:
            at = seq or (len(e.run.lines) - 1 if message is last else None)
            yield _wrong(message, row, difference._replace(seq=at))


def _chain(e: RowEvidence, lane: list[Message]) -> Iterator[_Fault]:
    if "parent links" in e.rows.lacks:
        return
    rows, row_of = e.rows, e.tool_rows.row_of
    spine: Message | None = None
    last_call, prompt = None, -1
    for message in lane:
        row, parents = message.row, []  # it stays empty if these rows do not show the parent
        found = as_text(row and row.get("parentId"))
        is_first = message.scope == MAIN and prompt != (prompt := e.prompt_of(message.seq))
        if message.kind == "prompt":
            parents = [] if found in rows.messages else _sources(e, message)
        elif is_first and (found in rows.prompts or not rows.prompts):
            pass
        elif is_first and not prompt:
            parents = ["the user's prompt"]
        elif message.is_woken and last_call:
            parents = [row_of[last_call]["id"]] if last_call in row_of else []
        elif spine and spine.row and found != spine.row["id"]:  # older topics chain through tools
            parents = [spine.row["id"], *(row_of[c]["id"] for c in spine.calls if c in row_of)]
        is_wrong = parents and found not in parents
        if (
            row
            and is_wrong
            and (not message.is_blank or message is not lane[-1] or row.get("error"))
        ):
            yield _broken(e, message, row, found, parents[0])
        last_call = message.calls[-1] if message.calls else last_call
        is_skipped = not row and message.is_blank and message.is_covered  # it needs no row
        if (message.calls or not message.is_woken) and not is_skipped:
            spine = message


def _broken(e: RowEvidence, owner: Message, row: Object, found: str | None, due: str) -> _Fault:
    is_known = found in e.rows.messages or found in e.rows.prompts
    has = f"the parent {found}{'' if is_known else ', which does not exist'}"
    said = f"Row {row['id']} has {has if found else 'no parent'}. It should follow {due}."
    cause = "wrong-parent" if is_known else "no-parent"
    return _Fault(CHAIN_BROKEN, cause, owner, said, due, found)


def _sources(e: RowEvidence, prompt: Message) -> list[str]:
    """A thread hangs off the main message that was open when it began, or off its call."""
    row, call_id, tool_rows = message_at(e.main, prompt.seq).row, prompt.scope, e.tool_rows
    others = (tool_rows.lister_of.get(call_id), tool_rows.row_of.get(call_id, {}).get("id"))
    return [row["id"], *filter(None, others)] if row else []


# Calls


def _name_call(e: RowEvidence, call_id: str) -> str:
    announced = e.shown.announcements.get(call_id)
    call = e.facts.calls.get(call_id) or (announced[0].event if announced else None)
    return f"{(call and call.name) or 'tool'} call {call_id}"


def _calls(e: RowEvidence, contents: Contents, lane: list[Message]) -> Iterator[_Fault]:
    for message in lane:
        if message.is_covered and not message.row and not e.events_mislead:
            continue  # the message itself is missing
        for call_id in message.calls:
            if call_id not in e.blamed and (fault := _call(e, contents, message, call_id)):
                call, seq = e.facts.calls.get(call_id), e.shown.announcements[call_id][0].seq
                line = ((fault.seq and call.result_line) or call.line) if call else None
                yield fault._replace(call_id=call_id, seq=fault.seq or seq, line=line)


def _call(e: RowEvidence, contents: Contents, message: Message, call_id: str) -> _Fault | None:
    """This gives the call's first fault, as any others may follow from it."""
    call, tool_rows = e.facts.calls.get(call_id), e.tool_rows
    was_dropped = e.was_stopped and message.is_open and (call is None or call.outcome != "ok")
    if not (row := tool_rows.row_of.get(call_id)):
        return None if was_dropped else _tool_row_missing(e, message, call_id)
    entry = tool_rows.entries.get((as_text(row.get("parentId")), call_id))
    if "parent links" in e.rows.lacks:
        entry = tool_rows.entries.get((tool_rows.lister_of.get(call_id), call_id))
    elif entry is not None and entry.get("result_msg_id") != row["id"]:
        return _unlinked(e, message, call_id, row, entry.get("result_msg_id"))
    elif entry is None and (fault := _orphan(e, message, call_id, row)):
        return fault
    difference = contents.of_call(call_id, entry, row)
    if not (difference or was_dropped) and (e.run.events_are_whole or call_id in e.shown.results):
        difference = contents.of_result(call_id, row)
    if not difference:
        return None
    of_call = f" of the {_name_call(e, call_id)}"
    fault = _wrong(message, row, difference, of_call)
    if fault.cause != "result" or fault.found is not None:
        return fault
    result = excerpt(fault.expected)
    said = f"Row {row['id']}{of_call} is empty, although its tool_result says {result}."
    return fault._replace(code=TOOL_ROW_UNFILLED, said=said)


def _tool_row_missing(e: RowEvidence, message: Message, call_id: str) -> _Fault | None:
    if e.rows.is_page:
        call = e.facts.calls.get(call_id)
        is_due = bool(call and e.tool_rows.should_have(call))
    else:  # the share dialog hides a first message without text, but not its calls
        is_first = message is e.main[0] and 0 not in e.absent_prompts
        is_due = message.is_covered or (is_first and not e.shows_a_thread)
    said = f"The {_name_call(e, call_id)} is announced, but has no tool row."
    return _Fault(TOOL_ROW_MISSING, "", message, said) if is_due else None


def _unlinked(e: RowEvidence, owner: Message, call_id: str, row: Object, link: object) -> _Fault:
    state = f"points to {link}" if link else "has no result_msg_id"
    said = f"In tools[] of {row.get('parentId')}, the {_name_call(e, call_id)} {state}"
    said += f"; its row is {row['id']}."
    cause = "wrong-link" if link else "no-link"
    return _Fault(RESULT_LINK_MISSING, cause, owner, said, row["id"], link)


def _orphan(e: RowEvidence, owner: Message, call_id: str, row: Object) -> _Fault | None:
    parent, lister = as_text(row.get("parentId")), e.tool_rows.lister_of.get(call_id)
    if parent is None:
        cause, fault = "no-parent", "it has no parentId"
    elif parent in e.rows.messages:
        cause, fault = "not-listed", f"its parent {parent} does not list it in tools[]"
    elif lister:
        cause, fault = "wrong-parent", f"its parent is {parent}, not {lister}, which lists it"
    elif e.rows.has_every_row:
        cause, fault = "no-parent", f"its parent {parent} does not exist"
    else:
        return None
    said = f"Row {row['id']} holds the {_name_call(e, call_id)}, but {fault}."
    return _Fault(TOOL_ROW_ORPHAN, cause, owner, said, lister, parent)


def _call_lists(e: RowEvidence, lane: list[Message]) -> Iterator[_Fault]:
    """A list may have too many calls, or the wrong order. `_call` reports one that it lacks."""
    for message in lane:
        if (row := message.row) and (tools := row.get("tools")):
            found, due = [as_text(entry.get("id")) for entry in objects_in(tools)], message.calls
            if found == due or (message.is_open and not e.run.events_are_whole):
                continue
            if e.blamed.isdisjoint([*found, *due]) and set(due) <= set(found):
                yield _wrong(message, row, Difference("list of calls", due or None, found))


# Threads, and what is left over


def _thread(e: RowEvidence, contents: Contents, lane: list[Message]) -> Iterator[_Fault]:
    prompt, scope = lane[0], lane[0].scope
    key, spawned = e.threads[scope], e.spawned.get(scope, [])
    if "thread titles" in e.rows.lacks or key is None:
        return
    if (ids := [thread["id"] for thread in spawned]) != [key]:
        said = f"Subagent {scope} has its rows in thread {key}, but the threads that name its "
        said += f"call in sourceToolCallId are: {', '.join(ids) or 'none'}."
        yield _Fault(THREAD_WRONG, "not-one-thread", prompt, said, [key], ids, scope)
        return
    thread = as_object(spawned[0].get("metadata")) | spawned[0]
    expected, sources = contents.of_thread(prompt.seq), _sources(e, prompt)
    is_cut = e.may_have_failed or e.was_stopped or not e.run.events_are_whole
    if lane[-1].kind == "report" or not is_cut:
        expected["status"] = "active"
    if sources and thread.get("sourceMessageId") not in sources:
        expected["sourceMessageId"] = sources[0]
    for column, value in expected.items():
        if (found := thread.get(column)) != value:
            said = f"Thread {key} has the {column} {quoted(found)}, not {quoted(value)}."
            yield _Fault(THREAD_WRONG, column, prompt, said, value, found, scope)


def _strays(e: RowEvidence, lane: list[Message]) -> Iterator[_Fault]:
    """These rows of a scope are not in its thread."""
    scope, row_of = lane[0].scope, e.tool_rows.row_of
    thread = e.threads[scope]
    for message in lane:
        for call_id in (None, *message.calls):
            row = row_of.get(call_id) if call_id else message.row
            found = row and (row.get("threadId") or None)
            is_home = found == thread and (found or scope == MAIN)
            if not row or is_home or (call_id and call_id in e.blamed):
                continue
            owner = "the main conversation" if scope == MAIN else f"subagent {scope}"
            place = "has no threadId, so it shows in the main conversation"
            place = f"is in thread {found}" if found else place
            said = f"The {row.get('role')} row {row['id']} belongs to {owner}, but {place}."
            code = THREAD_WRONG if found else SUBAGENT_ROW_IN_MAIN
            seq = e.shown.announcements[call_id][0].seq if call_id else None
            yield _Fault(code, "row-misplaced", message, said, thread, found, call_id, seq)


def _extra_rows(e: RowEvidence) -> Iterator[_Fault]:
    rows, row_of, announced = e.rows, e.tool_rows.row_of, e.shown.announcements
    owners = {message.row["id"]: message for message in e.messages if message.row}
    others = rows.messages.keys() - owners - {row_of[c]["id"] for c in announced if c in row_of}
    for (_, call), entry in e.tool_rows.entries.items() if others else ():
        if call in announced and call not in row_of:  # it lost its row, but still names it
            others.discard(as_text(entry.get("result_msg_id")))
    for key in filter(others.__contains__, rows.messages) if others else ():
        row = rows.messages[key]
        role, call_id = row.get("role"), as_text(row.get("tool_call_id"))
        if role == "tool":
            is_fair = call_id in e.blamed if call_id else rows.is_page or not rows.has_every_row
        else:  # it shows nothing
            is_fair = not (text_of(row) or any(map(row.get, ("reasoning", "tools", "error"))))
        # Without the table of threads, another thread may be one that the user made.
        is_elsewhere = row.get("threadId") and row["threadId"] not in e.threads.values()
        if not (is_fair or (is_elsewhere and "thread titles" in rows.lacks)):
            holds = f"the {_name_call(e, call_id)}" if call_id else excerpt(text_of(row))
            said = f"The {role} row {key} holds {holds}, but the events call for no such row."
            owner = owners.get(as_text(row.get("parentId")))
            cause, seq = "tool-row" if role == "tool" else "message", len(e.run.lines) - 1
            fault = _Fault(ROW_EXTRA, cause, owner or e.main[-1], said, found=text_of(row))
            yield fault if owner else fault._replace(seq=seq)


def _extra_threads(e: RowEvidence) -> Iterator[_Fault]:
    for source, threads in e.spawned.items():
        for thread in threads if source not in e.lanes else ():
            is_ours = thread.get("type") == "isolation"  # users make threads of other types
            if is_ours and thread["id"] not in e.threads.values():
                said = f"Thread {thread['id']} belongs to no subagent of the events."
                seq = len(e.run.lines) - 1
                yield _Fault(THREAD_WRONG, "no-subagent", e.main[-1], said, found=source, seq=seq)


def _lost_writes(e: RowEvidence) -> Iterator[_Fault]:
    run = e.run
    if run.export or not run.executor or run.match.misplaced:
        return
    for write in {write.row_id: write for write in run.executor.lost_writes}.values():
        seq, fields = write.seq or 0, list(write.patch)
        if not ("error" in fields and seq in e.shown.terminals and _may_lose_error(e, seq)):
            said = (
                f"The update of {', '.join(fields)} on {write.row_id} runs before that row "
                "exists, so it is lost from the database."
            )
            cause = "error" if "error" in fields else "update"
            yield _Fault(WRITE_LOST, cause, e.main[-1], said, fields, seq=seq)


def _may_lose_error(e: RowEvidence, seq: int) -> bool:
    # Without an exit record, or for a CLI that stays open, the replay assumes exit 0. A CLI that
    # fails may exit otherwise, and the app then saves the error by another route.
    if e.run.ending != "completed" and (not e.run.exit.recorded or e.facts.stays_open):
        return True
    # Losing an error that the wire never reported is no second fault.
    said = {as_text(e.data(seq).get(key)) for key in ("message", "stderr")}
    is_made_up = all(retry.detail not in said for retry in e.facts.retries)
    return is_made_up and e.run.ending in ("completed", "interrupted")


# From faults to findings


def _without_consequences(e: RowEvidence, faults: list[_Fault]) -> list[_Fault]:
    """One mistake often spoils several rows. Only the fault that is nearest to it stays."""

    def owners(code: Code, *causes: str) -> set[Message]:
        return {f.owner for f in faults if f.code is code and (not causes or f.cause in causes)}

    # What has no row of its own lands in the row beside it, or in the main conversation.
    homeless = owners(ROW_MISSING) | owners(THREAD_WRONG, "no-rows")
    pairs = (pair for lane in e.lanes.values() for pair in pairwise(lane))
    crowded = {message for pair in pairs if homeless.intersection(pair) for message in pair}
    crowded |= {message_at(e.main, m.seq) for m in homeless if m.scope != MAIN}
    split = {message.scope for message in owners(THREAD_WRONG, "not-one-thread")}
    leaked = {message.scope for message in owners(SUBAGENT_ROW_IN_MAIN)}
    doubled, unfilled = owners(ROW_EXTRA, "tool-row"), owners(TOOL_ROW_UNFILLED)
    unsignalled = owners(ROW_WRONG, "wake-up signal")
    misplaced = {f.cause for f in faults if f.code is ROW_WRONG and not f.severity}
    writes = e.run.executor.lost_writes if e.run.executor and not e.run.export else ()
    lost = {"text" if key == "content" else key for write in writes for key in write.patch}

    def follows(fault: _Fault) -> bool:
        code, cause, owner = fault[:3]
        if owner.scope in split:
            return cause != "not-one-thread"
        if code is ROW_WRONG:
            is_gain = fault.found is not None
            return (
                cause in lost
                or (is_gain and owner in (unfilled if fault.call_id else crowded))
                or (cause == "list of calls" and owner in doubled)
                or (cause == "usage" and bool(fault.severity) and cause in misplaced)
            )
        return (
            (code is TOOL_ROW_UNFILLED and owner in doubled)
            or (code is CHAIN_BROKEN and owner in unsignalled)
            or (code is ROW_MISSING and owner.scope in leaked)
        )

    return [fault for fault in faults if not follows(fault)]


def _seq_of(fault: _Fault) -> int:
    return fault.owner.seq if fault.seq is None else fault.seq


def _findings(e: RowEvidence, faults: list[_Fault]) -> Iterator[Finding]:
    placed = [seq for seq, line in enumerate(e.run.lines) if line]
    for fault in faults:
        code, cause, _, said, expected, found, call_id, _, severity, line = fault
        if placed and not line:  # an event without a line takes the next one's, or the last
            line = e.run.lines[placed[min(bisect_left(placed, _seq_of(fault)), len(placed) - 1)]]
        hint = code.hint
        if e.is_indirect and code in (ROW_WRONG, ROW_MISSING, ROW_EXTRA):
            hint += " The app's adapter may differ from the replay: load its dump to be sure."
        finding = code.at(line, said, call_id=call_id, severity=severity, hint=hint, cause=cause)
        yield finding._replace(expected=expected, found=found)


def _folded(findings: Iterator[Finding]) -> Iterator[Finding]:
    """Faults of one cause become one finding, at the first of them."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.code, finding.cause, finding.severity), []).append(finding)
    for first, *others in groups.values():
        also = tuple(other.line for other in others)
        lines = list(dict.fromkeys(filter(None, (first.line, *also))))
        more = (also_at(lines) or f" There are {len(also)} more like it.") if also else ""
        yield first._replace(message=first.message + more, also=also)
