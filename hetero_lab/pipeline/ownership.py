"""This module tells which runs a dump of the app's events, or an export of its rows, belongs to."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import NamedTuple

from hetero_lab._util.errors import TraceError, UnreadableError
from hetero_lab._util.parallel import bulk_work
from hetero_lab._util.terminal import safe
from hetero_lab._util.values import Object, time_in
from hetero_lab.adapters.contract import AdapterSource
from hetero_lab.lobehub import dumps as lobehub
from hetero_lab.lobehub.exports import Rows, read_export
from hetero_lab.lobehub.vocabulary import LobeHub
from hetero_lab.pipeline.reading import Reading
from hetero_lab.pipeline.setup import LoadOptions, RunKey, Setup
from hetero_lab.pipeline.vocabularies import VOCABULARIES, recognise
from hetero_lab.shown import events as shown
from hetero_lab.shown.vocabulary import Vocabulary
from hetero_lab.sources.app_output import objects_of
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import Call, Facts, Passage
from hetero_lab.wire.kinds import command_in

_SNIPPET = 24
_LEAST_SHARE = 0.6
_UNIQUE_ID_LENGTH = 16  # short ids, such as item_0, recur in every run
_MOST_COMPARISONS = 20_000  # beyond this, a run is tried only if it shares a clue with the part
_PARTS_ASKED = 20  # to break a tie
_CONTENT = (shown.Text, shown.ToolCall)

ONLY_LOBEHUB_HAS_ROWS = (
    "Rows and reducers are LobeHub's, but these events are in another vocabulary. "
    "Leave out rows and reducer: the verdict is then on raw and adapter."
)


@dataclass
class Dump:
    """The app really produced these events, for one run."""

    events: list[Object]
    vocabulary: type[Vocabulary]
    raw_lines: lobehub.RawLines = field(default_factory=list)
    stray: int = 0  # events around these that may be another run's, or made up


@dataclass
class _Clues:
    """These clues in a part of a dump or an export show which run it came from."""

    message_ids: set[str] = field(default_factory=set)
    call_ids: set[str] = field(default_factory=set)
    cli_sessions: set[str] = field(default_factory=set)
    agents: set[str] = field(default_factory=set)
    commands: dict[str, str] = field(default_factory=dict)  # by call id
    texts: set[str] = field(default_factory=set)
    errors: set[str] = field(default_factory=set)  # which the app may have worded itself
    turn_ends: int = 0
    has_cli_ids: bool = True  # else the app makes up its own ids for sessions and messages
    time: datetime | None = None

    @classmethod
    def of(cls, events: Iterable[shown.ShownEvent], vocabulary: type[Vocabulary]) -> "_Clues":
        clues = cls(has_cli_ids="ids" in vocabulary.expresses)
        passages: list[list[str]] = []
        open_passages: dict[tuple[str, str, str | None], list[str]] = {}
        for said in events:
            if isinstance(said, shown.Text):
                if (key := (said.scope, said.voice, said.message_id)) not in open_passages:
                    passages.append(open_passages.setdefault(key, []))
                open_passages[key].append(said.text)
                clues.message_ids.update(filter(None, [said.message_id]))
            elif isinstance(said, shown.MessageStart):
                open_passages.clear()
                clues.message_ids.update(filter(None, [said.id]))
            elif isinstance(said, shown.ToolCall | shown.ToolUpdate | shown.ToolResult):
                clues.call_ids.update(filter(None, [said.id]))
                if isinstance(said, shown.ToolCall):
                    open_passages.clear()
                if command := command_in(getattr(said, "input", None)):
                    clues.commands[said.id] = command
            elif isinstance(said, shown.Session):
                clues.cli_sessions.update(filter(None, [said.id]))
            elif isinstance(said, shown.TurnEnd):
                clues.turn_ends += 1
                clues.errors.update(filter(None, [_squeezed(said.message or "")]))
        clues.texts = {text for pieces in passages if (text := _squeezed("".join(pieces)))}
        return clues


class _Fit(NamedTuple):
    shared_ids: int
    balance: int  # clues that agree, less those that do not
    shared_calls: int = 0  # by ids that other runs use too
    closeness: float = 0
    is_doubtful: bool = False  # something contradicts it, but the app may just be broken

    @property
    def is_telling(self) -> bool:
        return bool(self.shared_ids) or self.balance > 0


class _Candidate:
    """These are the wire's facts about a run that the clues may belong to."""

    def __init__(self, reading: Reading, facts: Facts) -> None:
        self.agent = reading.agent
        self.started = reading.session.started
        self.cli_session = facts.cli_session
        self.turns, self.size = max(len(facts.turns), 1), len(facts.content)
        calls = [call for call in facts.content if isinstance(call, Call)]
        self.calls = set(facts.calls)
        self.items = self.calls | facts.other_items.keys()  # all that an app may show as a call
        self.call_ids = _unique(self.calls)
        self.ids = self.call_ids | _unique(step.message_id or "" for step in facts.steps)
        self.commands = {command for call in calls if (command := command_in(call.input))}
        said = [content.text for content in facts.content if isinstance(content, Passage)]
        said += [t.text for t in facts.terminals]
        said += [incident.detail for incident in (*facts.retries, *facts.remarks)]
        squeezed = list(map(_squeezed, said))
        self.text = "".join(squeezed)
        self.text_ends = _ends_of(squeezed)
        self.short_texts = {
            t for text in said if len(text) < 2 * _SNIPPET and (t := _squeezed(text))
        }
        self.is_silent = all(content.step.state == "synthetic" for content in facts.content)

    def fit(self, clues: _Clues) -> _Fit | None:
        """None means that the clues belong to another run."""
        is_other_agent = bool(clues.agents and self.agent.name) and (
            self.agent.name not in clues.agents
        )
        if not self.agent.is_understood:  # there is nothing else to compare with
            return None if is_other_agent else _Fit(0, 0)
        if shared := len(self.ids & clues.call_ids) + len(self.ids & clues.message_ids):
            return _Fit(shared, 0)
        commands = [command in self.commands for command in clues.commands.values()]
        texts = list(map(self._says, clues.texts))
        errors = sum(map(self._says, clues.errors))
        cli_session = self.cli_session
        is_same_session = cli_session in clues.cli_sessions
        foreign_ids = (self.call_ids and _unique(clues.call_ids)) or (
            clues.has_cli_ids and self.ids and _unique(clues.call_ids | clues.message_ids)
        )
        is_other_session = clues.has_cli_ids and clues.cli_sessions and cli_session
        against = [is_other_agent, is_other_session and not is_same_session, foreign_ids]
        names_another = any(against)
        in_favour = [is_same_session, errors]
        # A run that said nothing may be shown with a notice of the app's own.
        is_notice = self.is_silent and not clues.call_ids and not clues.message_ids
        for agree in (commands, [] if is_notice and is_same_session else texts):
            against.append(sum(agree) < _LEAST_SHARE * len(agree))
            in_favour.append(any(agree))
        objections = sum(map(bool, against))
        objections += bool(objections and clues.errors and not errors)
        # One thing that is wrong may be the fault under study.
        if objections > 1 or (names_another and not any(in_favour)):
            return None
        balance = 2 * sum(commands + texts) - len(commands + texts) + errors + 2 * is_same_session
        calls = len(self.calls & clues.call_ids)
        return _Fit(0, balance, calls, self._closeness(clues.time), bool(objections))

    def _says(self, text: str) -> bool:
        """Either end is enough, since the fault under study may have damaged the text."""
        if text[:_SNIPPET] in self.text or text[-_SNIPPET:] in self.text:
            return True
        return any(text.startswith(short * 2) for short in self.short_texts)

    def _closeness(self, time: datetime | None) -> float:
        """The same prompt can be sent twice, with the same outcome."""
        if time and self.started:
            return -abs((time - self.started).total_seconds())
        return -self.size  # the run of which the least is left unexplained


