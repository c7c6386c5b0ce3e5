"""This module reads a session's raw lines: which agent printed them, its runs and their facts."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, dropwhile, islice

from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.values import Object
from hetero_lab.checks.raw import FlawedLine
from hetero_lab.sources.files import File
from hetero_lab.sources.records import RecordReader, Records, parse_plain
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import Ending, Facts, Incident
from hetero_lab.wire.kinds import kind_of
from hetero_lab.wire.outcome import Exit
from hetero_lab.wire.protocol import Agent
from hetero_lab.wire.reader import WireReader
from hetero_lab.wire.registry import PROTOCOLS, identify, is_event

_ENOUGH_TO_IDENTIFY = 20
_GIVE_UP_IDENTIFYING = 2000
_START_KEPT = 200
_OPENINGS = {kind for protocol in PROTOCOLS for kind in protocol.opening_kinds}

Batch = tuple[int, Records]  # the index of a run, and some of its records


class Reading:
    """A file holds several runs if the output of several processes was appended to it."""

    def __init__(self, session: Session, agent_type: str | None = None) -> None:
        if session.problem:
            raise UnreadableError(session.problem)
        self.session = session
        self.readers: list[WireReader] = []
        self.last_lines: list[int | None] = []  # of each run
        self.records = 0
        self._meta = session.meta | ({"agentType": agent_type} if agent_type else {})
        self._flawed: list[FlawedLine] = []
        self._framing = RecordReader()
        self._unidentified: list[Records] = []
        self._objects_held = 0
        self._is_finished = False

    @classmethod
    def whole(cls, session: Session, agent_type: str | None = None) -> "Reading":
        reading = cls(session, agent_type)
        for _ in reading.read_all():
            pass
        return reading

    @cached_property
    def agent(self) -> Agent:
        """Until the first events have been read, `meta.json` alone says."""
        return identify(self._meta, [])

    @property
    def lines(self) -> int:
        return self._framing.lines

    @property
    def flawed(self) -> list[FlawedLine]:
        """A torn terminal event is left out, as the checks of its turn report it."""
        if not self._flawed:
            return []
        ends = {turn.torn_end for reader in self.readers for turn in reader.facts().turns}
        return [entry for entry in self._flawed if entry.line not in ends]

    def read_all(self) -> Iterator[Batch]:
        yield from self.read(self.session.stdout)
        yield from self.finish()

    def read(self, part: File) -> Iterator[Batch]:
        """`part` follows the part before it, and ends with a whole line or with the file."""
        for records in self._framing.read(part, parse_plain):
            if self.readers:
                yield from self._take(records)
                continue
            self._unidentified.append(records)
            # A CI log can begin with any amount of noise, and with some JSON that is not an event.
            objects = list(filter(None, records.values))
            self._objects_held += len(objects)
            if self._objects_held >= _GIVE_UP_IDENTIFYING or any(map(is_event, objects)):
                yield from self._identify()

    def finish(self) -> Iterator[Batch]:
        if not self.readers:
            yield from self._identify()
        if not self._framing.idle:
            yield from self._take(self._framing.finish())
        self._is_finished = True

    @cached_property
    def _exit(self) -> Exit:
        return Exit.of(self.session)

    def refresh(self, session: Session) -> None:
        """Take up the side files that a running session has gained."""
        self.session = session
        for reader in self.readers:
            reader.refresh(session)
        vars(self).pop("_exit", None)

    def exit_of(self, run: int) -> Exit:
        if run < len(self.readers) - 1:
            return Exit()
        # A file that is still being read, as under Follow, may grow.
        return self._exit if self._is_finished or self._exit.recorded else Exit(pending=True)

    def ending_of(self, run: int, facts: Facts) -> Ending | None:
        exit = self.exit_of(run)
        if self.records and not self.agent.is_understood:
            return "failed" if exit.process_error else None
        assert facts.end, "these facts must come from facts_of"
        return facts.end.ending

    def facts_of(self, run: int) -> Facts:
        """The facts so far, in which every turn has an end."""
        is_last, reader = run >= len(self.readers) - 1, self.readers[run]
        reader.settle(
            self.exit_of(run),
            lambda: (self.session.side_text("stderr.log") or "") if is_last else "",
            self.last_lines[run] or 0,
        )
        facts = reader.facts()
        facts.foreign_openings = [
            Incident(lines[0], kind) for kind, lines in facts.unknown.items() if kind in _OPENINGS
        ]
        return facts

    def _identify(self) -> Iterator[Batch]:
        held, self._unidentified = self._unidentified, []
        objects: Iterator[Object] = filter(
            None, chain.from_iterable(records.values for records in held)
        )
        objects = dropwhile(lambda value: not is_event(value), objects)
        self.agent = identify(self._meta, list(islice(objects, _ENOUGH_TO_IDENTIFY)))
        self._begin_run()
        for records in held:
            yield from self._take(records)

    def _begin_run(self) -> None:
        self.readers.append(
            self.agent.reader(self.session, self.readers[-1] if self.readers else None)
        )
        self.last_lines.append(None)

    def _take(self, records: Records) -> Iterator[Batch]:
        self.records += len(records)
        for index, flaw in records.flaws.items():
            value, start = records.values[index], records.texts[index][:_START_KEPT]
            kind = None if value is None else kind_of(value)
            self._flawed.append(
                FlawedLine(records.lines[index], flaw, start.decode(errors="ignore"), kind)
            )
        while records:
            taken = self.readers[-1].read(records)
            if taken:
                self.last_lines[-1] = records.lines[taken - 1]
                yield len(self.readers) - 1, records if taken == len(records) else records[:taken]
            if taken == len(records):
                return
            self._begin_run()
            records = records[taken:]
