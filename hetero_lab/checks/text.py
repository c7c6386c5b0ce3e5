"""All text and reasoning must be shown once, in its own scope."""

from bisect import bisect_left
from collections.abc import Iterator

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call, name_step
from hetero_lab.checks.steps import ORDER_WRONG
from hetero_lab.shown.likeness import plain
from hetero_lab.shown.match import Misplaced
from hetero_lab.shown.text import Mismatch, line_at
from hetero_lab.wire.facts import MAIN, Call, Passage, Voice

TEXT_DUPLICATED = Code(
    "text-duplicated",
    "adapter",
    "error",
    "Text or reasoning is shown more often than the wire has it, or the wire does not have it.",
    "A CLI often prints a text twice: in pieces, and then whole. Remember what the pieces said, "
    "and emit only the rest.",
)
TEXT_LOST = Code(
    "text-lost",
    "adapter",
    "error",
    "Text or reasoning of a complete message is never shown, or is changed.",
    "Check what the adapter returns for this line, and whether it removes too much when it "
    "removes duplicates.",
)
SUBAGENT_LEAK = Code(
    "subagent-leak",
    "adapter",
    "error",
    "A subagent's content is shown in the main conversation, or the reverse.",
    "Pass on the scope of every line.",
)

_NOTICE_WORDING = 60  # an app may put this many characters of its own around the CLI's words


def check_text(evidence: Evidence) -> Iterator[Finding]:
    mismatches = [
        (voice, mismatch)
        for (_, voice), text in evidence.match.texts.items()
        for mismatch in text.mismatches
    ]
    # Text that is missing in one place and spare in another is one fault.
    lost = {m.missing.strip(): m for _, m in mismatches if m.missing and not m.extra}
    moved = set()
    for voice, mismatch in mismatches:
        if mismatch.missing:
            continue
        if (source := lost.pop(mismatch.extra.strip(), None)) and source.passage:
            moved.add(source)
            yield _moved(source.passage, source.offset, mismatch.extra, voice)
        else:
            yield from _spare(evidence, voice, mismatch)
    for _, mismatch in mismatches:
        if mismatch not in moved:
            yield from _lost(evidence, mismatch)
    yield from _retracted(evidence)
    yield from _error_echoed(evidence)


def _moved(passage: Passage, offset: int, text: str, shown_as: Voice) -> Finding:
    line, voice = line_at(passage, offset), passage.voice
    subject = f"In {name_step(passage.step)}, the {voice} {excerpt(text)} is shown"
    if shown_as == voice:
        message = f"{subject} in another place than the wire has it."
        return ORDER_WRONG.at(line, message, cause=voice)
    return TEXT_LOST.at(
        line,
        f"{subject} as {shown_as}.",
        hint="Keep reasoning and text apart.",
        cause=f"{voice} as {shown_as}",
        expected=text,
        found="",
    )


def _spare(evidence: Evidence, voice: Voice, mismatch: Mismatch) -> Iterator[Finding]:
    passage, offset, _, extra, seq = mismatch
    is_twice = passage is not None and extra in passage.text
    if not is_twice and _is_notice(evidence, extra, seq or 0):
        return
    if passage is None:
        message = f"The {voice} {excerpt(extra)} is shown where the wire has none."
        line = evidence.line_near(seq or 0)
    else:
        line = passage.block_line if extra == passage.text.strip() else evidence.lines[seq or 0]
        line = line or line_at(passage, offset)
        how = "twice" if is_twice else "on top of what the wire has"
        message = f"In {name_step(passage.step)}, the {voice} {excerpt(extra)} is shown {how}."
    yield TEXT_DUPLICATED.at(
        line,
        message,
        hint=None if is_twice else "Show only the model's words as its text.",
        cause=f"{voice} {'twice' if is_twice else 'invented'}",
        expected=passage and passage.text,
        found=extra,
    )


