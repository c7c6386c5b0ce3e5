"""`hetero-lab [PATH]`: JupyterLab, on the workbench notebook."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from hetero_lab._util.assets import OPENED_VARIABLE, notebooks, samples
from hetero_lab._util.errors import TraceError
from hetero_lab._util.terminal import safe

WORKBENCH = "01-workbench.ipynb"

_JUPYTER_OPTIONS = (
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.allow_remote_access=False",
    "--ServerApp.allow_root=True",
    f"--LabApp.default_url=/lab/tree/{WORKBENCH}",
    # These three would go out to the network.
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def open_lab(
    path: Annotated[
        str | None,
        typer.Argument(help="By default, the latest live trace, else the samples."),
    ] = None,
    folder: Annotated[
        Path, typer.Option("--notebooks", help="Where your copies of the notebooks live.")
    ] = Path("hetero-lab-notebooks"),
    port: Annotated[int, typer.Option(help="Or the next free one.")] = 8888,
    browser: Annotated[bool, typer.Option(help="Open a browser, if there is one.")] = True,
) -> None:
    """Open JupyterLab on the workbench. This is the default command."""
    trace, description = _choose_trace(path)
    _copy_notebooks(folder)
    print(safe(f"Opening {description}: {trace}"))
    print(safe(f"Your notebooks are in {folder.resolve()}. Run all cells to begin."), flush=True)
    os.environ[OPENED_VARIABLE] = trace
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")  # the kernel that has this package
    os.environ.setdefault("POLARS_FMT_STR_LEN", "200")  # or rules and messages are cut at 30

    from jupyterlab.labapp import LabApp

    server = LabApp.initialize_server(  # type: ignore[no-untyped-call]
        [
            *_JUPYTER_OPTIONS,
            f"--ServerApp.root_dir={folder.resolve()}",
            f"--ServerApp.port={port}",
            *([] if browser and _has_screen() else ["--no-browser"]),
        ],
        tornado_settings={"page_config_hook": _without_news},
    )
    server.start()


def _without_news(_: object, page: dict[str, Any]) -> dict[str, Any]:
    """Its prompt would cover a corner of the workbench, and ask to go online."""
    news = "@jupyterlab/apputils-extension:announcements"
    return page | {"disabledExtensions": [*page.get("disabledExtensions", ()), news]}


def _choose_trace(path: str | None) -> tuple[str, str]:
    from hetero_lab.sources.discovery import find_sessions
    from hetero_lab.sources.latest import latest_live_trace

    if path:
        count = len(find_sessions(path))
        return os.path.abspath(os.path.expanduser(path)), f"{count} session{'s' * (count != 1)}"
    try:
        return str(latest_live_trace()), "the latest live trace"
    except TraceError:
        return str(samples()), "the samples, as no live trace was found"


def _copy_notebooks(folder: Path) -> None:
    """Only those that are missing: a copy may hold the user's work."""
    try:
        if not folder.exists():
            folder.mkdir(parents=True, mode=0o700)
            (folder / ".gitignore").write_text("*\n")  # outputs hold text from private traces
        for notebook in notebooks().glob("*.ipynb"):
            if not os.path.lexists(folder / notebook.name):
                shutil.copyfile(notebook, folder / notebook.name)
    except OSError as error:
        message = f"{folder}: {error.strerror}. Choose another folder with --notebooks."
        raise TraceError(message) from error


def _has_screen() -> bool:
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform != "linux" or any(os.environ.get(name) for name in signs)
