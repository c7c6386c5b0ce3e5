"""The arguments that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

PathsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="PATH",
        help="Trace roots, session folders, files, globs, archives, or - for stdin. "
        "By default, the latest live trace.",
        show_default=False,
    ),
]
AdaptedOption = Annotated[str | None, typer.Option(metavar="FILE", help="The app's event dump.")]
RowsOption = Annotated[str | None, typer.Option(metavar="FILE", help="The app's row export.")]
AdapterOption = Annotated[
    str | None,
    typer.Option(metavar="MODULE", help="Your adapter: a .ts, .js or .py file, or module:Name."),
]
AdapterCommandOption = Annotated[
    str | None, typer.Option(metavar="CMD", help="Your adapter, as a program.")
]
ReducerOption = Annotated[
    str | None, typer.Option(metavar="MODULE", help="Your persistence reducer.")
]
NowOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="The replay's clock, as an ISO time.")
]
AgentOption = Annotated[
    str | None, typer.Option(metavar="TYPE", help="The agent, if the lines do not tell.")
]


class At(StrEnum):
    event = "event"
    ending = "ending"


AtOption = Annotated[At, typer.Option(help="Count each event, or each session's last state.")]
TruthOption = Annotated[str, typer.Option(metavar="SQL", help="When the rule should fire.")]
WhereOption = Annotated[str | None, typer.Option(metavar="SQL", help="Which cases count.")]
