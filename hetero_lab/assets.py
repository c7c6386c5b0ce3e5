"""The sample traces and notebooks that ship with the package."""

from pathlib import Path


def _bundled(name: str) -> Path:
    package = Path(__file__).parent
    in_wheel = package / "bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name


def samples() -> Path:
    """The folder of sample traces: real CLIs, recorded against a scripted model."""
    return _bundled("traces")


def notebooks() -> Path:
    return _bundled("notebooks")
