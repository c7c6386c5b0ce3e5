"""The questions that the front end may ask about one session."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hetero_lab._util.values import Object
from hetero_lab.widgets.model import tree
from hetero_lab.widgets.model.joins import Joins
from hetero_lab.widgets.model.lines import line_page
from hetero_lab.widgets.model.moments import Moments, Path
from hetero_lab.widgets.model.opened import OpenSession
from hetero_lab.widgets.model.paging import page
from hetero_lab.widgets.model.snapshot import finding_data
from hetero_lab.widgets.model.spawn import side_file, spawn
from hetero_lab.widgets.model.steps import Steps
from hetero_lab.widgets.model.timeline import timeline

QUESTIONS = (
    *("overview", "moments", "lines", "search", "timeline"),
    *("steps", "calls", "findings", "spawn", "value", "more", "image"),
)


class Answers:
    def __init__(self, opened: OpenSession) -> None:
        self.version, self.snapshot = opened.version, opened.snapshot
        self.joins = Joins(self.snapshot)
        self._session, self._can_grow = opened.session, opened.can_grow
        self._moments = Moments(self.snapshot, self.joins)

    def overview(self) -> Object:
        snapshot = self.snapshot
        overview, verdict, findings = snapshot.summary
        return {
            "session": overview.session,
            "version": self.version,
            "path": overview.path,
            "about": str(overview),
            "layers": [{"text": str(layer), **layer._asdict()} for layer in verdict.layers],
            "status": verdict.status,
            "headline": verdict.headline,
            "error": verdict.first_error and finding_data(verdict.first_error),
            "landing": snapshot.landing,
            "lastLine": snapshot.last_line,
            "records": len(snapshot.stream),
            "canGrow": self._can_grow,
            "counts": {
                "steps": len(snapshot.steps),
                "calls": len(self.joins.all),
                "findings": len(findings),
            },
        }

    def moments(
        self,
        paths: Sequence[Path] = (),
        line: int | None = None,
        folded: bool = True,
        saved: bool = False,
        reach: int = 0,
        held: Sequence[int] = (),
    ) -> Object:
        """The moment at `line` comes first."""
        if line is not None:
            paths = [(self.snapshot.stream.record_at(line), "", 1), *paths]
        return self._moments.along(paths, folded, saved, reach, held)

    def lines(self, start: int = 0, folded: bool = True) -> Object:
        return line_page(self.snapshot, start, folded)

    def search(self, text: str, record: int = 0, backwards: bool = False) -> int | None:
        return self.snapshot.stream.search(text, record, backwards)

    def timeline(self, first: int, last: int) -> Object:
        return timeline(self.snapshot, first, last)

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self.snapshot)

    def steps(self, start: int = 0) -> Object:
        return self._steps.page(start)

    def calls(self, start: int = 0, broken: bool = False) -> Object:
        return self.joins.page(start, broken)

    def findings(self, start: int = 0) -> Object:
        return page(self.snapshot.summary.findings, start, finding_data)

    def spawn(self) -> list[Object]:
        return spawn(self._session)

    def value(self, source: Object) -> Object:
        return tree.whole(self._value(source))

    def more(self, source: Object, pointer: tree.Pointer = (), start: int = 0) -> Object:
        return tree.more(self._value(source), pointer, start)

    def image(self, source: Object, pointer: tree.Pointer) -> Object:
        return tree.image(self._value(source), pointer)

    def _value(self, source: Object) -> Any:
        if source["kind"] == "file":
            return side_file(self._session, source["key"])
        return self._moments.value(**source)
