"""The parts that fields are read from. A session with an unreadable part is left out whole."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from hetero_lab._util.parallel import BUNDLE_BYTES
from hetero_lab.fields.layout import Layout
from hetero_lab.fields.projection import Extent, Part
from hetero_lab.sources.session import Session, report_torn, report_unreadable


class _WithProblems(Protocol):
    @property
    def problems(self) -> list[tuple[int, str]]:
        """Each with the number of its part."""


Found = TypeVar("Found", bound=_WithProblems)


class Input:
    def __init__(self, sessions: Sequence[Session]) -> None:
        self.sessions = sessions
        self._problems = {at: one.problem for at, one in enumerate(sessions) if one.problem}
        self.parts = self._parts()
        self._is_reported = False

    def read(self, one_pass: Callable[[list[Part]], list[Found]]) -> list[Found]:
        """A pass that meets unreadable sessions is made again without them."""
        while True:
            results = one_pass(self.parts)
            problems = sorted(problem for result in results for problem in result.problems)
            if not problems:
                return results
            for number, problem in problems:
                self._problems.setdefault(self.parts[number].session, problem)
            self.parts = self._parts()

    def layout(self, extents: list[Extent]) -> Layout:
        """Of the extents that `read` gave. The first call says what could not be read."""
        layout = Layout(self.sessions, extents)
        if not self._is_reported:
            report_unreadable(self.sessions, list(self._problems.values()))
            report_torn(layout.torn())
            self._is_reported = True
        return layout

    def _parts(self) -> list[Part]:
        files = [
            (index, file)
            for index, session in enumerate(self.sessions)
            if index not in self._problems
            for file in session.stdout.split(BUNDLE_BYTES // 2)
        ]
        return [Part(number, session, file) for number, (session, file) in enumerate(files)]
