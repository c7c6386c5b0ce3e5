"""All text and reasoning must be shown once, in its own scope."""

from collections.abc import Iterator

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call, name_step
from hetero_lab.shown.likeness import plain
from hetero_lab.shown.match import Misplaced
from hetero_lab.shown.text import line_at
from hetero_lab.wire.facts import MAIN, Call, Passage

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


def text_duplicated(evidence: Evidence) -> Iterator[Finding]:
    for (_, voice), text in evidence.match.texts.items():
        for passage, offset, missing, extra, seq in text.mismatches:
            is_twice = passage is not None and extra in passage.text
            if not extra or missing or (not is_twice and _is_notice(evidence, extra, seq)):
                continue
            line = evidence.lines[seq] if seq is not None else None
            if passage is None:
                message = f"The {voice} {excerpt(extra)} is shown where the wire has none."
                line, cause = evidence.line_near(seq or 0), "invented"
            else:
                is_whole = extra == passage.text.strip()
                line = (passage.block_line if is_whole else line) or line_at(passage, offset)
                how = "twice" if is_twice else "on top of what the wire has"
                message = (
                    f"In {name_step(passage.step)}, the {voice} {excerpt(extra)} is shown {how}."
                )
                cause = "twice" if is_twice else "invented"
            yield TEXT_DUPLICATED.at(
                line,
                message,
                cause=f"{voice} {cause}",
                expected=passage and passage.text,
                found=extra,
            )
        for passage in {span.passage: None for span in text.spans}:
            if passage.step.state == "retracted":
                yield TEXT_DUPLICATED.at(
                    passage.line,
                    f"The CLI retracts {name_step(passage.step)}, but its {voice} "
                    f"{excerpt(passage.text)} stays in the chat.",
                    severity="warning",
                    hint="Take a retracted message out of the chat.",
                    cause="retracted",
                )


def error_echoed(evidence: Evidence) -> Iterator[Finding]:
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


def _is_notice(evidence: Evidence, extra: str, seq: int | None) -> bool:
    """An app may show the CLI's own warnings and errors as text, and mark notices of its own."""
    if seq in evidence.match.shown.notices:
        return True
    said = plain(extra)
    for words in evidence.cli_words:
        if said in words and len(said) > _NOTICE_WORDING // 4:
            return True
        said = said.replace(words[:-1], "")
    return said != plain(extra) and len(said) <= _NOTICE_WORDING


def text_lost(evidence: Evidence) -> Iterator[Finding]:
    for (_, voice), text in evidence.match.texts.items():
        for passage, offset, missing, extra, _ in text.mismatches:
            if not passage or not missing:
                continue
            line = line_at(passage, offset)
            if not evidence.owes_content(passage, line):
                continue
            fate = f"is shown as {excerpt(extra)}" if extra else "is never shown"
            yield TEXT_LOST.at(
                line,
                f"In {name_step(passage.step)}, the {voice} {excerpt(missing)} {fate}.",
                severity="warning" if not extra and _may_be_abandoned(evidence, passage) else None,
                cause=f"{voice} {'changed' if extra else 'lost'}",
                expected=missing,
                found=extra,
            )


def _may_be_abandoned(evidence: Evidence, passage: Passage) -> bool:
    """Where the wire marks no messages, text just before an error may be of a failed attempt."""
    if not passage.step.is_inferred:
        return False
    after, end = (
        (passage.block_line or passage.lines[-1]) + 1,
        passage.step.turn and passage.step.turn.end,
    )
    if end and end.text and end.ending != "completed" and after in (end.line, end.first_said):
        return True
    return any(retry.line == after for retry in evidence.match.facts.retries)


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
