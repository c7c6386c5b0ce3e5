"""One run of an agent goes through the adapter and, if the app is LobeHub, its executor."""

import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from hetero_lab._util.errors import TraceError
from hetero_lab.adapters.builtin import BuiltIn
from hetero_lab.adapters.contract import AdapterRun, Order, Output, Spawn
from hetero_lab.adapters.spies import ReadLog, Reads
from hetero_lab.lobehub import host
from hetero_lab.lobehub.dumps import RawLines, normalise
from hetero_lab.lobehub.exports import Rows
from hetero_lab.lobehub.persistence.executor import Executor
from hetero_lab.lobehub.rows import rows_of
from hetero_lab.lobehub.vocabulary import LobeHub
from hetero_lab.pipeline.ownership import ONLY_LOBEHUB_HAS_ROWS, refuse_another_vocabulary
from hetero_lab.pipeline.reading import Reading
from hetero_lab.pipeline.setup import Origin, Setup
from hetero_lab.pipeline.vocabularies import recognise
from hetero_lab.shown.vocabulary import Vocabulary
from hetero_lab.sources.records import Records
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import Facts, Usage
from hetero_lab.wire.kinds import kind_of, unwrapped

_RAW_LINE_SEARCH = 50


class Remembered(NamedTuple):
    """The user's adapter gave this for one run. It is kept small, as thousands are kept."""

    vocabulary: type[Vocabulary]
    packed: bytes  # the output, or None if the adapter declined


class Run:
    def __init__(
        self,
        reading: Reading,
        index: int,
        setup: Setup,
        *,
        first_id: int,
        history: bool,
        continues: Facts | None,
        remembered: Remembered | None,
    ) -> None:
        self.reading, self.index, self.first_id = reading, index, first_id
        self.finished = False
        key = (reading.session.path, index)
        self.export = setup.exports.get(key)
        self.dump = setup.dumps.get(key)
        self.executor: Executor | None = None
        self._setup, self._history, self._executed = setup, history, 0
        self.continues = continues  # an earlier run of the same CLI session, in the same file
        earlier_usage = None
        if setup.earlier_usage is not None and not index:
            earlier_usage = setup.earlier_usage.get(reading.session.path)
        elif setup.earlier_usage is not None and continues and continues.usage_is_cumulative:
            earlier_usage = next((t.usage for t in reversed(continues.terminals) if t.usage), None)
        self.spawn = _spawn_of(reading, index, setup.clock(reading.session), earlier_usage)
        self._events: _Adapting | _Given
        if dump := self.dump:
            output = Output(list(dump.events), [None] * len(dump.events))
            self._events = _Given(output, dump.vocabulary, dump.raw_lines)
        elif remembered:
            output = pickle.loads(zlib.decompress(remembered.packed))
            self._events = _Given(output, remembered.vocabulary, [])
        else:
            self._events = _Adapting(setup, self.spawn)
        self._execute()

    @property
    def output(self) -> Output:
        return self._events.output or Output()

    @property
    def vocabulary(self) -> type[Vocabulary]:
        """The base class stands for events that are in no known vocabulary."""
        return self._events.vocabulary or Vocabulary

    @property
    def is_served(self) -> bool:
        """Whether there is a dump or an adapter for this run."""
        return self._events.output is not None

    @property
    def has_persistence(self) -> bool:
        """Only LobeHub's persistence is known. Another app's verdict is on raw and adapter."""
        return self.vocabulary is LobeHub

    @property
    def adapter_origin(self) -> Origin:
        if not self.is_served:
            return "not checked"
        if self.dump:
            return "app"
        return "your code" if self._setup.has_own_adapter else "built-in replay"

    @property
    def persistence_origin(self) -> Origin:
        if not self.executor:
            return "not checked"
        if self.export:
            return "app"
        return "your code" if self._setup.reducer else "built-in replay"

    @property
    def rows(self) -> Rows:
        return rows_of(self.executor, self.export)

    def feed(self, records: Records) -> None:
        if self.is_served:
            self._events.feed(*_as_the_app_sees(records, self.reading))
            self._execute()

    def finish(self) -> None:
        self.finished = True
        if self.is_served:
            self._events.finish()
            self._execute()
        if self.executor:
            facts = self.reading.readers[self.index].facts()
            # The host itself ends a CLI that waits for more prompts, and that is not a failure.
            was_idle = facts.stays_open and facts.turns and facts.turns[-1].terminal
            self.executor.finish(None if was_idle else self.spawn.exit().failure)

    def remembered(self) -> Remembered:
        return Remembered(self.vocabulary, zlib.compress(pickle.dumps(self._events.output), 1))

    def _execute(self) -> None:
        output, vocabulary = self._events.output, self.vocabulary
        if not output or vocabulary is Vocabulary:
            return
        if vocabulary is not LobeHub:
            if self.export or self._setup.reducer:
                raise TraceError(ONLY_LOBEHUB_HAS_ROWS)
            return
        self.executor = self.executor or Executor(
            self.reading.agent.name or "",
            now=self.spawn.now,
            reducer=self._setup.reducer,
            first_id=self.first_id,
            history=self._history,
        )
        if self._setup.has_own_adapter:
            normalise(output, self._executed)
        if events := output.events[self._executed :]:
            self.executor.feed(events)
            self._executed += len(events)


