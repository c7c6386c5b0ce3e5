"""Moved: import from the module below."""

from hetero_lab.pipeline.verdict import Overview, Summary

__all__ = ["Overview", "Summary"]
