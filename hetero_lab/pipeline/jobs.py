"""Work on many sessions, in which one that cannot be read does not stop the others."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from hetero_lab._util.errors import TraceError, UnreadableError
from hetero_lab._util.parallel import map_bundles
from hetero_lab.pipeline import tables
from hetero_lab.pipeline.analysis import Analysis
from hetero_lab.pipeline.reading import Reading
from hetero_lab.pipeline.setup import Setup
from hetero_lab.pipeline.tables import Overview, Row, Summary
from hetero_lab.sources.session import Session, report_unreadable

Digest = Callable[[list[Sequence[Any]]], Any]  # of the columns of one bundle

_PIPELINE_TABLES: dict[str, Callable[[Analysis], Iterator[Row]]] = {
    "tool_calls": tables.tool_call_rows,
    "adapted": tables.adapted_rows,
    "messages": tables.message_rows,
}


class Result(NamedTuple):
    """Of one bundle of sessions."""

    overviews: list[Overview]
    summaries: list[Summary]  # empty if only the wire was read
    table: Any  # columns; then whatever `digest` makes of them
    problems: list[str]


def run_job(
    sessions: Sequence[Session],
    setup: Setup,
    table: str,
    digest: Digest,
) -> list[Result]:
    """`table` is a frame's name, `overviews` or `summaries`. The wire needs no adapter."""
    is_wire = table in ("raw", "scopes", "steps", "overviews")
    job = partial(_bundle, Setup(agent_type=setup.agent_type) if is_wire else setup, table, is_wire)
    results: list[Result] = map_bundles(
        job,
        sessions,
        f"Reading {table}" if is_wire else "Checking",
        portable=is_wire or setup.is_portable,
        digest=lambda result: result._replace(table=digest(result.table)),
    )
    problems = [problem for result in results for problem in result.problems]
    if table != "summaries" or len(sessions) == 1:  # among many, they are findings
        report_unreadable(sessions, problems)
    return results


def _bundle(setup: Setup, table: str, is_wire: bool, sessions: list[Session]) -> Result:
    overviews, summaries, problems = [], [], []
    rows: list[Row] = []
    names: list[str] = []
    for session in sessions:
        try:
            if is_wire:
                overview, found = _wire(session, setup, table)
            else:
                analysis = Analysis.whole(session, setup)
                summaries.append(Summary.of(analysis))
                overview = summaries[-1].overview
                found = list(_PIPELINE_TABLES[table](analysis)) if table != "summaries" else []
        except UnreadableError as error:
            problems.append(str(error))
            summary = Summary.unreadable(session, str(error))
            summaries += [] if is_wire else [summary]
            overview, found = summary.overview, []
        except TraceError as error:  # from the user's code, which knows only the line
            raise TraceError(f"{error}\nThe session was {session.name}.") from None
        overviews.append(overview)
        rows += found
        names += [session.name] * len(found)
    columns = [names, *zip(*rows, strict=True)] if rows else []
    return Result(overviews, summaries, columns, problems)


def _wire(session: Session, setup: Setup, table: str) -> tuple[Overview, list[Row]]:
    if table in ("raw", "scopes"):
        reading = Reading(session, setup.agent_type)
        rows = list(tables.raw_rows(reading) if table == "raw" else tables.scope_rows(reading))
    else:
        reading = Reading.whole(session, setup.agent_type)
        rows = list(tables.step_rows(reading)) if table == "steps" else []
    return Overview.of(reading), rows
