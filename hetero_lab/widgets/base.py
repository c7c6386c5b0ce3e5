"""What all the widgets share: a cursor, and answers for the front end."""

import threading
from itertools import count
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from hetero_lab._util.errors import TraceError
from hetero_lab._util.limits import room_for_nesting
from hetero_lab._util.values import Object, dumps
from hetero_lab.traces import Traces
from hetero_lab.widgets import front_end
from hetero_lab.widgets.model.answers import QUESTIONS, Answers
from hetero_lab.widgets.model.catalog import Catalog
from hetero_lab.widgets.model.field_lab import FieldLab

_FIELD_QUESTIONS = ("complete", "heat", "behind", "audit")


class TraceWidget(anywidget.AnyWidget):
    """Only the selection is synced. The front end asks for the rest, a window at a time."""

    _esm = front_end.script()
    _css = front_end.styles()
    _parts = traitlets.List(traitlets.Unicode()).tag(sync=True)

    session = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    line = traitlets.Int(None, allow_none=True).tag(sync=True)
    call_id = traitlets.Unicode(None, allow_none=True)
    follow = traitlets.Bool(False).tag(sync=True)
    follow_latest = traitlets.Bool(False).tag(sync=True)

    def __init__(self, traces: Traces, **selection: Any) -> None:
        if unknown := [name for name in selection if not self.has_trait(name)]:
            raise TypeError(f"{type(self).__name__} has no option {unknown[0]!r}")
        # JupyterLab may deliver the front end's messages on another thread than the cells'.
        self._lock = threading.RLock()
        self._catalog = Catalog(traces)
        self._answers: Answers | None = None
        self._field_lab = FieldLab(traces)
        cursor = {name: selection.pop(name, None) for name in ("session", "line", "call_id")}
        super().__init__(**selection)
        if cursor["session"] is None and "header" in self._parts:
            cursor["session"] = self._catalog.first_broken()
        for name, value in cursor.items():
            if value is not None:
                setattr(self, name, value)
        self.on_msg(self._on_question)

    @property
    def record(self) -> Object | None:
        """The parsed JSON under the cursor."""
        if self.session is None or self.line is None:
            return None
        stream = self._about(self.session).snapshot.stream
        return stream.value(stream.record_at(self.line)) if len(stream) else None

    def ask(self, question: str, **given: Any) -> Any:
        """The data of one view, exactly as the front end gets it."""
        with self._lock, room_for_nesting():
            session = given.pop("session", None) or self.session or self._catalog.name_of(0)
            if question in QUESTIONS:
                return getattr(self._about(session), question)(**given)
            if question in _FIELD_QUESTIONS:
                if self._field_lab.traces is not self._catalog.traces:
                    self._field_lab = FieldLab(self._catalog.traces)
                return getattr(self._field_lab, question)(**given)
            if question == "sessions":
                return self._catalog.listing(**given)
            if question == "fixture":
                return self._write_fixture(session, **given)
            if question == "release":  # rerunning a cell would otherwise keep each copy
                self._answers = None
                return self._catalog.release()
            if question == "news":
                self.catch_up()
                return self._about(self.session or session).overview()
            raise TraceError(f"There is no view called {question!r}.")

    def catch_up(self) -> None:
        """With `follow`, read what has been written since. A widget on screen does so itself."""
        with self._lock:
            if self.follow and self.session is not None:
                if self.follow_latest and (newer := self._catalog.newer_than(self.session)):
                    self.session = newer
                self._catalog.catch_up(self.session)

    def close(self) -> None:
        if self.comm is not None:
            self.follow = False
        super().close()

    def _about(self, session: str) -> Answers:
        with self._lock:
            opened = self._catalog.open(session, self.follow)
            if self._answers is None or self._answers.version != opened.version:
                self._answers = Answers(opened)
            return self._answers

    def _write_fixture(self, session: str, code: str, line: int | None) -> str:
        folders = (Path("fixtures", code if n == 1 else f"{code}-{n}") for n in count(1))
        out = next(folder for folder in folders if not folder.exists())
        return repr(self._catalog.traces[session].fixture(finding=code, line=line, out=out))

    def _on_question(self, _: object, message: Object, buffers: object) -> None:
        try:
            reply = dumps({"answer": self.ask(message["question"], **message["given"])})
        except TraceError as error:
            reply = dumps({"problem": str(error)})
        except Exception as error:  # the front end must hear back, or it would wait for ever
            self.log.exception("hetero-lab could not answer %s", message["question"])
            reply = dumps({"problem": f"hetero-lab failed: {type(error).__name__}: {error}"})
        # As bytes: the kernel's own encoder refuses half a surrogate pair.
        self.send({"id": message["id"]}, [reply.encode()])

    @traitlets.validate("session")
    def _whole_name(self, proposal: Any) -> str | None:
        return None if proposal.value is None else self._catalog.name_of(proposal.value)

    @traitlets.validate("call_id")
    def _known_call(self, proposal: Any) -> str | None:
        if proposal.value is not None and self._call_line(proposal.value) is None:
            raise TraceError(f"{self.session} has no tool call {proposal.value!r}.")
        return None if proposal.value is None else str(proposal.value)

    @traitlets.observe("session")
    def _land(self, _: object) -> None:
        if "session" not in self._property_lock:  # the front end chooses its own line
            self.line = self._about(self.session).snapshot.landing if self.session else None
        self._select_call()

    @traitlets.observe("line")
    def _select_call(self, _: object = None) -> None:
        if self.call_id not in (calls := self._calls_here()):
            self.call_id = calls[0] if calls else None

    @traitlets.observe("call_id")
    def _go_to_call(self, _: object) -> None:
        if self.call_id is not None and self.call_id not in self._calls_here():
            self.line = self._call_line(self.call_id)

    @traitlets.observe("follow_latest")
    def _follow_too(self, _: object) -> None:
        self.follow = self.follow or self.follow_latest

    def _calls_here(self) -> list[str]:
        if self.session is None or self.line is None:
            return []
        return [call.id for call in self._about(self.session).snapshot.call_ends.at(self.line)]

    def _call_line(self, call_id: str) -> int | None:
        if call_id in self._calls_here():
            return self.line
        calls = self._about(self.session).snapshot.calls if self.session else []
        return next((call.line for call in calls if call.id == call_id), None)
