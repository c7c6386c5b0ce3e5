"""The compact summary that a `Traces` shows in a notebook: plain HTML, with no widget."""

from collections.abc import Sequence
from html import escape

from hetero_lab.pipeline.report import report
from hetero_lab.pipeline.tables import Summary

_FRAME = (
    "font: var(--jp-ui-font-size1, 13px)/1.6 var(--jp-ui-font-family, sans-serif);"
    "padding: 2px 10px; border-left: 3px solid var({colour}, gray)"
)
_COLOURS = {"broken": "--jp-error-color1", "holds": "--jp-success-color1"}


def summary_html(summaries: Sequence[Summary], most: int) -> str:
    statuses = {summary.verdict.status for summary in summaries}
    worst = next(status for status in ("broken", "not checked", "holds") if status in statuses)
    style = _FRAME.format(colour=_COLOURS.get(worst, "--jp-border-color1"))
    title, *lines = map(escape, report(summaries, most).split("\n"))
    body = "".join(f"<div>{line}</div>" for line in lines)
    return f'<div style="{style}"><strong>{title}</strong>{body}</div>'
