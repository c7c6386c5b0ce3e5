"""The test that goes with a fixture, in the language of the code that has to change."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from hetero_lab.adapters.user.runner import SUFFIXES
from hetero_lab.checks.catalog import CODES
from hetero_lab.checks.finding import Finding
from hetero_lab.pipeline.loading import Request
from hetero_lab.repro.for_pytest import pytest_source
from hetero_lab.repro.for_vitest import REGISTRY, find_registry, vitest_source
from hetero_lab.repro.shell import quote
from hetero_lab.repro.specimen import Trial


class Regression(NamedTuple):
    name: str | None = None
    text: str = ""
    command: str | None = None
    notes: tuple[str, ...] = ()


def regression_test(
    request: Request, trial: Trial, code: str | None, finding: Finding | None, folder: Path
) -> Regression:
    """`finding` has its line in the trial. With no code, every invariant is asserted."""
    layer = CODES[code].layer if code else "adapter"
    if layer == "raw":
        return _none("the fault is in the CLI's own output, which no adapter can mend")
    if layer == "persistence" and not request.reducer:
        return _none(
            "the fault is in the app's executor, which a test cannot import. "
            "Load your reducer (reducer= or --reducer) to get one"
        )
    if code == "ending-wrong" and not trial.analysis.judged[-1].facts.terminals:
        return _none("these lines have no ending")
    # After the folder, since pytest refuses two test files of one name.
    stem = re.sub(r"\W+", "-", folder.resolve().name).strip("-") or "fixture"
    module = _javascript_module(request)
    if layer == "persistence" or request.adapter_cmd or (request.adapter and not module):
        name = f"test_{stem.replace('-', '_')}.py"
        text, notes = pytest_source(request, trial, code, folder)
        return Regression(name, text, f"pytest {quote(str(folder / name))}", notes)
    name, notes = f"{stem}.test.ts", ()
    module = module or find_registry(folder)
    if module is None:
        module = Path(REGISTRY)
        notes = (
            f"The test imports createAdapter from {REGISTRY}. Correct that if yours is elsewhere.",
        )
    text = vitest_source(module, trial, code, finding, folder)
    return Regression(name, text, f"npx vitest run {quote(str(folder / name))}", notes)


def _none(reason: str) -> Regression:
    return Regression(notes=(f"There is no test: {reason}.",))


def _javascript_module(request: Request) -> Path | None:
    if not isinstance(request.adapter, str | os.PathLike):
        return None
    path = Path(request.adapter).expanduser()
    return path if path.suffix in SUFFIXES else None
