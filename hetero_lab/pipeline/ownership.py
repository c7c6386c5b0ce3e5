"""Which run a dump or an export belongs to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from hetero_lab._util.errors import TraceError
from hetero_lab._util.parallel import bulk_work
from hetero_lab._util.values import Object, as_object, as_text, dumps, loads, objects_in
from hetero_lab.lobehub.dumps import Dump, read_dump
from hetero_lab.lobehub.exports import Rows, message_id_of, read_export
from hetero_lab.lobehub.vocabulary import LobeHub
from hetero_lab.pipeline.reading import Reading
from hetero_lab.pipeline.setup import RunKey, Setup, started_at, time_in
from hetero_lab.shown.chat import Shown
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import Facts, Passage

_SNIPPET = 24
_LEAST_SHARE = 0.6
_UNIQUE_ID_LENGTH = 16  # Codex's item_0 and item_1 recur in every run


@dataclass
class Clues:
    """What a dump, or one run of an export, says about its origin."""

    ids: set[str] = field(default_factory=set)
    cli_sessions: set[str] = field(default_factory=set)
    agents: set[str] = field(default_factory=set)
    commands: dict[str, str] = field(default_factory=dict)  # by call id
    texts: set[str] = field(default_factory=set)
    errors: set[str] = field(default_factory=set)  # which the app may have worded itself
    time: datetime | None = None

    def add_calls(self, payloads: Iterable[Object]) -> None:
        for payload in payloads:
            call_id = as_text(payload.get("id")) or ""
            self.ids.add(call_id)
            try:
                arguments = as_object(loads(as_text(payload.get("arguments")) or "{}"))
            except ValueError:
                continue
            if command := as_text(arguments.get("command")):
                self.commands[call_id] = command
            elif payload.get("apiName") == "reasoning":
                self.texts.add(as_text(arguments.get("text")) or "")


class Fit(NamedTuple):
    shared_ids: int
    balance: int  # clues that agree, less those that do not
    shared_calls: int = 0  # by ids that other runs use too
    closeness: float = 0


class _Run:
    def __init__(self, reading: Reading, facts: Facts) -> None:
        self.agent = reading.agent
        self.started = started_at(reading.session)
        self.facts = facts
        ids = [*facts.calls, *(step.message_id or "" for step in facts.steps)]
        self.ids = {id for id in ids if len(id) >= _UNIQUE_ID_LENGTH}
        self.commands = {
            call.id: command
            for call in facts.calls.values()
            if (command := as_text(as_object(call.input).get("command")))
        }
        said = [content.text for content in facts.content if isinstance(content, Passage)]
        said += [t.text for t in facts.terminals] + [retry.detail for retry in facts.retries]
        self.text = _squeezed("".join(said))
        self.short_texts = {
            t for text in said if len(text) < 2 * _SNIPPET and (t := _squeezed(text))
        }
        self.is_silent = all(content.step.state == "synthetic" for content in facts.content)

    def fit(self, clues: Clues) -> Fit | None:
        if not self.agent.is_understood:  # nothing to compare with
            return Fit(0, 0) if clues.agents <= {self.agent.name} or not self.agent.name else None
        if shared := len(self.ids & clues.ids):
            return Fit(shared, 0)
        if self._contradicts(clues):
            return None
        commands = set(self.commands.values())
        agree = [command in commands for command in clues.commands.values()]
        agree += map(self._says, filter(None, map(_squeezed, clues.texts)))
        is_same_session = self.facts.cli_session in clues.cli_sessions
        if sum(agree) < _LEAST_SHARE * len(agree) and not (
            is_same_session and self.is_silent and not any(clues.ids)
        ):
            return None
        agree += filter(None, map(self._says, filter(None, map(_squeezed, clues.errors))))
        balance = 2 * sum(agree) - len(agree) + 2 * is_same_session
        calls = len(self.facts.calls.keys() & clues.ids)
        return Fit(0, balance, calls, self._closeness(clues.time))

    def _says(self, shown: str) -> bool:
        """By either end, since the fault under study may have damaged the text."""
        if shown[:_SNIPPET] in self.text or shown[-_SNIPPET:] in self.text:
            return True
        return any(shown.startswith(text * 2) for text in self.short_texts)

    def _contradicts(self, clues: Clues) -> bool:
        cli_session = self.facts.cli_session
        return bool(
            (clues.agents and self.agent.name not in clues.agents)
            or (clues.cli_sessions and cli_session and cli_session not in clues.cli_sessions)
            or (self.ids and any(len(id) >= _UNIQUE_ID_LENGTH for id in clues.ids))
            or any(self.commands.get(id, said) != said for id, said in clues.commands.items())
        )

    def _closeness(self, time: datetime | None) -> float:
        """The same prompt can be sent twice, with the same outcome."""
        if time and self.started:
            return -abs((time - self.started).total_seconds())
        return -len(self.facts.content)  # the run of which the least is left unexplained


def _squeezed(text: str) -> str:
    return "".join(text.split())


@bulk_work()
def attach_app_output(
    setup: Setup, sessions: Sequence[Session], dump_path: str | None, export_path: str | None
) -> None:
    """A dump is of one run; an export may hold any number."""
    dump = read_dump(dump_path) if dump_path else None
    exported = (
        [(rows, _clues_in_rows(rows)) for rows in read_export(export_path)] if export_path else []
    )
    dump_clues = _clues_in_dump(dump) if dump else None
    dump_fits: dict[RunKey, Fit] = {}
    row_fits: list[tuple[Fit, RunKey, int]] = []
    for key, run in _runs(sessions, setup):
        if dump_clues and (fit := run.fit(dump_clues)):
            dump_fits[key] = fit
        for index, (_, clues) in enumerate(exported):
            fit = run.fit(clues)
            # Rows that say nothing can only be those of a run that said nothing.
            says_something = any(clues.texts) or clues.commands or clues.errors
            if fit and (fit.shared_ids or (fit.balance and says_something) or run.is_silent):
                row_fits.append((fit, key, index))
    loaded = sessions[0].name if len(sessions) == 1 else f"any of the {len(sessions)} sessions"
    refusal = f"belongs to another run: its ids and texts are not those of {loaded}"
    if dump:
        if not dump_fits:
            raise TraceError(f"{dump_path}: this dump {refusal}")
        setup.dumps = {_best(dump_fits, dump): dump}
    if export_path and not row_fits:
        raise TraceError(f"{export_path}: this export {refusal}")
    setup.exports, taken = {}, set()
    for _, key, index in sorted(row_fits, reverse=True):
        if key not in setup.exports and index not in taken:
            setup.exports[key] = exported[index][0]
            taken.add(index)


def _best(fits: dict[RunKey, Fit], dump: Dump) -> RunKey:
    best = max(fits.values())
    first, *others = (key for key, fit in fits.items() if fit == best)
    if others and not (best.shared_ids or best.balance):
        raise TraceError(
            f"{dump.path}: says too little to tell which session it is of. Load that one alone."
        )
    return first


def _runs(sessions: Sequence[Session], setup: Setup) -> Iterator[tuple[RunKey, _Run]]:
    for session in sessions:
        try:
            reading = Reading.whole(session, setup.agent_type)
        except TraceError:
            if len(sessions) == 1:
                raise
            continue  # it becomes a finding of its own
        for index, reader in enumerate(reading.readers):
            yield (session.path, index), _Run(reading, reader.facts())


def _clues_in_dump(dump: Dump) -> Clues:
    clues, shown = Clues(), Shown(dump.events, LobeHub())
    calls = (found[0].event for found in shown.announcements.values())
    clues.add_calls({"id": c.id, "apiName": c.name, "arguments": dumps(c.input)} for c in calls)
    for lane in shown.lanes.values():
        clues.ids.update(bubble.message_id or "" for bubble in lane.bubbles)
        chunks = lane.chunks["text"]
        pairs = zip(map(lane.bubble_at, chunks.seqs), chunks.texts, strict=True)
        for _, bubble in groupby(pairs, key=lambda pair: pair[0]):
            clues.texts.add("".join(text for _, text in bubble))
    for event in dump.events:
        data = event["data"]
        if event["type"] == "stream_start":
            clues.cli_sessions.update(filter(None, [as_text(data.get("sessionId"))]))
            clues.agents.update(filter(None, [as_text(data.get("provider"))]))
        elif event["type"] == "error":
            clues.texts.add(as_text(data.get("stderr")) or "")
            if not data.get("stderr"):
                clues.errors.add(as_text(data.get("message")) or "")
    return clues


def _clues_in_rows(rows: Rows) -> Clues:
    clues = Clues()
    for row in rows.messages.values():
        clues.time = clues.time or time_in(row.get("createdAt"))
        clues.ids.update([message_id_of(row) or "", as_text(row.get("tool_call_id")) or ""])
        cli_session = as_text(as_object(row.get("metadata")).get("heteroSessionId"))
        clues.cli_sessions.update(filter(None, [cli_session]))
        if row.get("role") == "assistant":
            clues.add_calls(objects_in(row.get("tools")))
            error = as_object(as_object(row.get("error")).get("body"))
            clues.errors.update(
                filter(None, [as_text(error.get("stderr") or error.get("message"))])
            )
            if row.get("content") != "...":  # the placeholder of an assistant without text
                clues.texts.add(as_text(row.get("content")) or "")
    return clues
