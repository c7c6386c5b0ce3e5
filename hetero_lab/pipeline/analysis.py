"""One session taken through every layer."""

from collections.abc import Callable, Iterable

from hetero_lab.checks import raw
from hetero_lab.checks.finding import Finding
from hetero_lab.lobehub.identity_checks import check_env_keys
from hetero_lab.pipeline.judging import Judged, judge
from hetero_lab.pipeline.reading import Batch, Reading
from hetero_lab.pipeline.run import Run
from hetero_lab.pipeline.setup import Setup
from hetero_lab.pipeline.verdict import Verdict, in_reading_order
from hetero_lab.sources.files import File
from hetero_lab.sources.framing import Flaw
from hetero_lab.sources.records import Records, no_records
from hetero_lab.sources.session import Session


class Analysis:
    """Feed it with `read` while a file grows, then `finish`; `judge` at any time."""

    def __init__(
        self,
        session: Session,
        setup: Setup,
        *,
        history: bool = False,
        on_records: Callable[[Reading, Records], None] | None = None,
    ) -> None:
        self.reading = Reading(session, setup.agent_type)
        self.runs: list[Run] = []
        self.judged: list[Judged] = []
        self.findings: list[Finding] = []
        self._setup = setup
        self._history = history
        self._on_records = on_records

    @classmethod
    def whole(cls, session: Session, setup: Setup) -> "Analysis":
        analysis = cls(session, setup)
        analysis.read(session.stdout)
        analysis.finish()
        analysis.judge()
        return analysis

    def read(self, part: File) -> None:
        self._feed(self.reading.read(part))

    def finish(self) -> None:
        self._feed(self.reading.finish())
        self._run(len(self.reading.readers) - 1).finish()

    def judge(self) -> None:
        self.judged = [judge(run) for run in self.runs]
        session = self.reading.session
        findings = [finding for judged in self.judged for finding in judged.findings]
        findings += raw.check_lines(self.reading.flawed)
        findings += check_env_keys(session.meta)
        findings += raw.check_side_files(session.side_problems)
        if self._holds_no_json():
            findings.append(raw.SESSION_UNREADABLE.at(None, f"{no_records(session.stdout)}."))
        self.findings = in_reading_order(findings)

    @property
    def verdict(self) -> Verdict:
        # The app's own output is the stronger claim, whichever run it belongs to.
        runs = sorted(self.runs, key=lambda run: bool(run.dump or run.export))
        return Verdict.of(
            self.findings,
            raw="trace" if self.reading.agent.is_understood else "not checked",
            adapter=runs[-1].adapter_origin if runs else "not checked",
            persistence=runs[-1].persistence_origin if runs else "not checked",
        )

    def _holds_no_json(self) -> bool:
        flawed, records = self.reading.flawed, self.reading.records
        if self.reading.session.side_files is not None and not records:
            return False
        return len(flawed) == records and all(entry.flaw is Flaw.NOISE for entry in flawed)

    def _feed(self, batches: Iterable[Batch]) -> None:
        for index, records in batches:
            self._run(index).feed(records)
            if self._on_records:
                self._on_records(self.reading, records)

    def _run(self, index: int) -> Run:
        while len(self.runs) <= index:
            first_id = 0
            if self.runs:
                self.runs[-1].finish()
                first_id = self.runs[-1].executor.next_id if self.runs[-1].executor else 0
            self.runs.append(
                Run(
                    self.reading,
                    len(self.runs),
                    self._setup,
                    first_id=first_id,
                    history=self._history,
                )
            )
        return self.runs[index]
