"""Real JupyterLab, started by `hetero-lab`, in Chromium. The browser tests use it too."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from playwright.sync_api import Browser, Page, sync_playwright

PATIENCE_MS = 90_000

_PRIVATE_FOLDERS = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
_OFFLINE = ("--disable-background-networking", "--disable-component-update", "--disable-sync")
_URL = re.compile(r"(http://127\.0\.0\.1:\d+)/\S*token=(\w+)")


def chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)


@dataclass
class Lab:
    browser: Browser
    notebooks: Path
    origin: str
    token: str
    log: Path

    @contextmanager
    def notebook(self, *cells: str, name: str = "", size: int = 1280) -> Iterator[Page]:
        """A page on a new notebook of these cells, or on the one named, with its kernel ready."""
        if not name:
            name = f"{uuid4().hex[:8]}.ipynb"
            (self.notebooks / name).write_text(_notebook(cells))
        page = self.browser.new_page(viewport={"width": size, "height": 1080})
        page.set_default_timeout(PATIENCE_MS)
        try:
            page.goto(f"{self.origin}/lab/tree/{name}?token={self.token}&reset")
            page.locator(".jp-StatusBar-Widget").get_by_text("(ipykernel) | Idle").wait_for()
            yield page
        finally:
            page.close()
            self._end_kernels()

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
def lab(folder: Path, *arguments: str) -> Iterator[Lab]:
    """Everything that JupyterLab writes goes under `folder`."""
    notebooks, log = folder / "notebooks", folder / "lab.log"
    command = [sys.executable, "-m", "hetero_lab", *arguments, "--no-browser"]
    private = {name: str(folder / name.lower()) for name in _PRIVATE_FOLDERS}
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--notebooks", notebooks],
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
            time.sleep(0.1)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium(), args=_OFFLINE)
            yield Lab(browser, notebooks, url[1], url[2], log)
    finally:
        server.terminate()
        server.wait()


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
