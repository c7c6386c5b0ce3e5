"""From a finding to a small scrubbed trace and a test that fails on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hetero_lab.checks.finding import Finding
from hetero_lab.errors import TraceError
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.pipeline.loading import Request
from hetero_lab.pipeline.setup import Setup
from hetero_lab.repro.destination import Destination
from hetero_lab.repro.disclose import scrub
from hetero_lab.repro.goal import Goal, SameFinding, SameWire
from hetero_lab.repro.regression import regression_test
from hetero_lab.repro.shrink import fewest_files, fewest_keys, fewest_lines
from hetero_lab.repro.specimen import Specimen, Trial
from hetero_lab.repro.structure import Structure
from hetero_lab.repro.target import choose, choose_range
from hetero_lab.sources.discovery import PathLike
from hetero_lab.sources.session import Session
from hetero_lab.terminal import safe
from hetero_lab.values import dumps

# These are about a boundary, which takes the steps on both sides of it.
_ACROSS_STEPS = ("step-missing", "step-extra", "tool-call-repeated", "usage-wrong")


@dataclass(frozen=True, repr=False)
class Fixture:
    """What was written. Read `kept` before sharing it."""

    session: str
    finding: str | None
    line: int | None  # of the finding, in the original trace
    folder: Path
    files: list[Path]
    test: Path | None
    command: str | None  # runs the test
    lines_before: int
    lines_after: int
    source_lines: list[int]  # the original line behind each line written
    kept: list[str]  # from the trace, because the finding depends on it
    stock_phrases: list[str]  # the CLI's own wording, which the allow-list keeps
    notes: list[str]

    def __repr__(self) -> str:
        place = f" at line {self.line}" if self.line else ""
        rows = [
            f"Fixture for {self.finding or 'a range'}{place} of {self.session}",
            f"Lines: {self.lines_before} → {self.lines_after}",
            f"Wrote {', '.join(path.name for path in self.files)} in {self.folder}",
        ]
        if self.kept:
            rows.append("Kept from the trace, as the finding depends on it. Check before sharing:")
            rows += (f"    {dumps(text)}" for text in self.kept)
        else:
            rows.append("None of your text was kept.")
        if self.stock_phrases:
            rows.append(f"The CLI's own wording stays: {', '.join(map(dumps, self.stock_phrases))}")
        rows += self.notes
        if self.command:
            rows.append(f"Run the test: {self.command}")
        return safe("\n".join(rows))


def write_fixture(
    request: Request,
    corpus: Corpus,
    code: str | None,
    out: PathLike | None,
    *,
    line: int | None,
    lines: tuple[int, int] | None,
    overwrite: bool,
    say: Callable[[str], object] = lambda stage: None,
) -> Fixture:
    session, found = (
        choose_range(corpus, code, line, lines) if lines else choose(corpus, code, line)
    )
    code = found.code if found else code
    folder = Path(out).expanduser() if out else Path("fixtures", code or "lines")
    destination = Destination(folder, session, overwrite=overwrite)
    setup = replace(corpus.setup, agent_type=None, dumps={}, exports={})
    whole = Trial(Specimen.of(session, corpus.setup.agent_type), setup)
    lines_before = max((entry.line for entry in whole.specimen.entries), default=0)
    from_app = found is not None and _is_from_app(found, session, corpus.setup, whole)
    notes = []
    goal: Goal
    if found and not from_app and not lines:
        say(f"Shrinking {lines_before} lines…")
        run, goal = _same_finding(whole, setup, found)
        specimen = fewest_lines(run, goal)
    else:
        specimen, goal = _excerpt(whole, setup, code, found, lines, from_app=from_app)
        notes.append(_about_excerpt(goal, code, from_app=from_app))
    say(f"Scrubbing {len(specimen.entries)} lines…")
    specimen, kept, stock_phrases = scrub(fewest_keys(fewest_files(specimen, goal), goal), goal)
    trial = Trial(specimen, setup)
    if isinstance(goal, SameFinding):
        shown = goal.found_in(trial)
    else:
        shown = found and found._replace(line=_position(specimen, found.line))
    test = regression_test(request, trial, code, shown, folder)
    files = destination.write(specimen.files() | ({test.name: test.text} if test.name else {}))
    return Fixture(
        session=session.name,
        finding=code,
        line=found.line if found else None,
        folder=folder,
        files=files,
        test=folder / test.name if test.name else None,
        command=test.command,
        lines_before=lines_before,
        lines_after=len(specimen.entries),
        source_lines=[entry.line for entry in specimen.entries],
        kept=kept,
        stock_phrases=stock_phrases,
        notes=notes + list(test.notes),
    )


def _is_from_app(found: Finding, session: Session, setup: Setup, whole: Trial) -> bool:
    judged, _ = whole.run_at(_position(whole.specimen, found.line))
    key = (session.path, judged.run.index)
    in_export = found.layer == "persistence" and key in setup.exports
    return in_export or (found.layer != "raw" and key in setup.dumps)


def _position(specimen: Specimen, line: int | None) -> int | None:
    """Where a line of the user's file stands among the entries, from 1."""
    return next((at for at, entry in enumerate(specimen.entries, 1) if entry.line == line), None)


