"""Our time beside the best alternative's, on each shape of corpus."""

import sys
from functools import partial
from pathlib import Path

import hetero_lab as hl
from benchmarks import peers
from benchmarks.corpus import Corpora
from benchmarks.measure import at_most, command, faster, heading, race, row, run, seconds

_COLUMNS = ("Work", "Peer", "Ours", "Theirs", "Ratio", "Target")

# A rare field and one on most lines, each with the path that it is grouped by.
_CLAUDE = ("rate_limit_info", "rate_limit_info.status"), ("event.delta", "type")
_CODEX = ("error", "type"), ("item", "type")


def api(corpora: Corpora) -> None:
    for name in ("main", "varied", "one-session", "small-sessions", "codex", "huge-lines"):
        corpus = corpora[name]
        heading(f"Python, {corpora.describe(name)}", *_COLUMNS)
        _one_shape(corpus, *(_CODEX if name == "codex" else _CLAUDE), with_jq=name == "main")


def _one_shape(
    corpus: Path, rare: tuple[str, str], common: tuple[str, str], *, with_jq: bool
) -> None:
    duck, files = peers.DuckDB(corpus), peers.stdout_files(corpus)

    def cooccur(field: str, by: str) -> object:
        return hl.load(corpus).cooccur(field, by=f".{by}")

    for label, question, target in (("rare field", rare, 2), ("field on most lines", common, 1)):
        _check_same_answer(corpus, duck, *question)
        ours, theirs = race(partial(cooccur, *question), partial(duck.cooccur, *question))
        row(f"`cooccur`, {label}", "DuckDB", *faster(ours, theirs, target))
        if with_jq:
            jq = seconds(partial(peers.jq_cooccur, files, *question))
            row(f"`cooccur`, {label}", "jq", *faster(ours, jq))

    # Both paths have been read, but never asked about together.
    duck.load()
    again, times = (rare[0], common[1]), []
    for _ in range(3):
        traces = hl.load(corpus)
        traces.cooccur(rare[0], by=f".{common[0]}.type")
        traces.cooccur(common[0], by=f".{common[1]}")
        times.append(seconds(partial(traces.cooccur, again[0], by=f".{again[1]}")))
    (theirs,) = race(partial(duck.cooccur, *again, loaded=True))
    row("Another question", "DuckDB, loaded", *faster(sorted(times)[1], theirs, 5))

    ours, theirs = race(lambda: hl.load(corpus).fields(), duck.fields)
    row("`fields`", "DuckDB `json_tree`", *faster(ours, theirs, 8))
    ours, theirs = race(lambda: hl.load(corpus).findings, partial(peers.parse_every_line, files))
    row("`findings`", "`orjson.loads` loop", *at_most(ours, theirs, 2.5))


def _check_same_answer(corpus: Path, duck: peers.DuckDB, field: str, by: str) -> None:
    ours = hl.load(corpus).cooccur(field, by=f".{by}")[by, "events", "present", "sessions"].rows()
    if set(ours) != set(duck.cooccur(field, by)):
        raise RuntimeError(f"DuckDB counts {field} by {by} otherwise: {ours}")


def commands(corpora: Corpora) -> None:
    heading("Command line, whole process", *_COLUMNS)
    small = next(hl.samples().glob("claude-code/*-parallel-tools"))
    ours, theirs = race(partial(run, command("check", small)), peers.import_polars, rounds=15)
    row("`check`, one small trace", "`import polars`", *at_most(ours, theirs, 2))
    corpus = corpora["main"]
    for field, by in _CLAUDE:
        script = [sys.executable, "-m", "benchmarks.peers", str(corpus), field, by]
        asking = command("cooccur", field, corpus, "--by", f".{by}")
        ours, theirs = race(partial(run, asking), partial(run, script))
        row(f"`cooccur {field}`, main corpus", "DuckDB script", *faster(ours, theirs))
