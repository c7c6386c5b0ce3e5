"""Finds the folders in which the app keeps its traces, and the latest run in them."""

import os
import re
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from hetero_lab._util.assets import samples
from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import as_object, parsed_or_text
from hetero_lab.sources.files import file_at
from hetero_lab.sources.session import POINTER, STDOUT

PROJECT_ROOT = ".heerogeneous-tracing"  # the app spells it so
_IN_STORAGE = "lobehub-storage/heteroAgent/tracing"
_ATTEMPTS = f"attempt-*.{STDOUT}*"
# A `--raw-dump` folder is named after its start in UTC, and a live trace after the local time.
_TIMES = (("%Y-%m-%dT%H-%M-%S-%f%z", 24), ("%Y%m%d-%H%M%S", 15))


def latest_live_trace() -> Path:
    """Return the latest run of the nearest project, else the latest in the app's own storage."""
    here = Path.cwd()
    nearby = [here] if (here / POINTER).is_file() or _newest_raw_dump(here) else []
    nearby += [folder / PROJECT_ROOT for folder in (here, *here.parents)]
    stored = list(_app_data().glob(f"*/{_IN_STORAGE}"))
    if custom := os.environ.get("LOBE_DESKTOP_USER_DATA_DIR"):
        stored.append(Path(custom, _IN_STORAGE))
    latest = next(filter(None, map(latest_in, nearby)), None)
    if latest := latest or max(filter(None, map(latest_in, stored)), key=_started, default=None):
        return latest
    raise TraceError(
        f"No live trace found. Looked for {PROJECT_ROOT} in {Path.cwd()} and its parents, "
        f"and in {_app_data() / '*' / _IN_STORAGE}. Give a path, or record a run with "
        f"`hetero-lab tap`. You can also try the samples, hl.samples(), which are in {samples()}."
    )


def latest_in(root: Path) -> Path | None:
    """Return the folder of the run that started last, be it a live trace or a raw dump."""
    live = _pointed_at(root / POINTER) if (root / POINTER).is_file() else None
    live = live or max((f.parent for f in root.glob(f"*/*/{STDOUT}")), key=_name, default=None)
    return max(filter(None, [live, _newest_raw_dump(root)]), key=_started, default=None)


def root_of(folder: Path) -> Path:
    """Return the trace root of a session's folder. A raw dump lies directly in it."""
    return folder.parent if any(folder.glob(_ATTEMPTS)) else folder.parent.parent


def _newest_raw_dump(root: Path) -> Path | None:
    folders = sorted(root.glob("[0-9][0-9][0-9][0-9]-*"), key=_name, reverse=True)
    return next((folder for folder in folders if any(folder.glob(_ATTEMPTS))), None)


def _started(folder: Path) -> float:
    """Prefer the time in `meta.json`, which holds in any time zone."""
    with suppress(TraceError, ValueError, OverflowError):
        meta = as_object(parsed_or_text(file_at(str(folder / "meta.json")).text()))
        stated = meta.get("createdAt") or meta.get("startedAt")
        return datetime.fromisoformat(str(stated)).timestamp()
    for form, length in _TIMES:
        with suppress(ValueError, OverflowError):
            return datetime.strptime(folder.name[:length], form).timestamp()
    return folder.stat().st_mtime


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


def _app_data() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or Path.home() / "AppData/Roaming")
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
