"""Where the app keeps its live traces, and which is the latest."""

import os
import re
import sys
from pathlib import Path

from hetero_lab._util.assets import samples
from hetero_lab._util.errors import TraceError
from hetero_lab.sources.session import POINTER, STDOUT, file_at

PROJECT_ROOT = ".heerogeneous-tracing"  # the app spells it so
_IN_STORAGE = "lobehub-storage/heteroAgent/tracing"


def trace_roots() -> list[Path]:
    """The nearest project's root, then the app's own, most recently used first."""
    here = Path.cwd()
    nearby = [here] if (here / POINTER).is_file() else []
    nearby += [folder / PROJECT_ROOT for folder in (here, *here.parents)]
    stored = list(_app_data().glob(f"*/{_IN_STORAGE}"))
    if custom := os.environ.get("LOBE_DESKTOP_USER_DATA_DIR"):
        stored.append(Path(custom, _IN_STORAGE))
    stored = sorted(filter(Path.is_dir, stored), key=_last_used, reverse=True)
    return [*filter(Path.is_dir, nearby), *stored]


def latest_live_trace() -> Path:
    for root in trace_roots():
        if folder := latest_in(root):
            return folder
    raise TraceError(
        f"No live trace found. Looked for {PROJECT_ROOT} in {Path.cwd()} and its parents, "
        f"and in {_app_data() / '*' / _IN_STORAGE}. Give a path, or try the samples, "
        f"hl.samples(), which are in {samples()}."
    )


def latest_in(root: Path) -> Path | None:
    """The folder that the root's pointer names, else its newest."""
    if (root / POINTER).is_file() and (folder := _pointed_at(root / POINTER)):
        return folder
    return max((file.parent for file in root.glob(f"*/*/{STDOUT}")), key=_name, default=None)


def follow_pointer(pointer: Path) -> Path:
    if folder := _pointed_at(pointer):
        return folder
    raise TraceError(f"{pointer}: names a session folder that no longer exists")


def _pointed_at(pointer: Path) -> Path | None:
    target = file_at(str(pointer)).text().strip()
    # The absolute path goes stale when the tree is copied; its last two parts do not.
    candidates = [pointer.parent.joinpath(*re.split(r"[\\/]+", target.rstrip("\\/"))[-2:])]
    if not target.startswith(("//", "\\\\")):  # never a network share
        candidates.append(Path(target))
    holds_trace = (folder for folder in candidates if target and any(folder.glob(f"{STDOUT}*")))
    return next(holds_trace, None)


def _name(folder: Path) -> str:
    return folder.name


def _last_used(root: Path) -> float:
    return (root / POINTER if (root / POINTER).exists() else root).stat().st_mtime


def _app_data() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or Path.home() / "AppData/Roaming")
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
