"""These tests cover the field explorer, in Python and in real JupyterLab, and its notebooks."""

import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect
from support import sample, write_lines

import hetero_lab as hl
from benchmarks import jupyter

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def test_a_completion_of_by_means_the_path_that_it_shows():
    explorer = hl.load(hl.samples()).field_explorer()
    top = explorer.ask("complete", text="status", by=True)[0]["path"]
    assert explorer.ask("heat", field="rate_limit_info", by=[top])["groups"] == ["status"]


@pytest.mark.parametrize("chosen", [slice(None), "max-turns", ["max-turns", "quota-rejected"]])
@pytest.mark.parametrize("is_named", [True, False])
def test_the_copied_call_gives_the_table_on_screen(monkeypatch, chosen, is_named):
    runs = hl.load(hl.samples())
    names = {"t": hl.load(sample("todo-write"))} | ({"runs": runs} if is_named else {})
    for name, traces in names.items():
        monkeypatch.setattr(sys.modules["__main__"], name, traces, raising=False)
    heat = runs[chosen].field_explorer().ask("heat", field="subtype", by=[])
    assert heat["python"].startswith("runs" if is_named else "hl.load(")
    table = eval(heat["python"], {"hl": hl} | names)
    assert [list(row[1:]) for row in table.rows()] == [row["counts"] for row in heat["rows"]]


def test_warnings_are_shown_with_every_table(tmp_path):
    traces = hl.load(write_lines(tmp_path / "t.jsonl", [{"a": 1, "b": 1}, '{"a":2,}', {"a": 3}]))
    explorer = traces.field_explorer("a", rule="a = 4", truth="b = 1")
    explorer.ask("complete", text="")
    assert repr(explorer).count("Broken JSON has no fields: t:2") == 2
    assert "4 never occurs at a" in repr(explorer)


def test_a_truth_about_the_ending_is_tested_at_the_ending():
    rule = {"rule": "is_error", "truth": "@ending = 'usage_limit'"}
    traces = hl.load(hl.samples())
    assert f"of {len(traces)} sessions" in repr(traces.field_explorer(**rule))
    assert f"of {len(traces.raw):,} events" in repr(traces.field_explorer(**rule, at="event"))


def test_a_cell_keeps_its_lines_when_the_rows_change_places(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [{"type": "a", "n": 1}])
    traces = hl.load(path)
    explorer = traces.field_explorer("n")
    (row,) = explorer.ask("heat", field="n", by=[])["rows"]
    write_lines(path, [{"type": "a", "n": 1}, *[{"type": "b", "n": 1}] * 3])
    traces.reload()
    assert explorer.ask("heat", field="n", by=[])["rows"][0]["labels"] == ["b"]
    lines = explorer.ask("behind", field="n", by=[], key=row["key"], count="present")["rows"]
    assert lines == [{"session": "t", "line": 1}]


@pytest.mark.parametrize("name", ["04-field-cooccurrence", "07-cli-versions"])
@pytest.mark.parametrize("yours", ["codex", "one trace", "another agent"])
def test_a_notebook_speaks_of_your_own_traces(name, yours, tmp_path, capsys):
    path = {
        "codex": hl.samples() / "codex",
        "one trace": sample("parallel-tools"),
        "another agent": write_lines(tmp_path / "mine.jsonl", [{"event": "hi", "n": 1}]),
    }[yours]
    cells = json.loads((NOTEBOOKS / f"{name}.ipynb").read_text())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    own = next(number for number, source in enumerate(sources) if "# yours" in source)
    namespace = {}
    with pl.Config():
        exec("\n".join(sources[:own]), namespace)
        namespace.pop("samples")
        namespace["t"] = hl.load(path)
        for source in sources[own + 1 :]:
            exec(re.sub(r"(?m)^(t\.field_explorer.*)", r"print(\1)", source), namespace)
            shown = capsys.readouterr().out
            assert shown.strip(), source
            assert "shape: (0," not in shown, source


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not jupyter.chromium():
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=30_000)
    with jupyter.lab(tmp_path_factory.mktemp("lab")) as started:
        yield started


