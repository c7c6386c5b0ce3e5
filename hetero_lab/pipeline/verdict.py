"""The answer to "what broke, and where?" for one session."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hetero_lab.checks.finding import PIPELINE, SEVERITIES, Finding, Layer
from hetero_lab.pipeline.setup import Origin

_LOOSE_ENDS = ("no-ending", "tool-unanswered")
_LAYERS = (*PIPELINE, "dispatch")


def in_reading_order(findings: Iterable[Finding]) -> list[Finding]:
    """Errors first, the leftmost layer first, then by line."""
    return sorted(
        findings, key=lambda f: (SEVERITIES.index(f.severity), _LAYERS.index(f.layer), f.line or 0)
    )


class LayerVerdict(NamedTuple):
    layer: Layer
    origin: Origin
    errors: int

    def __str__(self) -> str:
        name = self.layer.capitalize()
        if self.origin == "not checked" and not self.errors:
            return f"{name} not checked"
        origin = "" if self.origin in ("trace", "not checked") else f" ({self.origin})"
        return f"{name}{origin} " + (f"✗ {self.errors}" if self.errors else "✓")


class Verdict(NamedTuple):
    layers: tuple[LayerVerdict, ...]
    first_error: Finding | None
    loose_end: Finding | None  # on the wire: it explains a spinner although every layer holds

    @classmethod
    def of(
        cls, findings: Sequence[Finding], *, raw: Origin, adapter: Origin, persistence: Origin
    ) -> "Verdict":
        """`findings` are in reading order."""
        errors = [f for f in findings if f.severity == "error" and f.layer in PIPELINE]
        layers = tuple(
            LayerVerdict(layer, origin, sum(error.layer == layer for error in errors))
            for layer, origin in zip(PIPELINE, (raw, adapter, persistence), strict=True)
        )
        loose = (f for code in _LOOSE_ENDS for f in findings if f.code == code)
        loose_end = next(loose, None)
        return cls(layers, errors[0] if errors else None, loose_end)

    @property
    def broken_layer(self) -> Layer | None:
        return self.first_error.layer if self.first_error else None

    @property
    def status(self) -> str:
        if self.first_error:
            return "broken"
        unchecked = any(layer.origin == "not checked" for layer in self.layers)
        return "not checked" if unchecked else "holds"

    @property
    def strip(self) -> str:
        return " ── ".join(map(str, self.layers))

    @property
    def headline(self) -> str:
        if error := self.first_error:
            where = f", line {error.line}" if error.line else ""
            return f"{error.layer}{where}: {' '.join(error.message.splitlines()[:2])}"
        raw, adapter, _ = self.layers
        if raw.origin == "not checked":
            return "Not checked: there are no wire facts for this kind of trace."
        if adapter.origin == "not checked":
            return "Adapter and persistence not checked: there is no adapter for this agent."
        if self.loose_end:
            return f"All three layers hold. {self.loose_end.message}"
        holds = "All three layers hold. If the chat still looks wrong, look at UI hydration next"
        if adapter.origin == "built-in replay":
            return f"{holds}, or load what the app really did (adapted, rows)."
        return f"{holds}."