def _retracted(evidence: Evidence) -> Iterator[Finding]:
    spans = (span for text in evidence.match.texts.values() for span in text.spans)
    for passage in {s.passage: None for s in spans if s.passage.step.state == "retracted"}:
        yield TEXT_DUPLICATED.at(
            passage.line,
            f"The CLI retracts {name_step(passage.step)}, but its {passage.voice} "
            f"{excerpt(passage.text)} stays in the chat.",
            severity="warning",
            hint="Take a retracted message out of the chat.",
            cause="retracted",
        )


def _error_echoed(evidence: Evidence) -> Iterator[Finding]:
    ends = {turn: end for turn, (_, end) in evidence.ends.of_turn.items() if end.repeats_text}
    for passage in (
        {span.passage: None for span in evidence.match.texts[MAIN, "text"].spans} if ends else ()
    ):
        end = passage.step.turn and ends.get(passage.step.turn)
        if end and passage.step.state == "synthetic" and plain(passage.text) == plain(end.message):
            yield TEXT_DUPLICATED.at(
                passage.line,
                f"The error {excerpt(passage.text)} is shown twice: as text, and as the error.",
                severity="warning",
                hint="The CLI prints a failure as a message too. Have the app clear that text.",
                cause="echo",
            )


def _is_notice(evidence: Evidence, extra: str, seq: int) -> bool:
    """An app may show the CLI's own warnings and errors as text, and mark notices of its own."""
    if seq in evidence.match.shown.notices:
        return True
    said = plain(extra)
    nearby = {incident.detail for incident in evidence.incidents_near(evidence.line_near(seq))}
    for words in sorted(map(plain, nearby), key=len, reverse=True):
        if said in words and len(said) > _NOTICE_WORDING // 4:
            return True
        said = said.replace(words[:-1], "")
    return said != plain(extra) and len(said) <= _NOTICE_WORDING


def _lost(evidence: Evidence, mismatch: Mismatch) -> Iterator[Finding]:
    passage, offset, missing, extra, _ = mismatch
    if passage and missing and evidence.owes_content(passage, line := line_at(passage, offset)):
        fate = f"is shown as {excerpt(extra)}" if extra else "is never shown"
        yield TEXT_LOST.at(
            line,
            f"In {name_step(passage.step)}, the {passage.voice} {excerpt(missing)} {fate}.",
            severity="warning" if not extra and _may_be_abandoned(evidence, passage) else None,
            hint="Pass each piece on as it is, and decode it as UTF-8." if extra else None,
            cause=f"{passage.voice} {'changed' if extra else 'lost'}",
            expected=missing,
            found=extra,
        )


def _may_be_abandoned(evidence: Evidence, passage: Passage) -> bool:
    """Where the wire marks no messages, text just before an error may be of a failed attempt."""
    if not passage.step.is_inferred:
        return False
    after = (passage.block_line or passage.lines[-1]) + 1
    end = passage.step.turn and passage.step.turn.end
    if end and end.text and end.ending != "completed" and after in (end.line, end.first_said):
        return True
    retries = evidence.match.facts.retries
    at = bisect_left(retries, after, key=lambda retry: retry.line)
    return at < len(retries) and retries[at].line == after


def subagent_leak(evidence: Evidence) -> Iterator[Finding]:
    leaks: dict[object, list[Misplaced]] = {}
    for leak in sorted(evidence.match.misplaced, key=lambda leak: leak.content.line):
        step = leak.content.step
        # In an app with threads, the whole thread has one cause.
        part = step.scope if evidence.expresses("subagents") else step
        leaks.setdefault((part, leak.shown_in), []).append(leak)
    for found in leaks.values():
        (first, shown_in), home = found[0], found[0].content.step.scope
        what = name_call(first) if isinstance(first, Call) else f"text {excerpt(first.text)}"
        others = len({leak.content for leak in found}) - 1
        more = f", and so are {others} more of its calls and texts" if others else ""
        yield SUBAGENT_LEAK.at(
            first.line,
            f"The {what} of {_name_scope(home)} is shown in {_name_scope(shown_in)}{more}.",
            call_id=first.id if isinstance(first, Call) else None,
            cause="into main" if shown_in == MAIN else "into a subagent",
            expected=home,
            found=shown_in,
        )


def _name_scope(scope: str) -> str:
    return "the main conversation" if scope == MAIN else f"subagent {scope}"
