"""What an adapter reads, held against what the wire has."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import Any

import polars as pl

from hetero_lab._util.errors import TraceError, UnreadableError
from hetero_lab._util.parallel import map_bundles
from hetero_lab.adapters.spies import Reads
from hetero_lab.fields.census import Census
from hetero_lab.fields.paths import FieldPath, Wildcard, last_key, show
from hetero_lab.lobehub.host import record_reads
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.pipeline.frames import frame_of_rows
from hetero_lab.pipeline.reading import Reading
from hetero_lab.pipeline.run import as_the_app_sees, spawn_of
from hetero_lab.pipeline.setup import Setup
from hetero_lab.sources.session import Session
from hetero_lab.wire.kinds import kind_of

Place = tuple[str, FieldPath]  # an event kind, and a path in it

_SCHEMA = dict.fromkeys(("status", "kind", "path", "near"), pl.String) | {"events": pl.Int64}
_NEAR_ENOUGH = 0.6
_ENVELOPE = "msg"


def reads(corpus: Corpus, census: Census) -> pl.DataFrame:
    if corpus.setup.dumps:
        raise TraceError("A dump does not say what the adapter read. Load your adapter instead.")
    seen, setup = Reads(), corpus.setup
    job, label = partial(_reads_of_all, setup), "Watching the adapter"
    map_bundles(job, corpus.sessions, label, portable=setup.is_portable, digest=seen.update)
    found = {_as_counted(place, census) for place in seen.found}
    whole = {_as_counted(place, census) for place in seen.whole}
    missed: Counter[Place] = Counter()
    for place, lines in seen.missed.items():
        missed[_as_counted(place, census)] += lines
    if not found:
        raise TraceError("No adapter read these traces: there is none for their agent.")
    on_wire = {(k, path): n for path, tally in census.paths.items() for k, n in tally.kinds.items()}
    seen_kinds = {kind for kind, _ in found}
    unread = {
        place: events
        for place, events in on_wire.items()
        if place[0] in seen_kinds and _is_first_unread(place, found, whole)
    }
    in_vain = {place: lines for place, lines in missed.items() if place not in on_wire}
    # A path that another subtype carries is spelled correctly, whatever it resembles.
    real = {(kind.partition("/")[0], path) for kind, path in on_wire}
    near = _pairs(((k, p) for k, p in in_vain if (k.partition("/")[0], p) not in real), unread)
    rows = [
        (status, kind, show(path), near.get((kind, path)), events)
        for status, places in (("never occurs", in_vain), ("never read", unread))
        for (kind, path), events in places.items()
    ]
    return frame_of_rows(_SCHEMA, sorted(rows, key=lambda row: (row[3] is None, *row[:3])))


def _reads_of_all(setup: Setup, sessions: list[Session]) -> Reads:
    total = Reads()
    for session in sessions:
        for reads in _reads(session, setup):
            total.update(reads)
    return total


def _reads(session: Session, setup: Setup) -> Iterator[Reads]:
    runs: dict[int, list[Any]] = {}
    try:
        reading = Reading(session, setup.agent_type)
        for run, records in reading.read_all():
            runs.setdefault(run, []).extend(as_the_app_sees(records, reading)[0])
    except UnreadableError:
        return  # the census has reported it
    spawn = spawn_of(reading, setup.clock(session))
    for values in runs.values():
        yield record_reads(setup.adapter, spawn, values, list(map(kind_of, values)))


def _as_counted(place: tuple[str, Sequence[str | None]], census: Census) -> Place:
    """The census has `*` for a key that is data, and keeps a logger's envelope."""
    kind, steps = place
    envelope = census.paths.get((_ENVELOPE, "method"))
    path: FieldPath = (_ENVELOPE,) if envelope and kind in envelope.kinds else ()
    for step in steps:
        if step is None:
            path = (*path, Wildcard.ELEMENT)
        elif (*path, step) not in census.paths and (*path, Wildcard.KEY) in census.paths:
            path = (*path, Wildcard.KEY)
        else:
            path = (*path, step)
    return kind, path


def _is_first_unread(place: Place, found: set[Place], whole: set[Place]) -> bool:
    """What lies below an unread key is not listed again."""
    kind, path = place
    if place in found or path[-1] is Wildcard.ELEMENT or path == (_ENVELOPE,):
        return False
    if any((kind, path[:depth]) in whole for depth in range(len(path) + 1)):
        return False
    parent = path[:-1]
    while parent and parent[-1] is Wildcard.ELEMENT:
        parent = parent[:-1]
    return parent in ((), (_ENVELOPE,)) or (kind, parent) in found


def _pairs(in_vain: Iterable[Place], unread: Iterable[Place]) -> dict[Place, str]:
    """Each path with the sibling that it may have been meant for: the likest first, each once."""
    siblings = defaultdict(list)
    for kind, path in unread:
        siblings[kind, path[:-1]].append(path)
    candidates = [
        (_likeness(last_key(asked), last_key(sent)), kind, asked, sent)
        for kind, asked in in_vain
        for sent in siblings[kind, asked[:-1]]
    ]
    candidates.sort(key=lambda c: (-c[0], show(c[2]), show(c[3])))
    near: dict[Place, str] = {}
    for score, kind, asked, sent in candidates:
        if score >= _NEAR_ENOUGH and (kind, asked) not in near and (kind, sent) not in near:
            near[kind, asked], near[kind, sent] = show(sent), show(asked)
    return near


def _likeness(a: str, b: str) -> float:
    """Spelling, with a bonus for the same first word: `max_attempts` and `max_retries`."""
    ratio = SequenceMatcher(None, a.replace("_", "").lower(), b.replace("_", "").lower()).ratio()
    return ratio + 0.2 * ("_" in a and "_" in b and a.split("_")[0] == b.split("_")[0])