class _Runs:
    """The loaded runs are indexed, so that many parts need not each be compared with them all."""

    def __init__(self, runs: Iterable[tuple[RunKey, _Candidate]], parts: int) -> None:
        self.all = dict(runs)
        self._are_many = parts * len(self.all) > _MOST_COMPARISONS
        self._silent = [key for key, run in self.all.items() if run.is_silent]
        self._with: dict[str | None, list[RunKey]] = {}
        for key, run in self.all.items():
            for sign in {*run.ids, *run.commands, *run.text_ends, run.cli_session}:
                self._with.setdefault(sign, []).append(key)

    def fits(self, clues: _Clues, *groups: Iterable[RunKey]) -> dict[RunKey, _Fit]:
        keys = sorted(self.all.keys() & chain(*groups))
        return {key: fit for key in keys if (fit := self.all[key].fit(clues))}

    def best_fits(self, clues: _Clues, likely: Iterable[RunKey] = ()) -> dict[RunKey, _Fit]:
        """Shared ids outrank all else, and next comes a run that agrees with every clue."""
        if fits := self.fits(clues, *self._having(_unique(clues.call_ids | clues.message_ids))):
            return fits
        sessions = self._having(clues.cli_sessions)
        ends = _ends_of(clues.texts | clues.errors)
        groups = sessions + self._having({*clues.commands.values(), *ends})
        full = len(clues.commands) + len(clues.texts) + len(clues.errors) + 2 * bool(sessions)
        for keys in (likely, min(groups, key=len, default=[])) if full else ():
            fits = self.fits(clues, keys)
            if any(fit.balance == full and not fit.is_doubtful for fit in fits.values()):
                return fits
        if not self._are_many:  # a text that is damaged at both ends can still be found
            return self.fits(clues, self.all)
        return self.fits(clues, *groups, () if clues.texts or clues.commands else self._silent)

    def _having(self, signs: Iterable[str]) -> list[list[RunKey]]:
        return [self._with[sign] for sign in sorted(signs) if sign in self._with]


