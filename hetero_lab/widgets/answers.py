"""These are the questions that the front end may ask about one session."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hetero_lab._util.values import Object
from hetero_lab.sources.session import Session
from hetero_lab.widgets import tree
from hetero_lab.widgets.chat import View
from hetero_lab.widgets.index import SessionIndex
from hetero_lab.widgets.labels import finding_data, page
from hetero_lab.widgets.moments import Moments, Route
from hetero_lab.widgets.search import Search
from hetero_lab.widgets.tables import CallsTable, StepsTable, Timeline
from hetero_lab.wire.facts import MAIN

_SIDE_FILES = (
    *("exit.json", "process-error.json", "fallback.json", "stderr.log"),
    *("stdin.txt", "model.json", "meta.json"),
)
_LOG = "stderr.log"
_LOG_END = 4000
# Colours and cursor moves, then titles and links.
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")


class Answers:
    """All that takes time is built at once, so that no key has to wait for it."""

    QUESTIONS = (
        *("overview", "moments", "lines", "chat", "search", "timeline"),
        *("steps", "calls", "findings", "spawn", "value", "more", "image"),
    )

    def __init__(self, index: SessionIndex, session: Session) -> None:
        self.index, self.session = index, session
        self._moments, self._calls = Moments(index), CallsTable(index)
        self._search: Search | None = None
        self.lines, self.chat = self._moments.lines, self._moments.chat
        self.timeline = Timeline(index).between

    def overview(self) -> Object:
        index = self.index
        overview, verdict, findings = index.summary
        main_steps = len(index.steps[MAIN])
        if index.has_unchecked_lines:
            is_known = overview.steps is not None
            overview = overview._replace(
                lines=index.last_line,
                turns=len(index.turns) if is_known else None,
                endings=(),
                steps=main_steps if is_known else None,
                tool_calls=index.call_count if is_known else None,
                ending="running",
            )
        return {
            "session": overview.session,
            "path": overview.path,
            "about": str(overview),
            "layers": [
                {"text": str(layer), "origin": layer.origin, "status": layer.status}
                for layer in verdict.layers
            ],
            "status": verdict.status,
            "headline": verdict.headline,
            "error": verdict.first_error and finding_data(verdict.first_error),
            "landing": index.landing,
            "lastLine": index.last_line,
            "checkedTo": index.checked_to,
            "views": self._moments.views,
            "hasTurns": len(index.turns) > 1,
            "counts": {
                "steps": _sum_of(main_steps, {"in subagents": index.step_count - main_steps}),
                "calls": _sum_of(
                    index.call_count,
                    {
                        "by the CLI": len(index.joins) - index.call_count - index.app_call_count,
                        "only in the app": index.app_call_count,
                    },
                ),
                "findings": f"{len(findings):,}",
            },
        }

    def moments(
        self,
        routes: Sequence[Route] = (),
        line: int | None = None,
        folded: bool = True,
        view: View = "shown",
        reach: int = 0,
        held: Sequence[int] = (),
    ) -> Object:
        """The moment at `line` comes first."""
        if line is not None:
            routes = [(self.index.stream.record_at(line), "", 1), *routes]
        answer = self._moments.along(routes, folded, view, reach, held)
        for moment in answer["moments"]:
            path, own_line = self.session.place_of(moment["line"])
            if path != self.session.path:  # a transcript keeps each subagent in a file of its own
                moment["file"] = f"{Path(path).name}:{own_line}"
        return answer

    def search(self, text: str, record: int = 0, backwards: bool = False) -> Object | None:
        search = self._search
        if not search or (search.text, search.last_line) != (text, self.index.last_line):
            search = self._search = Search(self.index, text)
        return search.next_from(record, backwards)

    def steps(self, start: int = 0) -> Object:
        return StepsTable(self.index).page(start)

    def calls(self, start: int = 0, broken: bool = False) -> Object:
        return self._calls.page(start, broken)

    def findings(self, start: int = 0) -> Object:
        return page(self.index.summary.findings, start, finding_data)

    def spawn(self) -> list[Object]:
        """Returns the files beside stdout. Of the log it gives the end, where the cause is."""
        files = []
        for name in filter(self.session.has, _SIDE_FILES):
            value = self._side_file(name)
            if name == _LOG and value:
                earlier = max(len(value) - _LOG_END, 0)
                files.append({"name": name, "earlier": earlier, "end": value[earlier:]})
            else:
                files.append({"name": name, "tree": tree.whole(value)})
        return files

    def value(self, source: Object) -> Object:
        return tree.whole(self._value(source))

    def more(
        self, source: Object, pointer: tree.Pointer = (), start: int = 0, end: int | None = None
    ) -> Object:
        return tree.more(self._value(source), pointer, start, end)

    def image(self, source: Object, pointer: tree.Pointer) -> Object:
        return tree.image(self._value(source), pointer)

    def _value(self, source: Object) -> Any:
        is_file = source["kind"] == "file"
        return self._side_file(source["key"]) if is_file else self._moments.value(**source)

    def _side_file(self, name: str) -> Any:
        session = self.session
        parsed = session.side_json(name) if name.endswith(".json") else None
        text = "" if parsed else session.side_text(name) or session.side_problems.get(name, "")
        return parsed or (_TERMINAL_CODES.sub("", text) if name == _LOG else text)


def _sum_of(counted: int, others: dict[str, int]) -> str:
    """The header has only the first figure, so a tab says what it adds."""
    added = (f"{count:,} {kind}" for kind, count in others.items() if count)
    return " + ".join([f"{counted:,}", *added])
