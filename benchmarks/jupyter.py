"""This module drives real JupyterLab in Chromium, for the benchmarks and the browser tests."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

from playwright.sync_api import Browser, Page, sync_playwright

import hetero_lab as hl
from benchmarks.measure import duration, heading, judged, row

PATIENCE_MS = 90_000

_HETERO_LAB = (sys.executable, "-P", "-m", "hetero_lab")
_PRIVATE_FOLDERS = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
_OFFLINE = ("--disable-background-networking", "--disable-component-update", "--disable-sync")
_URL = re.compile(r"(http://127\.0\.0\.1:\d+)/\S*token=(\w+)")


def chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)


@dataclass
class Lab:
    browser: Browser
    folder: Path  # where `hetero-lab` was started, and where its kernels work
    notebooks: Path
    url: str  # the address that it printed
    origin: str
    token: str
    log: Path

    @contextmanager
    def page(self, url: str = "", size: int = 1280, height: int = 1080) -> Iterator[Page]:
        """Open this address, or else the one that was printed."""
        page = self.browser.new_page(viewport={"width": size, "height": height})
        page.set_default_timeout(PATIENCE_MS)
        try:
            page.goto(url or self.url)
            yield page
        finally:
            page.close()
            self._end_kernels()

    @contextmanager
    def notebook(self, *cells: str, name: str = "", size: int = 1280) -> Iterator[Page]:
        """Open a new notebook of these cells, or the one named, and wait for its kernel."""
        if not name:
            name = f"{uuid4().hex[:8]}.ipynb"
            (self.notebooks / name).write_text(_notebook(cells))
        with self.page(f"{self.origin}/lab/tree/{name}?token={self.token}&reset", size) as page:
            page.locator(".jp-StatusBar-Widget").get_by_text("(ipykernel) | Idle").wait_for()
            yield page

    def _end_kernels(self) -> None:
        with self.browser.new_context() as context:
            address, token = f"{self.origin}/api/sessions", f"?token={self.token}"
            for session in context.request.get(address + token).json():
                context.request.delete(f"{address}/{session['id']}{token}")


def run_cell(page: Page, index: int, *, wait: bool = True) -> None:
    """The code cell at this position."""
    prompt = page.locator(".jp-CodeCell .jp-InputPrompt").nth(index)
    prompt.click()
    page.keyboard.press("Control+Enter")
    if wait:
        prompt.filter(has_text=re.compile(r"\d")).wait_for()


@contextmanager
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=_OFFLINE)


@contextmanager
def lab(folder: Path, *arguments: str | Path) -> Iterator[Lab]:
    """Start a browser and `hetero-lab`. Everything that JupyterLab writes goes under `folder`."""
    with browser() as started, serving(started, folder, *arguments) as server:
        yield server


@contextmanager
def serving(
    browser: Browser, folder: Path, *arguments: str | Path, program: Sequence[str] = _HETERO_LAB
) -> Iterator[Lab]:
    """Start only the server, for a browser that is already running."""
    log = folder / "lab.log"
    private = {name: str(folder / name.lower()) for name in _PRIVATE_FOLDERS}
    with log.open("w") as output:
        server = subprocess.Popen(
            [*program, *arguments, "--no-browser"],
            cwd=folder,
            env=os.environ | private | {"XDG_CONFIG_HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        while not (url := _URL.search(log.read_text())):
            if server.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.02)
        yield Lab(browser, folder, folder / "hetero-lab-notebooks", url[0], url[1], url[2], log)
    finally:
        server.terminate()
        server.wait()


def launch(rounds: int = 5) -> None:
    """Time `hetero-lab PATH` to a live verdict, against plain JupyterLab to an idle kernel."""
    trace = next(hl.samples().glob("claude-code/*-parallel-tools"))
    plain = (sys.executable, "-P", "-m", "jupyterlab", "--allow-root", "--ip=127.0.0.1")
    ours, theirs = [], []
    with browser() as started, TemporaryDirectory() as name:
        folder = Path(name)
        for _ in range(rounds):
            start = time.perf_counter()
            with serving(started, folder, trace) as server, server.page() as page:
                page.locator(".hl-headline").filter(has_text=re.compile(r"\w")).wait_for()
                ours.append(time.perf_counter() - start)
            start = time.perf_counter()
            with (
                serving(started, folder, server.notebooks, program=plain) as peer,
                peer.notebook("1"),
            ):
                theirs.append(time.perf_counter() - start)
    more = median(ours) - median(theirs)
    heading("Launch", "Work", "Peer", "Ours", "Theirs", "Difference", "Target")
    row(
        "`hetero-lab PATH` to a live verdict, with no click",
        "JupyterLab to an idle kernel",
        *(duration(median(ours)), duration(median(theirs)), f"{more:+.2f} s"),
        judged("≤ 1 s more", more <= 1),
    )


def _notebook(cells: tuple[str, ...]) -> str:
    empty: dict[str, object] = {
        "cell_type": "code",
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }
    return json.dumps(
        {
            "cells": [empty | {"id": str(at), "source": cell} for at, cell in enumerate(cells)],
            "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
    )
