"""These commands ask about fields."""

import warnings
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

import hetero_lab as hl
from hetero_lab.cli.options import PathsArgument, loading
from hetero_lab.cli.output import Format, FormatOption, print_frame, print_text

if TYPE_CHECKING:
    from hetero_lab.pipeline.setup import LoadOptions


class Unit(StrEnum):
    event = "event"
    ending = "ending"


AtOption = Annotated[Unit, typer.Option(help="Test each event, or each session's last state.")]
TruthOption = Annotated[
    str, typer.Option(metavar="SQL", help="When the rule should fire: \"@ending = 'auth'\".")
]
WhereOption = Annotated[
    str | None, typer.Option(metavar="SQL", help="Count only the cases for which this holds.")
]


def cooccur(
    field: Annotated[str, typer.Argument(help="A path, such as message.content[].type.")],
    paths: PathsArgument = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Group by this path; repeat for more. Default: .type."),
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Count where a field is present, null or absent."""
    print_frame(hl.load(paths or None).cooccur(field, by or None), format)


def fields(paths: PathsArgument = None, format: FormatOption = Format.table) -> None:
    """List every field, with its types and common values."""
    print_frame(hl.load(paths or None).fields(), format)


def audit(
    rule: Annotated[str, typer.Argument(help="A condition on paths: \"status = 'rejected'\".")],
    truth: TruthOption,
    paths: PathsArgument = None,
    at: AtOption = Unit.event,
    where: WhereOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Test a rule against what really happened.

    --truth says when the rule should fire. With --format json, csv or parquet, the rows are the
    cases that the rule gets wrong.
    """
    from hetero_lab.fields.columns import FieldWarning

    with warnings.catch_warnings():
        if format is Format.table:  # the text has the same notes
            warnings.simplefilter("ignore", FieldWarning)
        result = hl.load(paths or None).audit(rule, truth, at.value, where)
    if format is Format.table:
        print_text(result.describe(most=50))
    else:
        print_frame(result.misfires, format)


def gates(
    truth: TruthOption,
    paths: PathsArgument = None,
    at: AtOption = Unit.event,
    where: WhereOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Search for a rule that fires exactly when --truth is true."""
    print_frame(hl.load(paths or None).gates(truth, at.value, where), format)


def traps(
    paths: PathsArgument = None,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Repeat for more. Default: status and error fields."),
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Find values that occur in both good and failed runs.

    For each value of a field, it counts the completed and the failed sessions that have it.
    """
    print_frame(hl.load(paths or None).traps(*field or ()), format)


def drift(
    this: Annotated[str, typer.Argument(help="One set of traces.")],
    other: Annotated[str, typer.Argument(help="The set to compare it with.")],
    format: FormatOption = Format.table,
) -> None:
    """List what occurs in only one of two sets of traces."""
    print_frame(hl.load(this).drift(hl.load(other)), format)


@loading(without=("adapted", "rows", "adapter_cmd", "reducer", "now"))
def reads(
    load: "LoadOptions",
    everything: Annotated[
        bool, typer.Option("--all", help="List every path that is never read or never found.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """List fields that an adapter seems to read by a wrong name."""
    print_frame(hl.load(load.paths, **load.keywords()).reads(everything=everything), format)
