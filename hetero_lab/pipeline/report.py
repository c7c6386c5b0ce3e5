"""The verdict on one session or many, as text."""

from collections import Counter
from collections.abc import Sequence

from hetero_lab._util.terminal import safe
from hetero_lab.pipeline.tables import Summary


def report(summaries: Sequence[Summary], most: int | None = None) -> str:
    """At most `most` broken sessions are listed."""
    lines = _of_one(summaries[0]) if len(summaries) == 1 else _of_many(summaries, most)
    return "\n".join(map(safe, lines))


def tallies(summaries: Sequence[Summary]) -> dict[str, Counter[str]]:
    return {
        "Agents": Counter(s.overview.agent or "unknown" for s in summaries),
        "Endings": Counter(s.overview.ending or "unknown" for s in summaries),
        "Layers": Counter(_state(summary) for summary in summaries),
        "Adapter": Counter(s.verdict.layers[1].origin for s in summaries),
        "Persistence": Counter(s.verdict.layers[2].origin for s in summaries),
    }


def _state(summary: Summary) -> str:
    verdict = summary.verdict
    if verdict.broken_layer:
        return f"{verdict.broken_layer} broken"
    return "all hold" if verdict.status == "holds" else verdict.status


def _of_one(summary: Summary) -> list[str]:
    overview, verdict, _ = summary
    return [f"{overview.session}: {overview}", verdict.strip, verdict.headline]


def _of_many(summaries: Sequence[Summary], most: int | None) -> list[str]:
    lines = [f"{len(summaries):,} sessions"]
    for title, counts in tallies(summaries).items():
        listed = " · ".join(f"{name} {count:,}" for name, count in counts.most_common())
        lines.append(f"{title + ':':13}{listed}")
    broken = [summary for summary in summaries if summary.verdict.broken_layer]
    lines += [f"✗ {s.overview.session}: {s.verdict.headline}" for s in broken[:most]]
    if most is not None and len(broken) > most:
        lines.append(f"… and {len(broken) - most:,} more broken sessions")
    if all(summary.verdict.status == "holds" for summary in summaries):
        lines.append(summaries[0].verdict._replace(loose_end=None).headline)
    return lines
