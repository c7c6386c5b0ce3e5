"""Our time beside the best alternative's, on each shape of corpus."""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import hetero_lab as hl
from benchmarks import peers
from benchmarks.corpus import Corpora
from benchmarks.measure import at_most, command, faster, heading, race, row, run, seconds

_COLUMNS = ("Work", "Peer", "Ours", "Theirs", "Ratio", "Target")


class Question(NamedTuple):
    field: str
    by: str | None  # as a user writes it
    path: str  # what that stands for, for the peers


# A rare field, one on most lines, and another question on the paths that those two have read.
_CLAUDE = (
    Question("rate_limit_info", "status", "rate_limit_info.status"),
    Question("event.delta", None, "type"),
    Question("rate_limit_info", "type", "type"),
)
_RARE_ELSEWHERE = Question("error", None, "type")


def api(corpora: Corpora) -> None:
    corpus = corpora["main"]
    heading(f"Python, the main corpus: {corpora.describe('main')}", *_COLUMNS)
    duck, (rare, common, another) = peers.DuckDB(corpus), _CLAUDE
    ours = _cooccur("`cooccur`, rare field", corpus, duck, rare, 2)
    jq = seconds(partial(peers.jq_cooccur, peers.stdout_files(corpus), rare.field, rare.path))
    row("`cooccur`, rare field", "jq", *faster(ours, jq))
    _cooccur("`cooccur`, field on most lines", corpus, duck, common, 1.2)
    duck.load()
    times = []
    for _ in range(3):
        traces = hl.load(corpus)
        traces.cooccur(*rare[:2])
        traces.cooccur(*common[:2])
        times.append(seconds(partial(traces.cooccur, *another[:2])))
    (theirs,) = race(partial(duck.cooccur, another.field, another.path, loaded=True))
    row("Another question", "DuckDB, loaded", *faster(sorted(times)[1], theirs, 5))
    traces = hl.load(corpus)
    traces.cooccur(*common[:2])
    ours = seconds(partial(traces.cooccur, common.field, "status"))
    (theirs,) = race(partial(duck.cooccur, common.field, "status", loaded=True))
    row("A question on a path not yet read", "DuckDB, loaded", *faster(ours, theirs))
    _fields("`fields`", corpus, duck, 4)
    _findings("`findings`", corpus, 3)


def shapes(corpora: Corpora) -> None:
    """Only `findings` on tiny sessions has a target of its own."""
    for name in ("codex", "other-agents", "one-session", "huge-lines"):
        corpus = corpora[name]
        heading(f"Python, {corpora.describe(name)}", *_COLUMNS)
        duck = peers.DuckDB(corpus)
        rare = _RARE_ELSEWHERE if name in ("codex", "other-agents") else _CLAUDE[0]
        _cooccur("`cooccur`, rare field", corpus, duck, rare, None)
        _fields("`fields`", corpus, duck, None)
        _findings("`findings`", corpus, 8 if name == "codex" else None)


def _cooccur(
    label: str, corpus: Path, duck: peers.DuckDB, question: Question, target: float | None
) -> float:
    field, by, path = question
    table = hl.load(corpus).cooccur(field, by)
    counts = table[table.columns[0], "events", "present", "sessions"].rows()
    if set(counts) != set(duck.cooccur(field, path)):
        raise RuntimeError(f"DuckDB counts {field} by {path} otherwise: {counts}")
    ours, theirs = race(
        lambda: hl.load(corpus).cooccur(field, by), partial(duck.cooccur, field, path)
    )
    row(label, "DuckDB", *faster(ours, theirs, target))
    return ours


def _fields(label: str, corpus: Path, duck: peers.DuckDB, target: float | None) -> None:
    duck.fields()  # its first run is much slower than later ones
    ours, theirs = race(lambda: hl.load(corpus).fields(), duck.fields, rounds=3)
    row(label, "DuckDB `json_tree`", *faster(ours, theirs, target))


def _findings(label: str, corpus: Path, target: float | None) -> None:
    parse = partial(peers.parse_every_line, peers.stdout_files(corpus))
    ours, theirs = race(lambda: hl.load(corpus).findings, parse, rounds=5)
    row(label, "`orjson.loads` loop", *at_most(ours, theirs, target))


def commands(corpora: Corpora) -> None:
    heading("Command line, whole process", *_COLUMNS)
    small = next(hl.samples().glob("claude-code/*-parallel-tools"))
    ours, theirs = race(partial(run, command("check", small)), peers.import_polars, rounds=15)
    row("`check`, one small trace", "`import polars`", *at_most(ours, theirs, 2))
    corpus = corpora["main"]
    for field, by, path in _CLAUDE[:2]:
        script = [sys.executable, "-m", "benchmarks.peers", str(corpus), field, path]
        asking = command("cooccur", field, corpus, *(["--by", by] if by else []))
        ours, theirs = race(partial(run, asking), partial(run, script))
        row(f"`cooccur {field}`, main corpus", "DuckDB script", *faster(ours, theirs, 1))
