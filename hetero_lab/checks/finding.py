"""A finding is what a check reports."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from hetero_lab.wire.facts import MAIN, Call, Step

Layer = Literal["raw", "adapter", "persistence", "dispatch"]
Severity = Literal["error", "warning", "info"]

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # the gravest first
PIPELINE: tuple[Layer, ...] = ("raw", "adapter", "persistence")

_CODES: dict[str, "Code"] = {}
_LINES_LISTED = 5


class Finding(NamedTuple):
    layer: Layer
    severity: Severity
    code: str
    line: int | None
    message: str
    hint: str
    call_id: str | None = None
    # Tells apart the faults that share a code. It has no ids, texts or numbers, and never changes.
    cause: str = ""
    expected: Any = None  # what the layer to the left says, as JSON data
    found: Any = None  # what this layer has instead
    also: tuple[int | None, ...] = ()  # the lines of the like findings that are folded into it


@dataclass(frozen=True)
class Code:
    """One kind of finding. `docs/findings.md` is generated from these."""

    name: str
    layer: Layer
    severity: Severity
    when: str
    hint: str
    most_listed: int = 5  # of like errors; more are folded into one finding

    def __post_init__(self) -> None:
        _CODES[self.name] = self

    def at(
        self,
        line: int | None,
        message: str,
        *,
        call_id: str | None = None,
        severity: Severity | None = None,
        hint: str | None = None,
        cause: str = "",
        expected: Any = None,
        found: Any = None,
    ) -> Finding:
        return Finding(
            self.layer,
            severity or self.severity,
            self.name,
            line or None,
            message,
            hint or self.hint,
            call_id,
            cause,
            expected,
            found,
        )


def folded(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Like warnings become one finding, and so do many like errors."""
    groups: dict[tuple[str, Severity, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.code, finding.severity, finding.cause), []).append(finding)
    for (code, severity, _), like in groups.items():
        if len(like) <= (_CODES[code].most_listed if severity == "error" else 1):
            yield from like
        else:
            first = min(like, key=lambda finding: finding.line or 0)
            lines = sorted({finding.line or 0 for finding in like})
            also = tuple(finding.line for finding in like if finding is not first)
            yield first._replace(message=first.message + also_at(lines), also=also)


def has_general_hint(finding: Finding) -> bool:
    return finding.hint == _CODES[finding.code].hint


def also_at(lines: Sequence[int]) -> str:
    """Return a sentence that lists all lines but the first."""
    others = lines[1:]
    if not others:
        return ""
    listed = ", ".join(map(str, others[:_LINES_LISTED]))
    more = f" and {len(others) - _LINES_LISTED} more" if len(others) > _LINES_LISTED else ""
    return f" The same happens on line{'s' if len(others) > 1 else ''} {listed}{more}."


def name_step(step: Step) -> str:
    where = "" if step.scope == MAIN else f" of subagent {step.scope}"
    return f"step {step.number}{where}" + (f" ({step.message_id})" if step.message_id else "")


def name_call(call: Call) -> str:
    return f"{call.name or 'tool'} call {call.id}"
