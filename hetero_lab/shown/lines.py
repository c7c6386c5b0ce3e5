"""The raw line behind each event of a stream that does not say. Unknown stays None."""

from bisect import bisect_right
from itertools import accumulate

from hetero_lab.shown.chat import call_id_of
from hetero_lab.shown.match import Match
from hetero_lab.shown.text import TextMatch
from hetero_lab.wire.facts import MAIN, Passage

_LEAD_INS = ("stream_end", "visible_output_end")


def align(match: Match) -> dict[int, int]:
    """Lines by `seq`."""
    lines: dict[int, int] = {}
    for text in match.texts.values():
        _align_chunks(text, lines)
    _align_calls(match, lines)
    _align_steps(match, lines)
    _align_terminals(match, lines)
    events = match.shown.events
    for seq in reversed(range(len(events) - 1)):
        event, following = events[seq], events[seq + 1]
        leads_in = event["type"] in _LEAD_INS or event["data"].get("phase") == "result_usage"
        ends_something = following["type"] not in ("stream_chunk", "tool_result", "tool_start")
        if leads_in and ends_something and seq + 1 in lines:
            lines[seq] = lines[seq + 1]
    return lines


def _align_chunks(text: TextMatch, lines: dict[int, int]) -> None:
    starts = [span.start for span in text.spans]
    piece_ends: dict[Passage, list[int]] = {}
    for seq, chunk, end in zip(text.chunks.seqs, text.chunks.texts, text.ends, strict=True):
        first = end - len(chunk.lstrip() or chunk)
        last = end - len(chunk) + len(chunk.rstrip() or chunk) - 1
        index = bisect_right(starts, last) - 1
        if not chunk or index < 0:
            continue
        start, stop, passage, offset = text.spans[index]
        if start <= first and last < stop:
            if passage not in piece_ends:
                piece_ends[passage] = list(accumulate(map(len, passage.pieces)))
            lines[seq] = passage.lines[bisect_right(piece_ends[passage], offset + last - start)]


def _align_calls(match: Match, lines: dict[int, int]) -> None:
    facts, events = match.facts, match.shown.events
    first_listed = {(found[0].seq, call_id) for call_id, found in match.shown.announcements.items()}
    for seq, event in enumerate(events):
        kind = event["type"]
        if kind not in ("tool_start", "tool_result", "tool_end", "stream_chunk"):
            continue
        call_id = call_id_of(event["data"])
        if call_id is None:
            continue
        call, other = facts.calls.get(call_id), facts.other_items.get(call_id)
        line = None
        if kind == "tool_start" or (seq, call_id) in first_listed:
            line = call.line if call else other.line if other else None
        elif kind == "tool_result" and call and call.name != "todo_list":  # which may be held back
            line = call.result_line
        elif (kind == "tool_result" and other and events[seq - 1]["type"] == "tool_start") or (
            kind == "tool_end" and events[seq - 1]["type"] == "tool_result"
        ):
            line = lines.get(seq - 1)
        if kind == "tool_end" and not line and call and "payload" in event["data"]:
            line = call.result_line if call.name != "todo_list" else None
        if line:
            lines[seq] = line


def _align_steps(match: Match, lines: dict[int, int]) -> None:
    facts, events = match.facts, match.shown.events
    steps = {step.message_id: step for step in facts.steps if step.scope == MAIN}
    first_lines = {step.first_line for step in facts.steps if step.message_id is None}
    openings = []
    for seq, event in enumerate(events):
        if event["type"] != "stream_start":
            continue
        message_id = event["data"].get("messageId")
        if isinstance(message_id, str):
            if step := steps.get(message_id):
                lines[seq] = step.first_line
        elif not event["data"].get("newStep"):
            openings.append(seq)
        elif lines.get(seq + 1) in first_lines:
            lines[seq] = lines[seq + 1]
    if len(openings) == len(facts.openings):
        lines.update(zip(openings, facts.openings, strict=True))
    for bubble in match.lane(MAIN).bubbles:
        step = steps.get(bubble.message_id) if bubble.message_id else None
        if bubble.usage and step and step.usage:
            seq, usage = bubble.usage
            if usage.get("totalOutputTokens") == step.usage.output_tokens:
                lines[seq] = step.usage.line


def _align_terminals(match: Match, lines: dict[int, int]) -> None:
    if len(match.shown.terminals) != len(match.facts.terminals):
        return
    for seq, terminal in zip(match.shown.terminals, match.facts.terminals, strict=True):
        event = match.shown.events[seq]
        said = (event["data"].get(key) for key in ("message", "stderr"))
        if event["type"] == "agent_runtime_end":
            lines[seq] = terminal.line
        elif terminal.text and terminal.text in said:
            lines[seq] = terminal.first_said or terminal.line
