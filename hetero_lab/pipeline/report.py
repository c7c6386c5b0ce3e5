"""Moved: import from the module below."""

from hetero_lab.pipeline.verdict import report

__all__ = ["report"]
