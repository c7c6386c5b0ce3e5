"""What a check reports."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from hetero_lab.wire.facts import MAIN, Call, Step

Layer = Literal["raw", "adapter", "persistence", "dispatch"]
Severity = Literal["error", "warning", "info"]

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # the gravest first
PIPELINE: tuple[Layer, ...] = ("raw", "adapter", "persistence")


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


@dataclass(frozen=True)
class Code:
    """One kind of finding. `docs/findings.md` is generated from these."""

    name: str
    layer: Layer
    severity: Severity
    when: str
    hint: str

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


def name_step(step: Step) -> str:
    where = "" if step.scope == MAIN else f" of subagent {step.scope}"
    return f"step {step.number}{where}" + (f" ({step.message_id})" if step.message_id else "")


def name_call(call: Call) -> str:
    return f"{call.name or 'tool'} call {call.id}"
