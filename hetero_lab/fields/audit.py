"""A classifier tested against the truth, before it is written."""

from dataclasses import dataclass

import polars as pl

from hetero_lab._util.terminal import safe
from hetero_lab.fields.rules import Cases, Rule, evaluate, expression, paths_in

_OUTCOMES = (
    (True, True, "hit"),
    (True, False, "false alarm"),
    (False, True, "miss"),
    (False, False, "rightly quiet"),
)
_MISFIRES_LISTED = 10


@dataclass(frozen=True)
class Audit:
    table: pl.DataFrame  # fired, truth, outcome, count
    misfires: pl.DataFrame  # session, line, fired, truth
    unit: str  # what is counted: "events" or "sessions"

    @property
    def summary(self) -> str:
        hits, false_alarms, misses, _ = self.table["count"]
        if not (total := self.table["count"].sum()):
            return f"Nothing was tested: `where` holds for none of the {self.unit}."
        untested = " The truth holds nowhere here, so a miss could not have shown."
        verdict = f"The rule misfires on {false_alarms + misses:,} of {total:,} {self.unit}."
        return verdict if hits + misses else verdict + untested

    def describe(self, most: int | None = None) -> str:
        hits, false_alarms, misses, quiet = self.table["count"]
        lines = [
            self.summary,
            f"{'':8}{'truth':>10}{'not truth':>11}",
            f"{'fired':8}{hits:>10,}{false_alarms:>11,}",
            f"{'quiet':8}{misses:>10,}{quiet:>11,}",
        ]
        for session, line, fired, _ in self.misfires[:most].iter_rows():
            place = f"{session}:{line}" if line else session
            lines.append(safe(f"{'false alarm' if fired else 'miss'}: {place}"))
        if most and len(self.misfires) > most:
            lines.append(f"… and {len(self.misfires) - most:,} more misfires")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.describe(_MISFIRES_LISTED)


def audit(cases: Cases, rule: Rule, truth: Rule, where: Rule | None) -> Audit:
    fired, true, counted = evaluate(cases, rule=rule, truth=truth, where=where)
    table = pl.DataFrame(
        [(f, t, name, (counted & (fired == f) & (true == t)).sum()) for f, t, name in _OUTCOMES],
        {"fired": pl.Boolean, "truth": pl.Boolean, "outcome": pl.String, "count": pl.Int64},
        orient="row",
    )
    wrong = (counted & (fired != true)).arg_true()
    misfires = cases.places(wrong, paths_in(expression(rule))).with_columns(
        fired=fired.gather(wrong), truth=true.gather(wrong)
    )
    return Audit(table, misfires, "events" if cases.at == "event" else "sessions")
