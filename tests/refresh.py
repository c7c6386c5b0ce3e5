"""Regenerate what is stored but derived: the notebooks' outputs and docs/findings.md.

Usage: python -m tests.refresh [NOTEBOOK ...]
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args
from unittest.mock import patch

from hetero_lab._util.assets import OPENED_VARIABLE
from hetero_lab.checks.finding import Layer
from hetero_lab.pipeline.catalog import CODES

ROOT = Path(__file__).parents[1]
FINDINGS_PAGE = ROOT / "docs" / "findings.md"
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

INTRO = """\
<!-- Generated from hetero_lab/checks by `make notebooks`. -->
# Findings

A finding has a stable `code`, the raw `line` to look at, a `message` with the evidence and a
`hint`. Read them in `t.findings` or with `hetero-lab check`. To start from what you see in the
chat, use [the debugging guide](debugging.md).

**Layers.** `raw` is the CLI's output. `adapter` is the events that the app made from it, and
`persistence` is the rows that LobeHub made from those events. Each layer is compared with the one
to its left, never with the built-in adapter. `dispatch` stands beside the pipeline: see
[dispatch identity](identity.md).

| Severity | Means |
|---|---|
| `error` | The chat is wrong or stuck: content or an ending is lost, doubled, changed or moved |
| `warning` | The chat is poorer than it could be, or something on the wire misleads adapters |
| `info` | This is only context |

The tables below have each code's usual severity. One cause gives one finding, in its leftmost
layer. Many like findings are folded into one, which lists the other lines.

An app may rename a tool, reformat a result, cut a text if it marks the cut, split text into other
chunks, and add keys and events of its own. None of these gets a finding.
[The verdict](frames.md#the-verdict) says when a layer earns its tick, and
[How far to trust a tick](trust.md) says what the checks miss.
"""


def findings_page() -> str:
    lines = [INTRO]
    for layer in get_args(Layer):
        lines += [f"## {layer.capitalize()}", "", "| Code | Severity | When | What to check |"]
        lines.append("|---|---|---|---|")
        for code in CODES.values():
            if code.layer == layer:
                cells = (f"`{code.name}`", code.severity, code.when, code.hint)
                lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)


def repeatable_kernels():
    """Kernels started in this context open the samples, and show no progress bar if slow."""
    return patch.dict(os.environ, {OPENED_VARIABLE: "", "TQDM_DISABLE": "1"})


def execute(path: Path):
    """The notebook with fresh outputs. It runs in an empty folder, as a user's copy does."""
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as folder:
        client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
        return client.execute(cwd=folder)


def refresh(path: Path) -> None:
    """A stored widget view has no kernel behind it, and would hide the widget's text form."""
    import nbformat

    with repeatable_kernels():
        notebook = execute(path)
    notebook.metadata.pop("widgets", None)
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(WIDGET_VIEW, None)
            output.get("metadata", {}).pop(WIDGET_VIEW, None)
    nbformat.write(notebook, path)


def main() -> None:
    FINDINGS_PAGE.write_text(findings_page(), encoding="utf-8")
    for path in map(Path, sys.argv[1:] or sorted((ROOT / "notebooks").glob("*.ipynb"))):
        print(path.name, flush=True)
        refresh(path)


if __name__ == "__main__":
    main()
