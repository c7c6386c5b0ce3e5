"""The parts that fields are read from. A session with an unreadable part is left out whole."""

from collections.abc import Iterable, Sequence

from hetero_lab.fields.layout import Layout
from hetero_lab.fields.projection import Extent, Part
from hetero_lab.parallel import BUNDLE_BYTES
from hetero_lab.sources.problems import report_torn, report_unreadable
from hetero_lab.sources.session import Session


class Input:
    def __init__(self, sessions: Sequence[Session]) -> None:
        self.sessions = sessions
        self.problems = {at: one.problem for at, one in enumerate(sessions) if one.problem}
        self.parts = self._parts()
        self._is_reported = False

    def stands(self, problems: Iterable[tuple[int, str]]) -> bool:
        """Takes a pass's problems, by part. If it had any, it must be made again without them."""
        if found := sorted(problems):
            for number, problem in found:
                self.problems.setdefault(self.parts[number].session, problem)
            self.parts = self._parts()
        return not found

    def layout(self, extents: list[Extent]) -> Layout:
        """Of a pass that stands. The first says what could not be read."""
        layout = Layout(self.sessions, extents)
        if not self._is_reported:
            report_unreadable(self.sessions, list(self.problems.values()))
            report_torn(layout.torn())
            self._is_reported = True
        return layout

    def _parts(self) -> list[Part]:
        files = [
            (index, file)
            for index, session in enumerate(self.sessions)
            if index not in self.problems
            for file in session.stdout.split(BUNDLE_BYTES // 2)
        ]
        return [Part(number, session, file) for number, (session, file) in enumerate(files)]
