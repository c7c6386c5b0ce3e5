"""`fixture`."""

import re
from functools import partial
from typing import Annotated

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab.cli import options
from hetero_lab.cli.output import print_text


def fixture(
    paths: options.PathsArgument = None,
    finding: Annotated[
        str | None, typer.Option(metavar="CODE", help="Which finding. By default, the first error.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where to write. By default, fixtures/CODE.")
    ] = None,
    line: Annotated[
        int | None, typer.Option(metavar="N", help="The finding's line, if there are several.")
    ] = None,
    lines: Annotated[
        str | None, typer.Option(metavar="A-B", help="Export this range instead of shrinking.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier fixture in DIR.")
    ] = False,
    adapted: options.AdaptedOption = None,
    rows: options.RowsOption = None,
    adapter: options.AdapterOption = None,
    adapter_cmd: options.AdapterCommandOption = None,
    reducer: options.ReducerOption = None,
    now: options.NowOption = None,
    agent: options.AgentOption = None,
) -> None:
    """Write a minimal scrubbed trace that still shows a finding, and a failing test."""
    from hetero_lab.fixtures.fixture import write_fixture
    from hetero_lab.pipeline.loading import Request

    span = None if lines is None else _span(lines)
    request = Request(paths or None, adapted, rows, adapter, adapter_cmd, reducer, now, agent)
    say = partial(typer.echo, err=True)
    written = write_fixture(
        request, request.open(), finding, out, line=line, lines=span, overwrite=overwrite, say=say
    )
    print_text(repr(written))


def _span(text: str) -> tuple[int, int]:
    if not (numbers := re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", text.strip())):
        raise TraceError(f"{text!r} is not a range of lines, such as 12-40.")
    return int(numbers[1]), int(numbers[2] or numbers[1])
