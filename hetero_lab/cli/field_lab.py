"""The commands that ask about fields."""

from typing import Annotated

import typer

import hetero_lab as hl
from hetero_lab.cli import options
from hetero_lab.cli.options import At
from hetero_lab.cli.output import Format, FormatOption, print_frame, print_text


def cooccur(
    field: Annotated[str, typer.Argument(help="A path, such as message.content[].type.")],
    paths: options.PathsArgument = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Group by this; repeat for more. By default, .type."),
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Count where a field is present, null or absent."""
    print_frame(hl.load(paths or None).cooccur(field, by or None), format)


def fields(paths: options.PathsArgument = None, format: FormatOption = Format.table) -> None:
    """List every path, with its types, event kinds and common values."""
    print_frame(hl.load(paths or None).fields(), format)


def audit(
    rule: Annotated[str, typer.Argument(help="The classifier, as a SQL condition on paths.")],
    truth: options.TruthOption,
    paths: options.PathsArgument = None,
    at: options.AtOption = At.event,
    where: options.WhereOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Test a classifier against the truth. For programs, the rows are its misfires."""
    result = hl.load(paths or None).audit(rule, truth, at.value, where)
    if format is Format.table:
        print_text(result.describe(most=50))
    else:
        print_frame(result.misfires, format)


def gates(
    truth: options.TruthOption,
    paths: options.PathsArgument = None,
    at: options.AtOption = At.event,
    where: options.WhereOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Search for a rule that separates the truth from the rest."""
    print_frame(hl.load(paths or None).gates(truth, at.value, where), format)


def traps(
    paths: options.PathsArgument = None,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Repeat for more. By default, the usual suspects."),
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Count benign and failing sessions for each value of a field."""
    print_frame(hl.load(paths or None).traps(*field or ()), format)


def drift(
    this: Annotated[str, typer.Argument(help="One set of traces.")],
    other: Annotated[str, typer.Argument(help="The set to compare it with.")],
    format: FormatOption = Format.table,
) -> None:
    """List what occurs in only one of two sets of traces."""
    print_frame(hl.load(this).drift(hl.load(other)), format)


def reads(
    paths: options.PathsArgument = None,
    adapter: options.AdapterOption = None,
    agent: options.AgentOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List the paths that an adapter never reads, or asks for in vain."""
    print_frame(hl.load(paths or None, adapter=adapter, agent=agent).reads(), format)
