"""Several commands share these arguments."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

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
_LOAD_OPTIONS = {
    "adapted": ("FILE", "The events that your app really sent: a saved response or a dump."),
    "rows": ("FILE", "The message rows that LobeHub really wrote."),
    "adapter": ("MODULE", "Your adapter: a .ts, .js or .py file, or module:Name."),
    "adapter_cmd": ("CMD", "Your adapter, as a program."),
    "reducer": ("MODULE", "Your persistence reducer, for LobeHub."),
    "vocabulary": (
        "NAME",
        "Your app's kind of events: lobehub, acp, ai-sdk, ag-ui, or file.py:function for your own.",
    ),
    "now": ("TIME", "The time that adapters see, in ISO format."),
    "agent": ("TYPE", "The agent, if it is not recognised from the trace."),
}

Command = Callable[..., None]


def loading(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """The command's parameter `load` becomes PATH and the options of `hl.load`.

    The command gets them as `LoadOptions`. Put any other argument before `load`.
    """
    declared: dict[str, Any] = {"paths": PathsArgument}
    for name, (metavar, help) in _LOAD_OPTIONS.items():
        declared[name] = Annotated[str | None, typer.Option(metavar=metavar, help=help)]
    names = [name for name in declared if name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            from hetero_lab.pipeline.setup import LoadOptions

            command(load=LoadOptions(**{name: given.pop(name) or None for name in names}), **given)

        parameters: list[inspect.Parameter] = []
        for own in inspect.signature(command).parameters.values():
            own = own.replace(kind=own.KEYWORD_ONLY)
            shared = (own.replace(name=n, annotation=declared[n], default=None) for n in names)
            parameters += shared if own.name == "load" else [own]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
