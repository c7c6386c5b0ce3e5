"""The rows of each frame for one session, as plain Python, which worker processes can build."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from hetero_lab._util.values import as_count, as_text, dumps
from hetero_lab.checks.finding import Finding
from hetero_lab.checks.raw import SESSION_UNREADABLE
from hetero_lab.pipeline.analysis import Analysis
from hetero_lab.pipeline.reading import Reading
from hetero_lab.pipeline.setup import started_at
from hetero_lab.pipeline.verdict import Verdict
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Call, Ending, Usage
from hetero_lab.wire.kinds import type_and_subtype
from hetero_lab.wire.outcome import was_resumed

Row = tuple[Any, ...]


class Overview(NamedTuple):
    """What the wire says of a session as a whole."""

    session: str
    path: str
    agent: str | None = None
    transport: str | None = None
    cli_version: str | None = None
    model: str | None = None
    cli_session: str | None = None
    started: datetime | None = None
    lines: int | None = None
    runs: int | None = None
    steps: int | None = None
    tool_calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    resumed: bool | None = None
    exit_code: int | None = None
    signal: str | None = None
    ending: Ending | None = None
    ending_line: int | None = None
    # For Codex, the figures of each run, which are cumulative over its thread.
    thread_usage: tuple[tuple[str | None, Usage | None], ...] = ()
    # Of the last run alone. They take the other sessions to work out.
    own_input_tokens: int | None = None
    own_output_tokens: int | None = None

    @classmethod
    def of(cls, reading: Reading) -> "Overview":
        session, agent = reading.session, reading.agent
        runs = [reader.facts() for reader in reading.readers]
        last, exit = runs[-1], reading.exit_of(len(runs) - 1)
        per_run = [[t.usage for t in facts.terminals if t.usage] for facts in runs]
        counted = (
            per_run[-1][-1:] if last.usage_is_cumulative else [u for run in per_run for u in run]
        )
        stated_model = session.side_json("model.json").get("verifiedModel")
        return cls(
            session.name,
            session.path,
            agent.name,
            agent.transport,
            last.cli_version,
            last.model or as_text(stated_model or session.meta.get("model")),
            last.cli_session,
            started_at(session),
            reading.lines,
            len(runs),
            sum(step.scope == MAIN for facts in runs for step in facts.steps)
            if agent.is_understood
            else None,
            sum(isinstance(content, Call) for facts in runs for content in facts.content)
            if agent.is_understood
            else None,
            _total([usage.input_tokens for usage in counted]),
            _total([usage.output_tokens for usage in counted]),
            was_resumed(session),
            exit.code,
            exit.signal,
            reading.ending_of(len(runs) - 1, last),
            last.terminals[-1].line if last.terminals else reading.last_lines[-1],
            tuple(
                (facts.cli_session, usages[-1] if usages else None)
                for facts, usages in zip(runs, per_run, strict=True)
                if facts.usage_is_cumulative
            ),
        )

    def __str__(self) -> str:
        parts = [
            " ".join(filter(None, [self.agent or "unknown agent", self.cli_version])),
            _count(self.lines, "line"),
            _count(self.runs, "run") if self.runs != 1 else None,
            _count(self.steps, "step"),
            _count(self.tool_calls, "call"),
            self.ending and ("running" if self.ending == "running" else f"ended: {self.ending}"),
        ]
        return " · ".join(filter(None, parts))


class Summary(NamedTuple):
    overview: Overview
    verdict: Verdict
    findings: list[Finding]

    @classmethod
    def of(cls, analysis: Analysis) -> "Summary":
        return cls(Overview.of(analysis.reading), analysis.verdict, analysis.findings)

    @classmethod
    def unreadable(cls, session: Session, problem: str) -> "Summary":
        findings = [SESSION_UNREADABLE.at(None, problem)]
        verdict = Verdict.of(
            findings, raw="trace", adapter="not checked", persistence="not checked"
        )
        return cls(Overview(session.name, session.path), verdict, findings)


def _total(counts: list[int | None]) -> int | None:
    return as_count(sum(filter(None, counts))) if counts and None not in counts else None


def _count(number: int | None, noun: str) -> str | None:
    return None if number is None else f"{number:,} {noun}{'' if number == 1 else 's'}"


def raw_rows(reading: Reading) -> Iterator[Row]:
    """Drives the reading."""
    record = 0
    for run, records in reading.read_all():
        addresses = reading.readers[run].addresses(records.values)
        columns = zip(records.lines, records.values, addresses, records.texts, strict=True)
        for line, value, address, text in columns:
            kind = (None, None) if value is None else type_and_subtype(value)
            yield (record, line, *kind, *address, text.decode())
            record += 1


def scope_rows(reading: Reading) -> Iterator[Row]:
    """Drives the reading."""
    for run, records in reading.read_all():
        yield from (address[:1] for address in reading.readers[run].addresses(records.values))


def step_rows(reading: Reading) -> Iterator[Row]:
    for run, reader in enumerate(reading.readers):
        for step in reader.facts().steps:
            yield (
                step.scope,
                step.number,
                step.message_id,
                step.first_line,
                step.last_line,
                step.state,
                step.usage.output_tokens if step.usage else None,
                step.echoed_output_tokens,
                step.why,
                run,
            )


def tool_call_rows(analysis: Analysis) -> Iterator[Row]:
    first_seq = 0
    for judged in analysis.judged:
        shown = judged.match.shown
        for call in judged.facts.content:
            if not isinstance(call, Call):
                continue
            announced, results = shown.announcements.get(call.id), shown.results.get(call.id)
            yield (
                call.id,
                call.name,
                call.step.scope,
                call.step.number,
                call.line,
                call.result_line,
                call.outcome,
                first_seq + announced[0].seq if announced else None,
                first_seq + results[0].seq if results else None,
                judged.tool_rows.row_of.get(call.id, {}).get("id"),
                judged.run.index,
            )
        first_seq += len(shown.events)


def adapted_rows(analysis: Analysis) -> Iterator[Row]:
    first_seq = 0
    for judged in analysis.judged:
        events, executor = judged.run.output.events, judged.run.executor
        forwarded = set(executor.forwarded) if executor else set()
        for seq, (event, line) in enumerate(zip(events, judged.lines, strict=True)):
            told = judged.run.vocabulary.describe(event)
            yield (
                first_seq + seq,
                line,
                told.type,
                told.step_index,
                told.subtype,
                told.call_id,
                told.scope,
                dumps(told.data),
                seq in forwarded,
            )
        first_seq += len(events)


def message_rows(analysis: Analysis) -> Iterator[Row]:
    for run in analysis.runs:
        for row in run.rows.messages.values():
            keys = ("id", "role", "parentId", "threadId", "tool_call_id", "content")
            yield (*(as_text(row.get(key)) for key in keys), dumps(row))
