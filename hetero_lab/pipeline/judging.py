"""Moved: import from the module below."""

from hetero_lab.pipeline.analysis import Judged

__all__ = ["Judged"]
