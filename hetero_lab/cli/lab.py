"""`hetero-lab [PATH]` starts JupyterLab on the live workbench.

The working folder may be a stranger's bug report, so no code in it runs: not as an import, not as
a language server, and not as a cell. `jupyter/` holds our kernel and our JupyterLab extension.
"""

import glob
import json
import os
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from hetero_lab._util.assets import OPENED_VARIABLE, OPTIONS_VARIABLE, notebooks, samples
from hetero_lab._util.errors import TraceError
from hetero_lab.cli import options
from hetero_lab.cli.output import print_text

if TYPE_CHECKING:
    from hetero_lab.pipeline.setup import LoadOptions

WORKBENCH = "01-workbench.ipynb"

_LONGEST_VARIABLE = 100_000  # Linux starts no process with a variable of 128 KiB
_JUPYTER_OPTIONS = (
    "--ServerApp.ip=127.0.0.1",
    "--ServerApp.allow_remote_access=False",
    "--ServerApp.allow_root=True",
    # Other kernels would import from the working folder, and this would search its node_modules.
    "--KernelSpecManager.allowed_kernelspecs=python3",
    "--LanguageServerManager.autodetect=False",
    # These three would go out to the network.
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)
# Copies made by version 0.1 do not carry their fingerprint.
_FIRST_FINGERPRINTS = {
    *("dafb1f104836b7b6", "8cb8c077b87cd18c", "328a57c02a40971c", "e4ee5e98dcecc98d"),
    *("70299b56c44111cf", "4b93e7ff87bd4d3f", "77efb9c2926acb04", "49f2983d95917f8c"),
}

_Notebook = dict[str, Any]


@options.loading()
def open_lab(
    load: "LoadOptions",
    folder: Annotated[
        Path, typer.Option("--notebooks", help="The folder for your copies of the notebooks.")
    ] = Path("hetero-lab-notebooks"),
    port: Annotated[int, typer.Option(help="If it is taken, the next free port is used.")] = 8888,
    browser: Annotated[bool, typer.Option(help="Open a browser, if there is one.")] = True,
) -> None:
    """Open the workbench in JupyterLab. This is the default command.

    With no PATH it opens the latest live trace, or the samples if there is none.
    """
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="hetero-lab-") as scratch:
        _hand_to_kernels(load, Path(scratch))
        try:
            workbench = _copy_notebooks(folder)
        except OSError as error:
            message = f"{folder}: {error.strerror}. Choose another folder with --notebooks."
            raise TraceError(message) from error
        print_text(f"Your notebooks are in {folder.resolve()}.")
        if workbench != WORKBENCH:
            print_text(f"The first cell of {WORKBENCH} was edited, so {workbench} opens instead.")
        _serve(folder, workbench, Path(scratch), port, browser and _has_screen())


def _hand_to_kernels(load: "LoadOptions", scratch: Path) -> None:
    """Load once, so that a mistake shows in the terminal, and tell `hl.opened()` what to load."""
    from dataclasses import replace

    from hetero_lab.pipeline.corpus import Corpus
    from hetero_lab.sources.latest import latest_live_trace

    what = ""
    if load.paths:
        paths = [_rereadable(path, scratch) for path in cast(list[str], load.paths)]
    else:
        try:
            paths, what = [str(latest_live_trace())], "the latest live trace"
        except TraceError:
            paths, what = [str(samples())], "the samples, as no live trace was found"
    load = replace(
        load,
        paths=paths,
        adapted=load.adapted and _rereadable(str(load.adapted), scratch),
        rows=load.rows and _rereadable(str(load.rows), scratch),
    )
    corpus = Corpus.open(load)
    corpus.setup.close()
    paths = list(map(_anchored, paths))
    if len(os.fsencode("\n".join(paths))) > _LONGEST_VARIABLE:
        raise TraceError(f"{len(paths)} paths are too many. Give their folder or a quoted pattern.")
    os.environ[OPENED_VARIABLE] = "\n".join(paths)
    os.environ[OPTIONS_VARIABLE] = json.dumps(load.keywords())
    what = what or f"{len(corpus.sessions)} session{'s' * (len(corpus.sessions) != 1)}"
    print_text(f"Opening {what}: {paths[0]}{' …' * (len(paths) > 1)}")


def _rereadable(path: str, scratch: Path) -> str:
    """A kernel cannot read our standard input or our pipes, so they are saved while we run."""
    from hetero_lab.sources.files import STDIN, drain, is_pipe

    if path != STDIN and not is_pipe(path):
        return path
    piped = drain(path)
    saved = scratch / os.path.basename(piped.path)
    saved.write_bytes(piped.content or b"")
    return str(saved)