class _Part(NamedTuple):
    """A stretch of a dump, such as one response body, belongs to one run."""

    seqs: range
    clues: _Clues
    has_opening: bool  # it starts as the dump does

    def claims(self, runs: _Runs, likely: Iterable[RunKey] = ()) -> dict[RunKey, _Fit]:
        fits = runs.best_fits(self.clues, likely)
        return {key: fit for key, fit in fits.items() if fit.is_telling}


@bulk_work()
def attach_app_output(setup: Setup, sessions: Sequence[Session], options: LoadOptions) -> None:
    """A dump and an export may each hold any number of runs."""
    dump_path, export_path = (p and os.path.expanduser(p) for p in (options.adapted, options.rows))
    dump = _read_dump(dump_path, setup.vocabulary) if dump_path else None
    if dump and dump.vocabulary is not LobeHub:
        if export_path or setup.reducer:
            raise TraceError(ONLY_LOBEHUB_HAS_ROWS)
        setup.adapter = AdapterSource()  # the other sessions are not LobeHub's either
    exported = read_export(export_path) if export_path else []
    parts = list(_parts_of(dump)) if dump else []
    runs = _Runs(_candidates(sessions, setup), max(len(parts), len(exported)))
    loaded = sessions[0].name if len(sessions) == 1 else f"any of the {len(sessions)} sessions"
    refusal = f"belongs to another run: its ids and texts are not those of {loaded}"
    if dump and dump_path:
        if not (first := _first_owner(parts, runs, dump_path, len(sessions))):
            raise TraceError(f"{dump_path}: this dump {refusal}")
        setup.dumps = _split(dump, parts, first, runs, dump_path)
    if export_path:
        setup.exports = _share_rows(exported, runs)
        if not setup.exports:
            raise TraceError(f"{export_path}: this export {refusal}")


def _read_dump(path: str, vocabulary: type[Vocabulary] | None) -> Dump:
    values = list(objects_of(path, may_end_torn=True))  # the app may have been stopped
    if vocabulary:
        refuse_another_vocabulary(vocabulary, values)
    vocabulary = vocabulary or vocabulary_of_dump(values)
    if vocabulary is LobeHub:
        events, raw_lines = lobehub.unwrap(values)
        if events or raw_lines:
            return Dump(events, LobeHub, raw_lines)
    elif vocabulary and values:
        return Dump(values, vocabulary)
    raise TraceError(
        f"{path}: holds no app events that can be read. "
        f"The known vocabularies are {', '.join(known.name for known in VOCABULARIES)}. "
        "For events of your own, write a function that translates them, and give it with "
        "--vocabulary file.py:function (in Python, vocabulary=)."
    )


