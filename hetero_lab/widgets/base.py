"""All the widgets share a cursor, and answer the questions of one front end."""

import threading
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import anywidget
import traitlets

from hetero_lab._util.errors import TraceError
from hetero_lab._util.limits import room_for_nesting
from hetero_lab._util.values import Object, dumps
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.widgets.answers import Answers
from hetero_lab.widgets.catalog import Catalog
from hetero_lab.widgets.field_lab import FieldLab
from hetero_lab.widgets.index import SessionIndex
from hetero_lab.widgets.opened import Pace


def _static(pattern: str) -> dict[str, str]:
    files = sorted((Path(__file__).parent / "static").glob(pattern))
    return {file.name: file.read_text("utf-8") for file in files}


_MODULES = _static("*.js")


class TraceWidget(anywidget.AnyWidget):
    """Only the selection is synced. The front end asks for the rest, a window at a time."""

    _esm = _MODULES["loader.js"]
    _css = "\n".join(_static("*.css").values())
    _modules = traitlets.Dict(_MODULES).tag(sync=True)
    _comm_id = traitlets.Unicode().tag(sync=True)
    _parts = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _data_version = traitlets.Int(0).tag(sync=True)  # goes up when the traces are other ones

    session = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    line = traitlets.Int(None, allow_none=True).tag(sync=True)
    call_id = traitlets.Unicode(None, allow_none=True)
    follow = traitlets.Bool(False).tag(sync=True)
    follow_latest = traitlets.Bool(False).tag(sync=True)

    def __init__(self, loaded: Corpus, **selection: Any) -> None:
        if unknown := [name for name in selection if not self.has_trait(name)]:
            raise TypeError(f"{type(self).__name__} has no option {unknown[0]!r}")
        # JupyterLab may deliver the front end's messages on another thread than the cells'.
        self._lock = threading.RLock()
        self._loaded, self._catalog = loaded, Catalog(loaded)
        self._counted, self._field_lab = loaded, FieldLab(loaded)
        self._field_pace = Pace()
        self._written: dict[tuple[object, ...], tuple[Path, str]] = {}
        cursor = {name: selection.pop(name, None) for name in ("session", "line", "call_id")}
        comm_id = uuid4().hex
        super().__init__(model_id=comm_id, _comm_id=comm_id, **selection)
        if cursor["session"] is None and "header" in self._parts:
            cursor["session"] = self._catalog.most_telling()
        for name, value in cursor.items():
            if value is not None:
                setattr(self, name, value)
        self.on_msg(self._on_question)
        loaded.watch(self._take_reload)

    @property
    def record(self) -> Object | None:
        """This is the parsed JSON under the cursor."""
        if self.session is None or self.line is None:
            return None
        stream = self._index.stream
        return stream.value(stream.record_at(self.line)) if len(stream) else None

    def ask(self, question: str, **given: Any) -> Any:
        """Returns the data of one view, exactly as the front end gets it."""
        with self._lock, room_for_nesting():
            session = given.pop("session", None) or self.session or self._catalog.name_of(0)
            if question == "reload":
                return self._loaded.reload()
            if question == "news":
                self.catch_up()
                session, question = self.session or session, "overview"
            if question in Answers.QUESTIONS:
                opened = self._catalog.open(session, self.follow)
                answer = getattr(opened.answers, question)(**given)
                growth = {"version": opened.version, "canGrow": opened.can_grow}
                return answer | growth if question == "overview" else answer
            if question in FieldLab.QUESTIONS:
                with self._field_pace:
                    return getattr(self._field_lab, question)(**given)
            if question == "sessions":
                return self._catalog.listing(**given)
            if question == "fixture":
                return self._write_fixture(session, **given)
            if question == "release":  # rerunning a cell would otherwise keep each copy
                return self._catalog.release()
            raise TraceError(f"There is no view called {question!r}.")

    def catch_up(self) -> None:
        """With `follow`, reads what has been written since. A widget on screen does so itself."""
        with self._lock:
            if self.follow and self.session is not None:
                if self.follow_latest and (newer := self._catalog.newer_than(self.session)):
                    self.session = newer
                self._catalog.catch_up(self.session)
                if self._counted is not self._catalog.corpus and self._field_pace.is_due:
                    self._take_new_data()

    def close(self) -> None:
        if self.comm is not None:
            self.follow = False
            self._catalog.release()
        super().close()

    @property
    def _index(self) -> SessionIndex:
        with self._lock:
            return self._catalog.open(self.session or "", self.follow).answers.index

    def _take_reload(self) -> None:
        with self._lock:
            if self.comm is None:
                return
            self._catalog, self._written = self._catalog.reloaded(), {}
            names = [session.name for session in self._catalog.corpus.sessions]
            if self.session is not None and self.session not in names:
                self.session = self._catalog.most_telling()
            self._take_new_data()

    def _take_new_data(self) -> None:
        self._counted, self._field_lab = self._catalog.corpus, FieldLab(self._catalog.corpus)
        self._data_version += 1

    def _write_fixture(self, session: str, code: str, line: int | None) -> str:
        """Asking again for the same fixture gives the same answer, not a second copy."""
        from hetero_lab.fixtures.fixture import write_fixture

        key = session, code, line
        if key not in self._written or not self._written[key][0].exists():
            folders = (Path("fixtures", code if n == 1 else f"{code}-{n}") for n in count(1))
            out = next(folder for folder in folders if not folder.exists())
            corpus = self._catalog.corpus.narrowed([session])
            request = corpus.options
            made = write_fixture(request, corpus, code, out, line=line, lines=None, overwrite=False)
            self._written[key] = out, repr(made)
        return self._written[key][1]

    def _on_question(self, _: object, message: Object, buffers: object) -> None:
        if "question" not in message:  # the front end only tests that the kernel is there
            return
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
            self.line = self._index.landing if self.session else None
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
        self._catalog.forget_latest()
        self.follow = self.follow or self.follow_latest

    def _calls_here(self) -> list[str]:
        if self.session is None or self.line is None:
            return []
        return [call.id for call in self._index.call_ends.at(self.line)]

    def _call_line(self, call_id: str) -> int | None:
        if call_id in self._calls_here():
            return self.line
        call = self._index.call_with(call_id) if self.session else None
        return call.line if call else None
