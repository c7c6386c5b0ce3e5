"""This times the workbench in Chromium, from a key or a click to the frame with its result."""

import random
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from playwright.sync_api import Page

import hetero_lab as hl
from benchmarks.corpus import Corpora
from benchmarks.jupyter import Lab, lab, run_cell
from benchmarks.measure import duration, heading, judged, row

# Timed in the page, from the input event to just after the first frame that has the new line.
_STOPWATCH = """() => {
  window.laps = [];
  let start;
  for (const kind of ["keydown", "pointerup"]) {
    addEventListener(kind, (event) => { start = event.timeStamp; }, true);
  }
  new MutationObserver(() => {
    const began = start;
    requestAnimationFrame(() => setTimeout(() => laps.push((performance.now() - began) / 1000)));
  }).observe(document.body, { subtree: true, attributeFilter: ["data-line"] });
}"""
_KEY_REPEAT_MS = 35
_BETWEEN_JUMPS_MS = 400


def workbench(corpora: Corpora) -> None:
    title = f"Workbench, {corpora.describe('one-session')}"
    heading(title, "Action", "Median", "95th percentile", "Longest", "Target")
    with TemporaryDirectory() as folder, lab(Path(folder)) as server:
        _moving(server, corpora["one-session"])
        firsts = [_first_paint(server, corpora["long"]) for _ in range(3)]
        verdict = judged("longest < 1 s", max(firsts) < 1)
        label = f"First paint in a new kernel, {corpora.describe('long')}"
        row(label, duration(median(firsts)), "", duration(max(firsts)), verdict)
        short, long = (_following(corpora[name], Path(folder)) for name in ("long", "one-session"))
        _report(f"Follow update in Python, {corpora.describe('long')}", short, "")
        verdicts = (
            judged(f"{name} ≤ 2× the short session's", of(long) <= 2 * of(short))
            for name, of in (("median", median), ("longest", max))
        )
        _report("Follow update in Python, this session", long, "; ".join(verdicts))


def _following(session: Path, folder: Path) -> list[float]:
    """Times the reading of ten new lines and the views that change. A few updates also check."""
    lines, growing = session.read_bytes().splitlines(keepends=True), folder / "growing.jsonl"
    growing.write_bytes(b"".join(lines[:-1000]))
    bench, laps = hl.load(growing).explore(follow=True), []
    for start in range(-1000, -10, 10):
        with growing.open("ab") as file:
            file.write(b"".join(lines[start : start + 10]))
        began = time.perf_counter()
        last = bench.ask("news")["lastLine"]
        bench.ask("moments", line=last, reach=30)
        bench.ask("timeline", first=1, last=last)
        laps.append(time.perf_counter() - began)
    bench.close()
    return laps


def _cells(session: Path) -> tuple[str, str]:
    return "import hetero_lab as hl", f"hl.load({str(session)!r}).explore()"


def _open(page: Page) -> float:
    run_cell(page, 0)
    page.evaluate(_STOPWATCH)
    run_cell(page, 1, wait=False)
    page.wait_for_function("laps.length > 0")
    page.locator(".hl-root").focus()
    return float(page.evaluate("laps.pop()"))


def _first_paint(server: Lab, session: Path) -> float:
    with server.notebook(*_cells(session)) as page:
        return _open(page)


def _moving(server: Lab, session: Path) -> None:
    chance = random.Random(0)
    with server.notebook(*_cells(session)) as page:
        row("First paint", duration(_open(page)), "", "", "")

        page.keyboard.press("Home")  # it opens at the end
        page.wait_for_function("laps.pop()")

        def go_to(line: int) -> None:
            page.get_by_label("Go to line").fill(str(line))
            page.keyboard.press("Enter")

        def click(share: float) -> None:
            box = page.locator(".hl-overlay").bounding_box()
            assert box
            page.mouse.click(box["x"] + share * box["width"], box["y"] + 24)

        for label, key in (("row", "j"), ("boundary", "]"), ("call", "c")):
            presses = [partial(page.keyboard.press, key)] * 150
            laps = _laps(page, presses, _KEY_REPEAT_MS)
            is_met = _p95(laps) < 0.05 and max(laps) < 0.15
            _report(f"Key: next {label}", laps, judged("p95 < 50 ms, longest < 150 ms", is_met))
        jumps: dict[str, list[Callable[[], None]]] = {
            "go to line": [partial(go_to, chance.randrange(1, 490_000)) for _ in range(25)],
            "click on the timeline": [partial(click, chance.random()) for _ in range(25)],
        }
        for label, actions in jumps.items():
            laps = _laps(page, actions, _BETWEEN_JUMPS_MS)
            _report(f"Jump: {label}", laps, judged("longest < 150 ms", max(laps) < 0.15))


def _laps(page: Page, actions: Iterable[Callable[[], None]], pause: int) -> list[float]:
    page.wait_for_timeout(_BETWEEN_JUMPS_MS)
    for done, action in enumerate(actions, 1):
        action()
        page.wait_for_timeout(pause)
        page.wait_for_function(f"laps.length >= {done}")
    return list(page.evaluate("laps.splice(0)"))


def _p95(laps: list[float]) -> float:
    return quantiles(laps, n=20, method="inclusive")[-1]


def _report(label: str, laps: list[float], verdict: str) -> None:
    row(label, *map(duration, (median(laps), _p95(laps), max(laps))), verdict)