def vocabulary_of_dump(values: Sequence[Object]) -> type[Vocabulary] | None:
    return recognise(values) or (LobeHub if any(map(lobehub.is_wrapper, values)) else None)


def refuse_another_vocabulary(expected: type[Vocabulary], events: Sequence[Object]) -> None:
    """Read in the wrong vocabulary, every event would look lost."""
    if expected in VOCABULARIES and not any(map(expected.speaks, events)):
        found = vocabulary_of_dump(events)
        if found and found is not expected:
            raise TraceError(f"The events are in the vocabulary {found.name}, not {expected.name}.")


def _parts_of(dump: Dump) -> Iterator[_Part]:
    """The dump is cut where it starts again as it began, and before content that follows an end."""
    describe, translate = dump.vocabulary.describe, dump.vocabulary().translate
    said = [list(translate(event)) for event in dump.events]

    def kind(seq: int) -> object:
        told = describe(dump.events[seq])
        return told.type, told.subtype, told.detail

    opening = said and not any(isinstance(event, _CONTENT) for event in said[0]) and kind(0)
    starts, has_ended, has_content = {0: True}, False, False
    for seq, events in enumerate(said):
        goes_on = has_ended and any(isinstance(e, (*_CONTENT, shown.MessageStart)) for e in events)
        if (opens := (has_content or has_ended) and kind(seq) == opening) or goes_on:
            starts[seq], has_ended, has_content = opens, False, False
        has_content = has_content or any(isinstance(event, _CONTENT) for event in events)
        has_ended = has_ended or any(isinstance(event, shown.TurnEnd) for event in events)
    for start, stop in zip(starts, [*starts, len(said)][1:], strict=True):
        clues = _Clues.of(chain.from_iterable(said[start:stop]), dump.vocabulary)
        if dump.vocabulary is LobeHub:
            clues.agents = lobehub.agents_in(dump.events[start:stop])
        yield _Part(range(start, stop), clues, starts[start])


def _first_owner(parts: Sequence[_Part], runs: _Runs, path: str, sessions: int) -> RunKey | None:
    """The first part that says enough decides. The later ones break a tie."""
    if telling := list(islice(filter(None, (part.claims(runs) for part in parts)), _PARTS_ASKED)):
        claims, support = telling[0], Counter(chain(*telling))
        return max(claims, key=lambda key: (*_rank(claims[key]), support[key], claims[key]))
    fits = dict.fromkeys(runs.all, _Fit(0, 0))
    for part in reversed(parts):  # which leaves the fits of the first
        fits = runs.fits(part.clues, fits)
        fits = {key: fit for key, fit in fits.items() if fit.balance >= 0 or sessions == 1}
    best = max(fits.values(), default=None)
    possible = [key for key, fit in fits.items() if fit == best or sessions == 1]
    if len({session for session, _ in possible}) > 1:
        raise TraceError(
            f"{path}: says too little to tell which session it is of. Load that one alone."
        )
    if possible and sessions > 1:
        guess = f"says little, so it may be of another session than {possible[0][0]}"
        warnings.warn(safe(f"{path}: {guess}. To be sure, load its session alone."), stacklevel=2)
    return next(iter(possible), None)


def _rank(fit: _Fit) -> tuple[int, ...]:
    return fit.shared_ids, not fit.is_doubtful, fit.balance, fit.shared_calls


