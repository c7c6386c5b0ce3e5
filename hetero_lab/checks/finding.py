"""What a check reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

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
    ) -> Finding:
        return Finding(
            self.layer,
            severity or self.severity,
            self.name,
            line or None,
            message,
            hint or self.hint,
            call_id,
        )
