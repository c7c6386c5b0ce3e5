"""Text and reasoning: all of it, once, in its own scope."""

from collections.abc import Iterator

from hetero_lab._util.values import excerpt
from hetero_lab.checks.evidence import Evidence
from hetero_lab.checks.finding import Code, Finding, name_call, name_step
from hetero_lab.shown.match import Misplaced
from hetero_lab.shown.text import line_at
from hetero_lab.wire.facts import MAIN, Call

TEXT_DUPLICATED = Code(
    "text-duplicated",
    "adapter",
    "error",
    "Text or reasoning is shown more often than the wire has it.",
    "The whole block follows its deltas. Keep what the deltas said for each message id, "
    "and emit only the rest.",
)
TEXT_LOST = Code(
    "text-lost",
    "adapter",
    "error",
    "Text or reasoning of a complete message is never shown.",
    "Check what the adapter returns for this line, and whether its de-duplication of deltas "
    "against whole blocks takes too much.",
)
SUBAGENT_LEAK = Code(
    "subagent-leak",
    "adapter",
    "error",
    "Content is shown outside its scope: a subagent's in the main bubble, or the reverse.",
    "Every chunk and tool event of a line with parent_tool_use_id needs "
    "data.subagent.parentToolCallId, and no other may have it.",
)


def text_duplicated(evidence: Evidence) -> Iterator[Finding]:
    for (_, voice), text in evidence.match.texts.items():
        for passage, offset, missing, extra, seq in text.mismatches:
            if not extra or missing:
                continue
            line = evidence.lines[seq] if seq is not None else None
            if passage is None:
                yield TEXT_DUPLICATED.at(
                    evidence.line_near(seq or 0),
                    f"The {voice} {excerpt(extra)} is shown where the wire has none.",
                )
                continue
            is_whole = extra == passage.text.strip()
            line = (passage.block_line if is_whole else line) or line_at(passage, offset)
            how = "twice" if extra in passage.text else "on top of what the wire has"
            yield TEXT_DUPLICATED.at(
                line, f"In {name_step(passage.step)}, the {voice} {excerpt(extra)} is shown {how}."
            )


def text_lost(evidence: Evidence) -> Iterator[Finding]:
    for (_, voice), text in evidence.match.texts.items():
        for passage, offset, missing, extra, _ in text.mismatches:
            if passage and missing and evidence.covers(line := line_at(passage, offset)):
                fate = f"is shown as {excerpt(extra)}" if extra else "is never shown"
                yield TEXT_LOST.at(
                    line, f"In {name_step(passage.step)}, the {voice} {excerpt(missing)} {fate}."
                )


def subagent_leak(evidence: Evidence) -> Iterator[Finding]:
    leaks: dict[tuple[str, str], list[Misplaced]] = {}
    for leak in sorted(evidence.match.misplaced, key=lambda leak: leak.content.line):
        leaks.setdefault((leak.content.step.scope, leak.shown_in), []).append(leak)
    for (home, shown_in), found in leaks.items():
        first = found[0].content
        what = name_call(first) if isinstance(first, Call) else f"text {excerpt(first.text)}"
        others = len({leak.content for leak in found}) - 1
        more = f", and so are {others} more of its calls and texts" if others else ""
        yield SUBAGENT_LEAK.at(
            first.line,
            f"The {what} of {_name_scope(home)} is shown in {_name_scope(shown_in)}{more}.",
            call_id=first.id if isinstance(first, Call) else None,
        )


def _name_scope(scope: str) -> str:
    return "the main conversation" if scope == MAIN else f"subagent {scope}"