@contextmanager
def fields_of(lab, *cells, size=1280):
    with lab.notebook(f"import hetero_lab as hl\n{cells[0]}", *cells[1:], size=size) as page:
        jupyter.run_cell(page, 0)
        fields = page.locator(".hl-fields")
        expect(fields).to_be_visible()
        yield page, fields


def test_on_a_laptop_from_a_key_to_its_lines_and_to_an_audit(lab):
    cell = "runs = hl.load(hl.samples())\nruns.explore(tab='fields', field='rate_limit_info')"
    with fields_of(lab, cell, size=960) as (page, fields):
        page.set_viewport_size({"width": 960, "height": 768})
        fields.get_by_label("By", exact=True).first.fill("status")
        fields.locator(".hl-completions .hl-byline").first.click()
        expect(fields.locator(".hl-heat [role=columnheader]").first).to_have_text("status")
        python = fields.locator(".hl-python").first
        expect(python).to_have_text("runs.cooccur('rate_limit_info', by='.status')")

        fields.get_by_label("By", exact=True).nth(1).fill("@agent")
        page.keyboard.press("Enter")
        expect(python).to_contain_text("@agent")
        fields.locator("[data-count=present]").first.click()
        expect(fields.locator(".hl-places .hl-pickable").first).to_be_visible()
        label = fields.locator(".hl-heat .hl-rows").get_by_text("claude-code").first
        assert label.evaluate("label => label.scrollWidth <= label.clientWidth")
        expect(fields.locator(".hl-places .hl-pickable").first).to_be_in_viewport()

        model = hl.load(sample("parallel-tools")).sessions["model"].item()
        fields.get_by_label("Field", exact=True).fill(f'modelUsage["{model}"].costUSD')
        page.keyboard.press("Enter")
        fields.locator(".hl-any-key").click()
        expect(python).to_contain_text("modelUsage.*.costUSD")

        fields.get_by_role("button", name="Audit").click()
        fields.get_by_label("rule").fill("rate_limit_info.status === 'rejectd'")
        fields.get_by_label("truth").fill("@ending == 'usage_limit'")
        page.keyboard.press("Enter")
        expect(fields.locator(".hl-caution")).to_contain_text("Its values are 'rejected'")
        expect(fields.locator(".hl-outcomes")).to_contain_text("never fires")
        expect(fields.get_by_label("at", exact=True)).to_have_value("ending")


def test_the_table_follows_a_growing_file_and_a_reload(lab, tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [{"type": "a", "n": 1}])
    cell = f"t = hl.load({str(path)!r})\nw = t.explore(tab='fields', field='n', follow=True)\nw"
    with fields_of(lab, cell, "w.follow = False\nt.reload();") as (page, fields):
        labels = fields.locator(".hl-heat .hl-rows .hl-row > :first-child")
        lines = fields.locator(".hl-results").first.locator(".hl-pickable .hl-figure")
        fields.locator("[data-count=present]").click()
        expect(lines).to_have_text(["1"])
        with path.open("a") as file:
            file.write('{"type":"b","n":1}\n' * 3 + '{"type":"a","n":1}\n')
        expect(labels).to_have_text(["b", "a"])
        expect(lines).to_have_text(["1", "5"])
        expect(fields.locator(".hl-cell[aria-pressed=true]")).to_have_text("2")
        expect(fields.locator(".hl-python").first).to_have_text("t.reload().cooccur('n')")
        fields.locator("[data-count=present]").first.click()
        expect(lines).to_have_text(["2", "3", "4"])

        with path.open("a") as file:
            file.write('{"type":"c","n":1}\n')
        jupyter.run_cell(page, 1)
        expect(labels).to_have_text(["b", "a", "c"])
        expect(fields.locator(".hl-python").first).to_have_text("t.cooccur('n')")