def _split(
    dump: Dump, parts: Sequence[_Part], first: RunKey, runs: _Runs, path: str
) -> dict[RunKey, Dump]:
    """A part stays with the run before it, unless another run has a better claim."""
    dumps: dict[RunKey, Dump] = {}
    room = Counter({key: run.turns for key, run in runs.all.items()})
    current, foreign = first, 0
    is_placed = any(part.claims(runs) for part in parts)
    for part in parts:
        ends = part.clues.turn_ends
        # Anything less than a turn of its own may be something that the app made up.
        is_a_turn = part.has_opening or ends > 0
        following = (current[0], current[1] + 1)
        likely = [key for key in (current, following) if room[key] > 0]
        claims = {
            key: (*_rank(fit), room[key] > 0, key == current, key == following, fit.closeness)
            for key, fit in part.claims(runs, likely).items()
            if is_a_turn or fit.shared_ids or key[0] == current[0]
        }
        is_spare = False
        if claims:
            current = max(claims, key=claims.__getitem__)
        elif is_a_turn and room[current] <= 0 and runs.fits(part.clues, [following]):
            current = following
        elif part.has_opening and ends and is_placed:
            is_spare = room[current] <= 0 or room[current] == runs.all[current].turns
        own = dumps.setdefault(current, Dump([], dump.vocabulary))
        fit = runs.all[current].fit(part.clues)
        if is_spare and not fit:
            foreign += len(part.seqs)
        elif is_spare and fit and fit.is_doubtful:
            own.stray += len(part.seqs)
        else:
            room[current] -= ends
            own.events += dump.events[part.seqs.start : part.seqs.stop]
    if foreign:
        problem = f"{foreign:,} events belong to a run that is not loaded, and are not checked."
        warnings.warn(safe(f"{path}: {problem}"), stacklevel=2)
    return {key: dump if len(own.events) == len(dump.events) else own for key, own in dumps.items()}


def _row_fits(exported: Sequence[Rows], runs: _Runs) -> Iterator[tuple[_Fit, RunKey, int]]:
    for index, clues in enumerate(map(_clues_in_rows, exported)):
        says_something = clues.texts or clues.commands or clues.errors
        for key, fit in runs.best_fits(clues).items():
            if fit.is_doubtful and not (fit.is_telling and len(exported) == 1):
                continue
            # Rows that say nothing are those of a run that said nothing, or they lost their text.
            run, is_only_pair = runs.all[key], len(runs.all) == len(exported) == 1
            has_its_calls = is_only_pair and clues.call_ids and clues.call_ids <= run.items
            if (
                fit.shared_ids
                or run.is_silent
                or (fit.balance if says_something else has_its_calls)
            ):
                yield fit, key, index


def _share_rows(exported: Sequence[Rows], runs: _Runs) -> dict[RunKey, Rows]:
    """An export is cut at each prompt, so a run takes as many pieces as it has turns."""
    owners: dict[int, RunKey] = {}
    taken: Counter[RunKey] = Counter()
    for fit, key, index in sorted(
        _row_fits(exported, runs), key=lambda f: (_rank(f[0]), f), reverse=True
    ):
        if index not in owners and (
            fit.shared_ids or taken[key] < (runs.all[key].turns if fit.is_telling else 1)
        ):
            owners[index] = key
            taken[key] += 1
    shared: dict[RunKey, list[Rows]] = {}
    for index, key in sorted(owners.items()):
        shared.setdefault(key, []).append(exported[index])
    return {key: Rows.joined(parts) for key, parts in shared.items()}


def _candidates(sessions: Sequence[Session], setup: Setup) -> Iterator[tuple[RunKey, _Candidate]]:
    for session in sessions:
        try:
            reading = Reading.whole(session, setup.agent_type)
        except UnreadableError:
            if len(sessions) == 1:
                raise
            continue  # it becomes a finding of its own
        for index in range(len(reading.readers)):
            yield (session.path, index), _Candidate(reading, reading.facts_of(index))


def _clues_in_rows(rows: Rows) -> _Clues:
    clues = _Clues.of(lobehub.shown_in(rows), LobeHub)
    clues.time = next(filter(None, map(time_in, lobehub.creation_times(rows))), None)
    return clues


def _ends_of(texts: Iterable[str]) -> set[str]:
    return {end for text in texts if text for end in (text[:_SNIPPET], text[-_SNIPPET:])}


def _unique(ids: Iterable[str]) -> set[str]:
    return {id for id in ids if len(id) >= _UNIQUE_ID_LENGTH}


def _squeezed(text: str) -> str:
    return "".join(text.split())
