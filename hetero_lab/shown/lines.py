"""The raw line behind each event of a stream that does not say. Unknown stays None."""

from bisect import bisect_right
from itertools import accumulate

from hetero_lab.shown.events import MessageStart, ToolEnd, ToolUpdate, Usage
from hetero_lab.shown.likeness import quotes
from hetero_lab.shown.match import Match
from hetero_lab.shown.text import TextMatch
from hetero_lab.shown.turns import pair_ends, turns_of
from hetero_lab.wire.facts import MAIN, Passage


def align(match: Match) -> dict[int, int]:
    """Lines by `seq`."""
    lines: dict[int, int] = {}
    for text in match.texts.values():
        _align_chunks(text, lines)
    _align_calls(match, lines)
    _align_steps(match, lines)
    _align_ends(match, lines)
    # An event that only prepares the start or end of a message comes of the same line.
    shown = match.shown
    totals = {seq for seq, usage in shown.all(Usage) if usage.of == "turn"}
    edges = {*shown.terminals, *(seq for seq, _ in shown.all(MessageStart))}
    for seq in sorted({*shown.silent, *totals} - lines.keys(), reverse=True):
        if seq + 1 in edges and seq + 1 in lines:
            lines[seq] = lines[seq + 1]
            edges.add(seq)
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
    shown, others = match.shown, match.item_of
    for call, (_, announced, results) in match.joined.items():
        lines.update((seq, call.line) for seq, _ in announced[:1])
        if call.result_line and not call.is_optional:  # else it may be held back
            lines.update((seq, call.result_line) for seq, _ in results[:1])
    for call_id, item in others.items():
        lines.update((seq, item.line) for seq, _ in shown.announcements.get(call_id, [])[:1])
    starts = {seq: update.id for seq, update in shown.all(ToolUpdate)}
    for seq, call_id in starts.items():
        if origin := match.call_of.get(call_id) or others.get(call_id):
            lines.setdefault(seq, origin.line)
    for call_id in others.keys() & shown.results.keys():
        for seq, _ in shown.results[call_id]:
            if starts.get(seq - 1) == call_id:
                lines[seq] = lines[seq - 1]
    for seq, end in shown.all(ToolEnd):
        answers, ended = shown.results.get(end.id, []), match.call_of.get(end.id)
        if answers and answers[-1].seq == seq - 1 and seq - 1 in lines:
            lines[seq] = lines[seq - 1]
        elif ended and ended.result_line and not ended.is_optional:
            lines[seq] = ended.result_line


def _align_steps(match: Match, lines: dict[int, int]) -> None:
    facts = match.facts
    steps = {step.message_id: step for step in facts.steps if step.scope == MAIN}
    first_lines = {step.first_line for step in facts.steps if step.message_id is None}
    openings = []
    for seq, start in match.shown.all(MessageStart):
        if start.id is not None:
            if step := steps.get(start.id):
                lines[seq] = step.first_line
        elif not start.opens:
            openings.append(seq)
        elif lines.get(seq + 1) in first_lines:
            lines[seq] = lines[seq + 1]
    if len(openings) == len(facts.openings):
        lines.update(zip(openings, facts.openings, strict=True))
    for bubble in match.lane(MAIN).bubbles:
        step = steps.get(bubble.message_id) if bubble.message_id else None
        if bubble.usage and step and step.usage:
            seq, usage = bubble.usage
            if usage.output_tokens == step.usage.output_tokens:
                lines[seq] = step.usage.line


def _align_ends(match: Match, lines: dict[int, int]) -> None:
    for turn, (seq, end) in pair_ends(match, turns_of(match.facts)).of_turn.items():
        terminal = turn.terminal
        if terminal and end.outcome not in ("failed", "waiting"):
            lines[seq] = terminal.line
        elif terminal and terminal.text and quotes(end.message or "", terminal.text):
            is_error_line = any(error.line == terminal.first_said for error in match.facts.errors)
            lines[seq] = (terminal.first_said if is_error_line else None) or terminal.line
