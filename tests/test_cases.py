"""Public bug reports, LobeHub's past bugs and published adapters get the findings they must."""

import json

import polars as pl
import pytest
from support import codes, errors

import hetero_lab as hl


def as_list(value):
    return value if isinstance(value, list) else [value]


def failures(traces, expect):
    """The expectations that do not hold."""
    session = traces.sessions.row(0, named=True)
    findings = traces.findings
    printed = "\n".join([repr(traces), *findings["message"]])

    def is_found(wanted):
        like = findings.filter(layer=wanted["layer"]).filter(
            pl.col("line").is_between(*wanted["lines"])
        )
        graver = ["error", "warning", "info"][
            : ["error", "warning", "info"].index(wanted["severity"]) + 1
        ]
        messages = like.filter(pl.col("severity").is_in(graver))["message"]
        return any(wanted.get("says", "") in message for message in messages)

    tests = {
        "ending": lambda wanted: session["ending"] in as_list(wanted),
        "turns": lambda wanted: traces.turns["ending"].to_list() == wanted,
        "none": lambda wanted: set(codes(traces)).isdisjoint(wanted),
        "errors": lambda wanted: len(errors(traces)) == wanted,
        "prints": lambda wanted: all(text in printed for text in wanted),
        "never_prints": lambda wanted: not any(text in printed for text in wanted),
        "verdict_not": lambda wanted: session["verdict"] != wanted,
        "outcomes": lambda wanted: traces.tool_calls["outcome"].to_list() == wanted,
        "finding": is_found,
        "steps": lambda wanted: session["steps"] == wanted,
        "scopes": lambda wanted: all(
            traces.raw.filter(line=int(line))["scope"].item() == scope
            for line, scope in wanted.items()
        ),
        "requests": lambda wanted: traces.requests["answer"].to_list() == wanted,
        "cost_usd": lambda wanted: traces.turns["cost_usd"].to_list() == pytest.approx(wanted),
    }
    return [(key, wanted, printed) for key, wanted in expect.items() if not tests[key](wanted)]


def test_cases_from_public_bug_reports(shared):
    failed = {}
    for case in json.loads((shared / "cases/cases.json").read_text()):
        folder = shared / "cases" / case["id"]
        options = {key: folder / case[key] for key in ("adapter", "adapted") if key in case}
        if problems := failures(hl.load(folder / "stdout.jsonl", **options), case["expect"]):
            failed[case["id"]] = problems
    assert failed == {}


PAST_BUGS = {
    "answer-in-tool-step": "step-missing",
    "false-task-completion": "metadata-wrong",
    "no-step-usage": "usage-lost",
    "retries-invisible": "retry-lost",
    "unanswered-tool-succeeds": "tool-outcome-wrong",
    "search-query-lost": "tool-call-wrong",
    "no-live-todos": "todos-stale",
    "opencode-one-assistant": "step-missing",
    "pi-failure-lost-in-retry": "ending-wrong",
}


def test_each_past_bug_is_found_before_its_fix_and_not_after(shared):
    found = {}
    for case in json.loads((shared / "past-bugs/cases.json").read_text()):
        folder = shared / "past-bugs" / case["id"]
        trace = shared / case["trace"] if "trace" in case else folder / "trace"
        before, after = (
            set(hl.load(trace, adapted=folder / name).findings.filter(layer="adapter")["code"])
            for name in ("before.jsonl", "after.jsonl")
        )
        found[case["id"]] = PAST_BUGS[case["id"]] in before - after
    assert found == dict.fromkeys(PAST_BUGS, True)


def test_lobehubs_output_for_opencode_and_pi_has_its_known_defects_only(shared):
    folder = shared / "lobehub/other-outputs"
    for name, labels in json.loads((folder / "defects.json").read_text()).items():
        dump = folder / f"{name}.jsonl"
        if not dump.stat().st_size:
            continue
        findings = hl.load(shared / "agents" / name, adapted=dump).findings
        found = set(findings.filter(pl.col("layer") != "raw")["code", "severity", "line"].rows())
        known = {(d["code"], d["severity"], d["line"]) for d in labels["defects"]}
        assert known <= found, name
        assert all(severity != "error" for _, severity, _ in found - known), name


def test_published_adapters_have_their_labelled_errors_and_no_others(shared):
    wrong = {}
    for name, truth in json.loads((shared / "pairs/truth.json").read_text()).items():
        folder = shared / "pairs" / name
        traces = hl.load(folder, adapted=next(folder.glob(".app/events.*")))
        steps = [
            range(first, last + 1) for first, last in traces.steps["first_line", "last_line"].rows()
        ]

        def is_near(found, defect, steps=steps):
            lines = {found[1], defect["line"]}
            is_at_its_step = len(lines) == 1 or any(lines <= set(step) for step in steps)
            return found[0] == defect["code"] and is_at_its_step

        found = errors(traces)
        defects = [d for d in truth["app_defects"] if d["severity"] == "error"]
        missed = [d["kind"] for d in defects if not any(is_near(f, d) for f in found)]
        false = [f for f in found if not any(is_near(f, d) for d in truth["app_defects"])]
        verdict = traces.sessions["verdict"].item()
        # A run that was cut off is never green.
        unearned = not defects and (verdict == "holds") == (
            truth["expected"]["ending"] == "cut_off"
        )
        if missed or false or unearned:
            wrong[name] = missed, false, verdict
    assert wrong == {}
