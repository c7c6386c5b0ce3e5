"""One run of an agent, taken through the adapter and the executor."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from hetero_lab.adapters.builtin import BuiltIn
from hetero_lab.adapters.contract import AdapterRun, Output, Spawn
from hetero_lab.lobehub import host
from hetero_lab.lobehub.dumps import Dump
from hetero_lab.lobehub.exports import Rows
from hetero_lab.lobehub.persistence.executor import Executor
from hetero_lab.lobehub.vocabulary import LobeHub
from hetero_lab.pipeline.reading import Reading
from hetero_lab.pipeline.setup import Origin, Setup
from hetero_lab.shown.vocabulary import Vocabulary
from hetero_lab.sources.records import Records
from hetero_lab.wire.kinds import unwrapped

_RAW_LINE_SEARCH = 50


class Run:
    def __init__(
        self, reading: Reading, index: int, setup: Setup, *, first_id: int, history: bool
    ) -> None:
        self.reading = reading
        self.index = index
        self.finished = False
        self.vocabulary: type[Vocabulary] = LobeHub
        key, now = (reading.session.path, index), setup.clock(reading.session)
        self.export = setup.exports.get(key)
        self.dump = setup.dumps.get(key)
        self._adapter: AdapterRun | None
        self.adapter_origin: Origin
        if self.dump:
            self._adapter, self.adapter_origin = _DumpRun(self.dump), "app"
        else:
            self._adapter = host.start(setup.adapter, spawn_of(reading, now))
            own: Origin = "built-in replay" if isinstance(setup.adapter, BuiltIn) else "your code"
            self.adapter_origin = own if self._adapter else "not checked"
        self.output = self._adapter.output if self._adapter else Output()
        self.executor: Executor | None = None
        self.persistence_origin: Origin = "not checked"
        if self._adapter:
            self.executor = Executor(
                reading.agent.name or "",
                now=now,
                reducer=setup.reducer,
                first_id=first_id,
                history=history,
            )
            replay: Origin = "your code" if setup.reducer else "built-in replay"
            self.persistence_origin = "app" if self.export else replay
        self._executed = 0

    @property
    def rows(self) -> Rows:
        return self.export or Rows(self.executor.messages if self.executor else {})

    def feed(self, records: Records) -> None:
        if self._adapter:
            self._adapter.feed(*as_the_app_sees(records, self.reading))
            self._execute()

    def finish(self) -> None:
        self.finished = True
        if self._adapter and self.executor:
            self._adapter.finish()
            self._execute()
            self.executor.finish(self.reading.exit_of(self.index).failure)

    def _execute(self) -> None:
        if self.executor:
            self.executor.feed(self.output.events[self._executed :])
            self._executed = len(self.output.events)


def spawn_of(reading: Reading, now: datetime) -> Spawn:
    session = reading.session
    adapter_type = reading.agent.adapter_type or "unknown"
    return Spawn(adapter_type, now, session.meta, session.side_json("model.json"))


def as_the_app_sees(records: Records, reading: Reading) -> tuple[Sequence[Any], Sequence[int]]:
    """The values and their lines, without those that a line-by-line parser cannot read."""
    values: Sequence[Any] = records.values
    lines = records.lines
    if records.flaws:
        kept = [index for index in range(len(records)) if index not in records.flaws]
        values, lines = [values[index] for index in kept], [lines[index] for index in kept]
    if reading.agent.transport == "codex-app-server":
        values = [unwrapped(value) for value in values]
    return values, lines


class _DumpRun:
    """A dump in the place of an adapter. Where it holds the raw lines, they give the numbers."""

    def __init__(self, dump: Dump) -> None:
        self.output = Output(list(dump.events), [None] * len(dump.events))
        self._raw_lines = dump.raw_lines
        self._next = 0

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        for value, line in zip(values, lines, strict=True) if self._raw_lines else ():
            nearby = self._raw_lines[self._next : self._next + _RAW_LINE_SEARCH]
            for skipped, (raw, seqs) in enumerate(nearby):
                if raw == value:
                    self.output.lines[seqs.start : seqs.stop] = [line] * len(seqs)
                    self._next += skipped + 1
                    break

    def finish(self) -> None:
        pass
