"""These tests hold the manual and the notebooks against the code.

Each `sh` and `python` block of the manual is run. A `text` block right after one is what it must
print, with … for anything that is left out. White space is not compared.
"""

import ast
import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from typing import get_args
from urllib.parse import unquote, urlsplit

import nbformat
import polars as pl
import pytest
from markdown_it import MarkdownIt
from refresh import FINDINGS_PAGE, ROOT, WIDGET_VIEW, findings_page

import hetero_lab as hl
from hetero_lab._util.assets import OPENED_VARIABLE
from hetero_lab.pipeline.catalog import CODES
from hetero_lab.wire.facts import Ending

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
FRAMES = [name for name, member in vars(hl.Traces).items() if isinstance(member, property)]
NOT_RUN = "<!-- not run -->"
# A forgotten marker must not start an agent, a server or an installation.
NEVER_RUN = re.compile(
    r"hetero-lab +(record|tap|open)|pip install|^\s*(claude|codex|opencode|pi|gemini)\b"
    r"|^\s*(make|git|curl|npx|npm|uv|pipx|conda|micromamba)\b",
    re.MULTILINE,
)
# `check` exits 1 when it finds an error. Any higher code, from any line, fails the block.
STOP_ABOVE_ONE = "set -o pipefail; trap 'code=$?; [ $code -le 1 ] || exit $code' ERR\n"


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def read(path):
    return path.read_text(encoding="utf-8")


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def examples(page):
    """List each example's language, line, code and expected output."""
    lines, tokens = read(page).split("\n"), MarkdownIt().parse(read(page))
    return [
        (token.info.strip(), token.map[0] + 1, token.content, expected_in(following))
        for token, following in pairwise([*tokens, None])
        if token.type == "fence"
        and token.info.strip() in ("python", "sh")
        and lines[token.map[0] - 1].strip() != NOT_RUN
    ]


def expected_in(token):
    return token.content if token and token.info.strip() == "text" else None


def fits(printed, expected):
    parts = "".join(expected.split()).split("…")
    return bool(re.fullmatch(".*?".join(map(re.escape, parts)), "".join(printed.split())))


def run_as_cell(code, path, namespace):
    """Return what the code prints. As in a notebook, its last value is printed too."""
    *statements, last = ast.parse(code).body
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(ast.Module(statements, []), str(path), "exec"), namespace)
        exec(compile(ast.Interactive([last]), str(path), "single"), namespace)
    return printed.getvalue()


def run_in_shell(code, place):
    assert not NEVER_RUN.search(code), f"{place} needs the line {NOT_RUN} above it"
    if not (bash := shutil.which("bash")):
        pytest.skip("the shell examples need bash")
    done = subprocess.run(
        [bash, "-c", STOP_ABOVE_ONE + code],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    crashed = "Traceback (most recent call last)" in done.stderr
    assert done.returncode in (0, 1) and not crashed, f"{place}\n{done.stderr}"
    return done.stdout


def section(page, title):
    return re.search(rf"(?ms)^#+ {title}$(.*?)(?=^#+ |\Z)", read(ROOT / "docs" / page))[1]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """A working folder and a home of its own, so that no example meets this machine's traces."""
    for name in ("traces", "tests"):
        (tmp_path / name).symlink_to(ROOT / name, target_is_directory=True)
    for name in ("HOME", "USERPROFILE", "APPDATA", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv(OPENED_VARIABLE, raising=False)
    monkeypatch.chdir(tmp_path)
    with pl.Config():
        yield tmp_path


def test_the_findings_page_is_what_the_checks_generate():
    assert read(FINDINGS_PAGE) == findings_page(), "run `make notebooks`"


@pytest.mark.parametrize("name", FRAMES)
def test_the_frames_page_has_every_column_with_its_dtype(name):
    rows = re.findall(r"(?m)^\| (`.*?) \| ?`?(\w*)`? ?\|", section("frames.md", f"`{name}`"))
    stated = {c: dtype or "String" for cells, dtype in rows for c in re.findall(r"`(\w+)`", cells)}
    schema = getattr(hl.load(hl.samples())[0], name).drop("session").schema
    assert stated == {column: str(dtype.base_type()) for column, dtype in schema.items()}


def test_the_frames_page_has_every_ending():
    stated = re.findall(r"(?m)^\| `(\w+)`", section("frames.md", "Endings"))
    assert set(stated) == set(get_args(Ending))


def test_the_debugging_guide_gives_each_code_its_layer():
    rows = re.findall(r"\| (`[^|]*`) \| (\w+) \|", read(ROOT / "docs" / "debugging.md"))
    stated = [(code, layer) for codes, layer in rows for code in re.findall("`(.*?)`", codes)]
    assert stated
    assert stated == [(code, CODES[code].layer) for code, _ in stated]


@each([*PAGES, *NOTEBOOKS])
def test_relative_links_resolve(path):
    texts = [read(path)] if path in PAGES else [cell.source for cell in cells_of(path, "markdown")]
    html = "".join(map(MarkdownIt().render, texts))
    links = map(urlsplit, re.findall(r'<(?:a|img) [^>]*?(?:href|src)="(.*?)"', html))
    targets = [unquote(link.path) for link in links if not link.scheme]
    assert [target for target in targets if not (path.parent / target).exists()] == []


@each([page for page in PAGES if examples(page)])
def test_examples_run_and_print_what_the_page_says(path, elsewhere):
    namespace = {"__name__": "__main__", "hl": hl, "pl": pl}
    for language, line, code, expected in examples(path):
        place = f"{path.name}:{line}"
        if "tests/js/" in code and not (ROOT / "tests/js/node_modules").is_dir():
            pytest.skip("run `npm install --prefix tests/js`")
        if language == "python":
            printed = run_as_cell("\n" * line + code, path, namespace)
        else:
            printed = run_in_shell(code, place)
        assert expected is None or fits(printed, expected), f"{place} prints:\n{printed}"


@pytest.mark.parametrize("expected", ["a 1", "a 2\nb 2", "b 2 … a 1", "… a …\nc"])
def test_an_output_that_differs_is_noticed(expected):
    assert fits("a  1\nb  2\n", "a …\nb 2")
    assert not fits("a  1\nb  2\n", expected)


@each(NOTEBOOKS)
def test_stored_outputs_read_well_without_a_kernel(path):
    for unwanted in (WIDGET_VIEW, "widget-state", str(ROOT), sys.prefix, '"stderr"'):
        assert unwanted not in read(path), "run `make notebooks`"
    assert all(cell.execution_count for cell in cells_of(path, "code"))


@pytest.mark.parametrize("stdout", ["", '{"level": "info"}\n'], ids=["silent run", "foreign log"])
@each([path for path in NOTEBOOKS if "hl.opened()" in read(path)])
def test_notebooks_run_on_your_own_trace(path, stdout, elsewhere, monkeypatch):
    trace = elsewhere / "yours"
    trace.mkdir()
    (trace / "stdout.jsonl").write_text(stdout)
    if not stdout:
        (trace / "meta.json").write_text('{"agentType": "codex"}')
    monkeypatch.setenv(OPENED_VARIABLE, str(trace))
    namespace = {"__name__": "__main__"}
    for cell in cells_of(path, "code"):
        code = re.sub(r"= .*# yours: (hl.load\(hl.opened\(\)\)(\[-1\])?).*", r"= \1", cell.source)
        run_as_cell(code, path, namespace)
