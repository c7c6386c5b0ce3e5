"""This is the `fixture` command."""

import re
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from hetero_lab._util.errors import TraceError
from hetero_lab.cli import options
from hetero_lab.cli.output import print_text

if TYPE_CHECKING:
    from hetero_lab.pipeline.setup import LoadOptions


@options.loading()
def fixture(
    load: "LoadOptions",
    finding: Annotated[
        str | None, typer.Option(metavar="CODE", help="The finding. By default, the first error.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where to write. By default, fixtures/CODE.")
    ] = None,
    line: Annotated[
        int | None, typer.Option(metavar="N", help="The finding's line, if there are several.")
    ] = None,
    lines: Annotated[
        str | None, typer.Option(metavar="A-B", help="Export this range instead of minimising.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier fixture in DIR.")
    ] = False,
) -> None:
    """Turn a finding into a small trace and a failing test.

    The trace keeps only the lines that show the finding, without your private text.
    """
    from hetero_lab.fixtures.fixture import write_fixture
    from hetero_lab.pipeline.corpus import Corpus

    span = None if lines is None else _span(lines)
    say = partial(typer.echo, err=True)
    written = write_fixture(
        load, Corpus.open(load), finding, out, line=line, lines=span, overwrite=overwrite, say=say
    )
    print_text(repr(written))


def _span(text: str) -> tuple[int, int]:
    if not (numbers := re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", text.strip())):
        raise TraceError(f"{text!r} is not a range of lines, such as 12-40.")
    return int(numbers[1]), int(numbers[2] or numbers[1])