def _same_finding(whole: Trial, setup: Setup, found: Finding) -> tuple[Structure, SameFinding]:
    alike = [
        finding
        for finding in whole.findings
        if (finding.code, finding.severity) == (found.code, found.severity)
        and ((entry := whole.entry_of(finding)) and entry.line) == found.line
    ]
    if not alike:
        raise TraceError(
            f"{found.code} does not show when the trace is checked again. If the trace or your "
            "code has changed, reload it. Otherwise export a range, with lines=(A, B) or "
            "--lines A-B."
        )
    finding = next((finding for finding in alike if finding.call_id == found.call_id), alike[0])
    run = Structure(whole, finding.line)
    return run, SameFinding(whole, setup, finding, run)


def _excerpt(
    whole: Trial,
    setup: Setup,
    code: str | None,
    found: Finding | None,
    lines: tuple[int, int] | None,
    *,
    from_app: bool,
) -> tuple[Specimen, Goal]:
    """The lines asked for, else the step around the finding, with what makes them a run."""
    entries = whole.specimen.entries
    at = _position(whole.specimen, found.line) if found else None
    if lines:
        chosen = [entry.number for entry in entries if lines[0] <= entry.line <= lines[1]]
        if not chosen:
            raise TraceError(f"Lines {lines[0]}-{lines[1]} hold no record of this trace.")
        run = Structure(whole, chosen[0])
        if chosen[-1] not in run.lines:
            cut = entries[run.lines.stop - 1].line
            raise TraceError(f"Another run begins at line {cut}. Give a range within one run.")
        wanted = {*chosen, *(run.last_state() if code == "ending-wrong" else ())}
    else:
        run = Structure(whole, at)
        wanted = run.around(at, steps_before=code in _ACROSS_STEPS) if at else set(run.lines)
    specimen = run.cut(run.with_needs(wanted))
    if found and not from_app:
        _, goal = _same_finding(whole, setup, found)
        if goal.is_met_by(specimen):
            return specimen, goal
    wire_only = replace(setup, adapter=Setup().adapter, reducer=None)
    return specimen, SameWire(Trial(specimen, wire_only), wire_only, code)


def _about_excerpt(goal: Goal, code: str | None, *, from_app: bool) -> str:
    framed = "with the run's opening, its ending and the lines that these need"
    if from_app:
        return (
            f"The app's output cannot be made again, so this is a range, {framed}. Only the wire "
            "facts were checked after scrubbing: run the test to see that it fails."
        )
    if code and isinstance(goal, SameWire):
        return f"This is the range, {framed}. It does not show {code} with this adapter."
    return f"This is the range, {framed}."
