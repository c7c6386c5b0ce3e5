"""This module compares the paths that an adapter reads with those that the traces have."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

import polars as pl

from hetero_lab._util.errors import TraceError
from hetero_lab.adapters.spies import Reads
from hetero_lab.fields.census import Census
from hetero_lab.fields.columns import Columns, warn
from hetero_lab.fields.paths import FieldPath, Wildcard, last_key, outside_arrays, show
from hetero_lab.pipeline.frames import frame_of_rows

KindPath = tuple[str, FieldPath]  # an event kind, and a path in it

_SCHEMA = dict.fromkeys(("status", "kind", "path", "near"), pl.String) | {
    "events": pl.Int64,
    "agent": pl.String,
}
_NEAR_ENOUGH = 0.6
_ENVELOPE = "msg"


def reads(columns: Columns, *, everything: bool) -> pl.DataFrame:
    by_agent: dict[str | None, list[int]] = {}
    for index, agent in enumerate(columns.session_fact("@agent")):
        by_agent.setdefault(agent, []).append(index)
    rows, unwatched = [], []
    for agent, indexes in by_agent.items():  # agents share kinds, such as `error`
        its = columns if len(by_agent) == 1 else Columns(columns.corpus.narrowed(indexes))
        seen = its.corpus.adapter_reads()
        if seen.found:
            rows += [(*row, agent) for row in _differences(seen, its.census)]
        else:
            unwatched.append(agent or "an unknown agent")
    if unwatched:
        problem = f"No adapter reads the traces of {', '.join(unwatched)}. Load yours as `adapter`."
        if len(unwatched) == len(by_agent):
            raise TraceError(problem)
        warn(problem)
    rows.sort(key=lambda row: (row[3] is None, *row[:3]))
    likely = [row for row in rows if row[3]]
    if not (likely or everything):
        warn(
            "The adapter asks for no path that looks like a mistake for another. To list all "
            f"{len(rows):,} paths that it never reads or never finds, use everything=True (--all)."
        )
    return frame_of_rows(_SCHEMA, rows if everything else likely)


def _differences(seen: Reads, census: Census) -> Iterator[tuple[str, str, str, str | None, int]]:
    found = {_as_counted(place, census) for place in seen.found}
    whole = {_as_counted(place, census) for place in seen.whole}
    missed: Counter[KindPath] = Counter()
    for place, lines in seen.missed.items():
        missed[_as_counted(place, census)] += lines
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
    for status, places in (("never occurs", in_vain), ("never read", unread)):
        for (kind, path), events in places.items():
            yield status, kind, show(path), near.get((kind, path)), events


def _as_counted(place: tuple[str, Sequence[str | None]], census: Census) -> KindPath:
    """Write a path as the statistics do: with `*` for ids, and inside a logger's envelope."""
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


def _is_first_unread(place: KindPath, found: set[KindPath], whole: set[KindPath]) -> bool:
    """Tell whether the adapter reads the path's parent, but not the path itself."""
    kind, path = place
    if place in found or path[-1] is Wildcard.ELEMENT or path == (_ENVELOPE,):
        return False
    if any((kind, path[:depth]) in whole for depth in range(len(path) + 1)):
        return False
    parent = outside_arrays(path[:-1])
    return parent in ((), (_ENVELOPE,)) or (kind, parent) in found


def _pairs(in_vain: Iterable[KindPath], unread: Iterable[KindPath]) -> dict[KindPath, str]:
    """Pair each missing path with the unread one that it most likely means.

    That is a similar key in the same object, or the same key in another.
    """
    by_kind = defaultdict(list)
    for kind, path in unread:
        by_kind[kind].append(path)
    candidates = [
        (_likeness(last_key(asked), last_key(sent)), kind, asked, sent)
        for kind, asked in in_vain
        for sent in by_kind[kind]
        if sent[:-1] == asked[:-1] or sent[-1] == asked[-1]
    ]
    candidates.sort(key=lambda c: (-c[0], show(c[2]), show(c[3])))
    near: dict[KindPath, str] = {}
    for score, kind, asked, sent in candidates:
        if score >= _NEAR_ENOUGH and (kind, asked) not in near and (kind, sent) not in near:
            near[kind, asked], near[kind, sent] = show(sent), show(asked)
    return near


def _likeness(a: str, b: str) -> float:
    """Compare spelling, with a bonus for one first word: `max_attempts` and `max_retries`."""
    ratio = SequenceMatcher(None, a.replace("_", "").lower(), b.replace("_", "").lower()).ratio()
    return ratio + 0.2 * ("_" in a and "_" in b and a.split("_")[0] == b.split("_")[0])
