"""The sample traces and notebooks that ship with the package."""

import os
from pathlib import Path

OPENED_VARIABLE = "HETERO_LAB_TRACE"


def _bundled(name: str) -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name


def samples() -> Path:
    """The folder of sample traces: real CLIs, recorded against a scripted model."""
    return _bundled("traces")


def opened() -> Path:
    """The trace that `hetero-lab [PATH]` opened this JupyterLab with, else the samples."""
    return Path(os.environ.get(OPENED_VARIABLE) or samples())


def notebooks() -> Path:
    return _bundled("notebooks")