def _spawn_of(
    reading: Reading, index: int, now: datetime, earlier_usage: Usage | None = None
) -> Spawn:
    session, agent = reading.session, reading.agent
    return Spawn(
        agent.adapter_type or "unknown",
        now,
        session.meta,
        session.model_record,
        earlier_usage,
        agent.transport,
        partial(reading.exit_of, index),
    )


def reads_of(session: Session, setup: Setup) -> Iterator[Reads]:
    """The adapter runs over each run of the session, and what it reads is noted."""
    reading = Reading(session, setup.agent_type)
    runs: dict[int, list[Any]] = {}
    for index, records in reading.read_all():
        runs.setdefault(index, []).extend(_as_the_app_sees(records, reading)[0])
    for index, values in runs.items():
        log = ReadLog(list(map(kind_of, values)))
        adapting = _Adapting(setup, _spawn_of(reading, index, setup.clock(session)), log)
        if adapting.output:
            adapting.feed(values, range(len(values)))
            adapting.finish()
        yield log.reads


def _as_the_app_sees(records: Records, reading: Reading) -> tuple[Sequence[Any], Sequence[int]]:
    """This leaves out the values that a line-by-line parser cannot read, and their lines."""
    values: Sequence[Any] = records.values
    lines = records.lines
    if records.flaws:
        kept = [index for index in range(len(records)) if index not in records.flaws]
        values, lines = [values[index] for index in kept], [lines[index] for index in kept]
    if reading.agent.transport:  # a log of both directions wraps each message
        values = [unwrapped(value) for value in values]
    return values, lines


class _Adapting:
    """LobeHub's adapters run inside its host. Any other adapter gets every line as it is.

    Only its events tell which it is. So until the source has emitted some, it is taken for
    LobeHub's, and the run starts again if that was wrong and made a difference.
    """

    def __init__(self, setup: Setup, spawn: Spawn, log: ReadLog | None = None) -> None:
        self._setup, self._spawn, self._log = setup, spawn, log
        self._source = setup.adapter or BuiltIn()
        self.vocabulary = setup.vocabulary if setup.has_own_adapter else LobeHub
        self._fed: list[tuple[Sequence[Any], Sequence[int]]] = []
        is_hosted = self.vocabulary in (None, LobeHub)
        self._run: AdapterRun | _Plain | None = (
            host.start(self._source, spawn, log) if is_hosted else self._start_plainly()
        )

    @property
    def output(self) -> Output | None:
        return self._run.output if self._run else None

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        assert self._run
        self._run.feed(values, lines)
        if not self.vocabulary:
            self._fed.append((values, lines))
            self._settle(self._run, is_over=False)

    def finish(self) -> None:
        assert self._run
        self._run.finish()
        if not self.vocabulary:
            self._settle(self._run, is_over=True)
        elif self.vocabulary is not LobeHub:
            refuse_another_vocabulary(self.vocabulary, self._run.output.events)

    def _settle(self, run: "AdapterRun | _Plain", *, is_over: bool) -> None:
        found = recognise(run.output.events)
        if not (found or is_over):
            return
        host_matters = found is not LobeHub and not host.is_plain(self._spawn)
        if host_matters and (plain := self._start_plainly()):
            for values, lines in self._fed:
                plain.feed(values, lines)
            if is_over:
                plain.finish()
            told = recognise(plain.output.events)
            if told is not LobeHub and (found or plain.output.events):
                self._run, run, found = plain, plain, told or found
        self._fed = []
        self._setup.vocabulary = self._setup.vocabulary or found
        self.vocabulary = found or (Vocabulary if run.output.events else LobeHub)

    def _start_plainly(self) -> "_Plain | None":
        if self._log:
            self._log.reads = Reads()
        order = Order(self._spawn, Output(), None, self._log, is_hosted=False)
        instance = self._source.instance(order)
        return _Plain(order.output, instance.feed, instance.finish) if instance else None


@dataclass
class _Plain:
    output: Output
    feed: Callable[[Sequence[Any], Sequence[int]], None]
    finish: Callable[[], None]


class _Given:
    """The events exist already. Where a dump holds the raw lines, they give the line numbers."""

    def __init__(
        self, output: Output | None, vocabulary: type[Vocabulary], raw_lines: RawLines
    ) -> None:
        self.output, self.vocabulary = output, vocabulary
        self._raw_lines = raw_lines
        self._next = 0

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        assert self.output
        for value, line in zip(values, lines, strict=True) if self._raw_lines else ():
            nearby = self._raw_lines[self._next : self._next + _RAW_LINE_SEARCH]
            for skipped, (raw, seqs) in enumerate(nearby):
                if raw == value:
                    self.output.lines[seqs.start : seqs.stop] = [line] * len(seqs)
                    self._next += skipped + 1
                    break

    def finish(self) -> None:
        pass