def _anchored(path: str) -> str:
    """An absolute path survives `%cd`. In a pattern, the working folder's brackets are escaped."""
    path = os.path.expanduser(path)
    is_pattern = glob.escape(path) != path and not os.path.lexists(path)
    here = glob.escape(os.getcwd()) if is_pattern else os.getcwd()
    return os.path.normpath(os.path.join(here, path))


def _serve(folder: Path, workbench: str, scratch: Path, port: int, browser: bool) -> None:
    ours = str(Path(__file__).with_name("jupyter"))
    os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, (ours, os.getenv("JUPYTER_PATH"))))
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")  # this environment's widget extensions
    os.environ.setdefault("POLARS_FMT_STR_LEN", "200")  # or rules and messages are cut at 30
    first_screen = {"notebook": workbench, "cell": _workbench_cell(), "start": os.urandom(8).hex()}

    def configure_page(_: object, page: dict[str, Any]) -> dict[str, Any]:
        news = "@jupyterlab/apputils-extension:announcements"  # its prompt covers the workbench
        disabled = [*page.get("disabledExtensions", ()), news]
        return page | {
            "disabledExtensions": disabled,
            "buildCheck": False,
            "heteroLab": first_screen,
        }

    from jupyterlab.labapp import LabApp

    server = LabApp.initialize_server(  # type: ignore[no-untyped-call]
        [
            *_JUPYTER_OPTIONS,
            f"--ServerApp.root_dir={folder.resolve()}",
            f"--MappingKernelManager.root_dir={Path.cwd()}",  # relative paths start here
            f"--LabApp.workspaces_dir={scratch / 'workspaces'}",  # no tabs of an earlier trace
            f"--LabApp.default_url=/lab/tree/{workbench}",
            f"--ServerApp.port={port}",
            *([] if browser else ["--no-browser"]),
        ],
        tornado_settings={"page_config_hook": configure_page},
    )
    # The kernel starts, and imports the widgets, while the browser is still loading JupyterLab.
    session = {"path": workbench, "name": workbench, "type": "notebook", "kernel_name": "python3"}
    server.io_loop.add_callback(server.session_manager.create_session, **session)
    server.start()


def _has_screen() -> bool:
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform != "linux" or any(os.environ.get(name) for name in signs)


# The user's copies of the notebooks


def _copy_notebooks(folder: Path) -> str:
    """Bring the copies up to date, and name the first one that still has the workbench's cell."""
    if not folder.exists():
        folder.mkdir(parents=True, mode=0o700)
        (folder / ".gitignore").write_text("*\n")  # outputs hold text from private traces
    for original in notebooks().glob("*.ipynb"):
        _update(folder / original.name, original)
    for number in count(1):
        name = WORKBENCH.replace(".", f"-{number}.") if number > 1 else WORKBENCH
        _update(folder / name, notebooks() / WORKBENCH)
        if ["code", _workbench_cell()] in _cells(_read(folder / name)):
            break
    return name


def _update(copy: Path, original: Path) -> None:
    """Write a copy without outputs, if there is none or if it is outdated and was never edited."""
    from hetero_lab.capture.folder import write_whole

    fresh, old = _read(original), _read(copy)
    stamp = {"version": 1, "fingerprint": _fingerprint(fresh)}
    if os.path.lexists(copy):
        found = _fingerprint(old)
        as_copied = old["metadata"].get("hetero_lab") == stamp | {"fingerprint": found}
        if found == stamp["fingerprint"] or not (as_copied or found in _FIRST_FINGERPRINTS):
            return
    fresh["metadata"]["hetero_lab"] = stamp
    for cell in fresh["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    write_whole(copy, json.dumps(fresh, indent=1).encode())


def _read(path: Path) -> _Notebook:
    """A file that is not a notebook counts as empty, and so is left alone."""
    if path.is_file():
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            notebook = json.loads(path.read_bytes())
            if _cells(notebook) and isinstance(notebook["metadata"], dict):
                return dict(notebook)
    return {"cells": [], "metadata": {}}


def _cells(notebook: _Notebook) -> list[list[str]]:
    """List each cell's type and text. Skip empty cells, as running the last cell adds one."""
    cells = ([cell["cell_type"], "".join(cell["source"]).strip()] for cell in notebook["cells"])
    return [cell for cell in cells if cell[1]]


def _fingerprint(notebook: _Notebook) -> str:
    from hashlib import sha256

    return sha256(json.dumps(_cells(notebook)).encode()).hexdigest()[:16]


def _workbench_cell() -> str:
    return next(text for kind, text in _cells(_read(notebooks() / WORKBENCH)) if kind == "code")
