"""The public frames have dtypes that do not depend on the data.

Their rows are plain Python, which worker processes can build without importing polars.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from hetero_lab._util.values import dumps, well_formed
from hetero_lab.adapters.contract import Repeats
from hetero_lab.wire.facts import Call, Facts, Step, Usage
from hetero_lab.wire.kinds import type_and_subtype
from hetero_lab.wire.outcome import was_resumed

if TYPE_CHECKING:
    import polars as pl

    from hetero_lab.checks.finding import Finding
    from hetero_lab.pipeline.analysis import Analysis
    from hetero_lab.pipeline.reading import Reading
    from hetero_lab.pipeline.verdict import Summary

Row = tuple[Any, ...]
Schema = dict[str, Any]

# After `session`. A column is text, unless it is marked: # whole, $ decimal, ? yes or no, @ time.
_COLUMNS = {
    "sessions": "path agent cli_version model @started #lines #exit_code signal ending "
    "broken_layer verdict adapter_origin persistence_origin #steps #tool_calls #runs transport "
    "cli_session ?resumed #input_tokens #output_tokens #own_input_tokens #own_output_tokens "
    "#turns verdict_reason",
    "raw": "#record #line type subtype scope message_id text",
    "scopes": "scope",
    "turns": "#run #turn origin #first_line #last_line ending reason #status #input_tokens "
    "#output_tokens $cost_usd",
    "requests": "request_id kind call_id #line answer method #run",
    "steps": "scope #step message_id #first_line #last_line state #output_tokens "
    "#echoed_output_tokens why #run #turn",
    "tool_calls": "call_id name scope #step #call_line #result_line outcome #announced_seq "
    "#result_seq row_id #run #turn",
    "adapted": "#seq #line type #step_index chunk_type call_id scope data ?forwarded",
    "messages": "id role parent_id thread_id tool_call_id content data",
    "findings": "layer severity code #line message hint call_id cause expected found",
}


def schema_of(frame: str) -> Schema:
    return schema_from(f"session {_COLUMNS[frame]}")


def schema_from(columns: str) -> Schema:
    import polars as pl

    dtypes = {"#": pl.Int64, "$": pl.Float64, "?": pl.Boolean, "@": pl.Datetime("us", "UTC")}
    return {name.lstrip("#$?@"): dtypes.get(name[0], pl.String) for name in columns.split()}


def frame_of(schema: Schema, columns: Sequence[Sequence[Any]]) -> pl.DataFrame:
    import polars as pl

    def series(name: str, values: Sequence[Any], dtype: Any) -> pl.Series:
        if dtype == pl.List(pl.String):  # polars would make a Series of each list
            return pl.Series(name, map(dumps, values), pl.String).str.json_decode(dtype)
        try:
            return pl.Series(name, values, dtype)
        except UnicodeEncodeError:
            return pl.Series(name, [value and well_formed(value) for value in values], dtype)

    if not columns:
        return pl.DataFrame(schema=schema)
    pairs = zip(schema.items(), columns, strict=True)
    return pl.DataFrame([series(name, values, dtype) for (name, dtype), values in pairs])


def frame_of_rows(schema: Schema, rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    return frame_of(schema, list(zip(*rows, strict=True)))


def finding_row(session: str, finding: Finding) -> Row:
    values = (
        None if value is None else dumps(value) for value in (finding.expected, finding.found)
    )
    return (session, *finding[:7], finding.cause or None, *values)


def findings_frame(summaries: Sequence[Summary]) -> pl.DataFrame:
    rows = [finding_row(s.overview.session, finding) for s in summaries for finding in s.findings]
    return frame_of_rows(schema_of("findings"), rows)


def sessions_frame(summaries: Sequence[Summary]) -> pl.DataFrame:
    schema, rows = schema_of("sessions"), []
    for overview, verdict, _ in summaries:
        values = overview._asdict() | {
            "broken_layer": verdict.broken_layer,
            "verdict": verdict.status,
            "verdict_reason": verdict.reason,
            "adapter_origin": verdict.origin_of("adapter"),
            "persistence_origin": verdict.origin_of("persistence"),
        }
        rows.append([values[name] for name in schema])
    return frame_of_rows(schema, rows)


def _raw_rows(reading: Reading) -> Iterator[Row]:
    record = 0
    for run, records in reading.read_all():
        addresses = reading.readers[run].addresses(records.values)
        columns = zip(records.lines, records.values, addresses, records.texts, strict=True)
        for line, value, address, text in columns:
            kind = (None, None) if value is None else type_and_subtype(value)
            yield (record, line, *kind, *address, text.decode())
            record += 1


def _scope_rows(reading: Reading) -> Iterator[Row]:
    for run, records in reading.read_all():
        yield from (address[:1] for address in reading.readers[run].addresses(records.values))


def _runs(reading: Reading) -> Iterator[tuple[int, Facts]]:
    for _ in reading.read_all():
        pass
    return ((run, reading.facts_of(run)) for run in range(len(reading.readers)))


def _no_rows(reading: Reading) -> Iterator[Row]:
    _runs(reading)
    return iter(())


def turn_rows(reading: Reading, earlier: Usage | None = None) -> Iterator[Row]:
    """`earlier` is the total of the thread that this session resumes, if that run is loaded."""
    totals: dict[str | None, Usage | None] = {}  # by thread; None where it is unknown
    for run, facts in _runs(reading):
        thread = facts.cli_session
        if not run and (earlier or was_resumed(reading.session)):
            totals[thread] = earlier
        for turn in facts.turns:
            end = turn.end
            assert end, "the facts are settled"
            usage = turn.usage or end.usage
            if usage and facts.usage_is_cumulative and usage is end.usage:
                if thread in totals:
                    before = totals[thread]
                    usage = usage.minus(before) if before and has_grown(usage, before) else None
                totals[thread] = end.usage
            yield (
                *(run, turn.number, turn.origin, turn.first_line, turn.last_line),
                *(end.ending, end.text or None if end.ending != "completed" else None, end.status),
                *((usage.input_tokens, usage.output_tokens) if usage else (None, None)),
                end.cost_usd,
            )


def has_grown(total: Usage, before: Usage) -> bool:
    """A thread's total can fall after a kill, and stands still between two copies of one run."""
    own = total.minus(before)
    return (own.input_tokens or 0) > 0 and (own.output_tokens or 0) >= 0


def _request_rows(reading: Reading) -> Iterator[Row]:
    for run, facts in _runs(reading):
        for asked in facts.requests:
            yield asked.id, asked.kind, asked.call_id, asked.line, asked.answer, asked.method, run


def _step_rows(reading: Reading) -> Iterator[Row]:
    for run, facts in _runs(reading):
        for step in facts.steps:
            yield (
                *(step.scope, step.number, step.message_id, step.first_line, step.last_line),
                step.state,
                step.usage.output_tokens if step.usage else None,
                *(step.echoed_output_tokens, step.why, run, _turn_of(step)),
            )


def _turn_of(step: Step) -> int | None:
    return step.turn.number if step.turn else None


def _tool_call_rows(analysis: Analysis) -> Iterator[Row]:
    first_seq = 0
    for judged in analysis.judged:
        match = judged.match
        for call in judged.facts.content:
            if not (isinstance(call, Call) and call.is_counted):
                continue
            announced, result = match.announced(call), match.result(call)
            yield (
                *(call.id, call.name, call.step.scope, call.step.number),
                *(call.line, call.result_line, call.outcome),
                first_seq + announced.seq if announced else None,
                first_seq + result.seq if result else None,
                judged.tool_rows.row_of.get(call.id, {}).get("id"),
                *(judged.run.index, _turn_of(call.step)),
            )
        first_seq += len(judged.lines)


def _adapted_rows(analysis: Analysis) -> Iterator[Row]:
    first_seq = 0
    for judged in analysis.judged:
        events, executor, repeats = judged.run.output.events, judged.run.executor, Repeats()
        forwarded = set(executor.forwarded) if executor else None
        for seq, (event, line) in enumerate(zip(events, judged.lines, strict=True)):
            told = judged.run.vocabulary.describe(event)
            yield (
                *(first_seq + seq, line, told.type, told.step_index, told.subtype),
                *(told.call_id, told.scope, repeats.shortened(told.data)),
                None if forwarded is None else seq in forwarded,
            )
        first_seq += len(events)


def _message_rows(analysis: Analysis) -> Iterator[Row]:
    from hetero_lab.lobehub.dumps import message_columns

    return (message_columns(row) for run in analysis.runs for row in run.rows.messages.values())


# These need no adapter. Each reads its session to the end.
WIRE_ROWS: dict[str, Callable[[Reading], Iterator[Any]]] = {
    "overviews": _no_rows,
    "raw": _raw_rows,
    "scopes": _scope_rows,
    "turns": turn_rows,
    "requests": _request_rows,
    "steps": _step_rows,
}
APP_ROWS: dict[str, Callable[[Analysis], Iterator[Row]]] = {
    "tool_calls": _tool_call_rows,
    "adapted": _adapted_rows,
    "messages": _message_rows,
}
