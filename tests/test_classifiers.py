"""Testing a classifier before it is written: audit, gates, traps, drift and read coverage."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from patterns import sessions, write_sessions
from support import sample, write_lines

import hetero_lab as hl

FAILED = (pl.col("@agent") == "claude-code") & (pl.col("@ending") != "completed")
QUOTA = pl.col("@ending") == "usage_limit"
WINDOW = pl.col("rate_limit_info.resetsAt").is_not_null()


@pytest.fixture(scope="module")
def samples():
    return hl.load(hl.samples())


def test_a_window_alone_fires_on_a_network_drop(samples):
    audit = samples.audit(WINDOW, QUOTA, at="ending", where=FAILED)
    drop = sample("allowed-then-connection-reset").name
    assert audit.misfires.rows() == [(drop, 22, True, False)]
    assert audit.table["count"].to_list() == [1, 1, 0, 7]
    assert f"false alarm: {drop}:22" in repr(audit)
    gate = WINDOW & (pl.col("rate_limit_info.status") == "rejected")
    assert samples.audit(gate, QUOTA, at="ending", where=FAILED).misfires.is_empty()


@pytest.mark.parametrize("name", ['"rate_limit_info.resetsAt"', "rate_limit_info.resetsAt"])
def test_sql_says_the_same(samples, name):
    where = "@agent = 'claude-code' AND \"@ending\" <> 'completed'"
    audit = samples.audit(f"{name} IS NOT NULL", "@ending = 'usage_limit'", "ending", where)
    assert audit.misfires.equals(samples.audit(WINDOW, QUOTA, "ending", FAILED).misfires)


def test_state_is_replaced_by_the_last_event_with_the_top_level_key(tmp_path):
    write_lines(tmp_path / "stale.jsonl", [{"info": {"x": 1}}, {"other": 1}])
    write_lines(tmp_path / "cleared.jsonl", [{"info": {"x": 1}}, {"info": {}}, {"other": 1}])
    traces = hl.load(tmp_path)
    assert traces.audit("info.x = 1", "FALSE", at="ending").misfires.rows() == [
        ("stale", 1, True, False)
    ]
    assert traces.audit("info.x = 1", "other = 1").table["count"].to_list() == [0, 2, 2, 1]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("rate_limit_info.staus = 'x'", r"Near matches: rate_limit_info\.status"),
        ("is_error = = 1", "is not a rule"),
        ("subtype", "not true or false"),
        ("@ending IN ('auth', 'complete')", "'complete' is no ending. They are: completed"),
        ("subtype > 3", "subtype is String"),
        ("type IN (SELECT * FROM read_csv('x'))", "one condition"),
    ],
)
def test_a_bad_rule_gets_a_message(samples, rule, message):
    with pytest.raises(hl.TraceError, match=message):
        samples.audit(rule, QUOTA)


@settings(max_examples=10)
@given(st.randoms(use_true_random=True), st.sampled_from([all, any]))
def test_gates_recover_a_planted_rule(tmp_path_factory, random, join):
    root = tmp_path_factory.mktemp("planted")
    for number in range(80):
        info = {"state": random.choice("abc"), "hot": random.random() < 0.5}
        window = {"window": random.random()} if random.random() < 0.5 else {}
        truth = join([info["state"] == "b", window])
        giveaways = {"request_id": f"r{truth}", "text": f"It's {truth} that it failed"}
        write_lines(root / f"{number}.jsonl", [{"info": info | window, "truth": truth} | giveaways])
    traces = hl.load(root)
    best = traces.gates("truth", at="ending").row(0, named=True)
    word = "AND" if join is all else "OR"
    assert best["rule"] == f'"info.state" = \'b\' {word} "info.window" IS NOT NULL'
    assert best["misfires"] == 0
    assert not best["thin"]


def test_one_case_is_too_thin_and_every_rule_audits_as_ranked(samples):
    gates = samples.gates(QUOTA, at="ending", where=FAILED, top=60)
    assert gates["thin"].all()
    assert gates["evidence"][0].startswith("too thin: true in 1 session,")
    assert not gates["rule"].str.contains("@|uuid|_id|resetsAt|timestamp").any()
    exact = gates.filter(misfires=0, tests=1)["rule"].str.extract('"(.+?)"')
    assert exact.is_unique().all(), "one path is listed twice for the same cases"
    for rule, misfires in gates["rule", "misfires"].rows():
        assert len(samples.audit(rule, QUOTA, at="ending", where=FAILED).misfires) == misfires
    with pytest.raises(hl.TraceError, match="nothing to separate"):
        samples["max-turns"].gates(QUOTA)
    with pytest.raises(hl.TraceError, match="`where` holds for none"):
        samples["max-turns"].gates(QUOTA, where="type = 'none'")


@pytest.mark.parametrize("at", ["event", "ending"])
@pytest.mark.parametrize("seed", range(4))
def test_gates_count_as_audit_does_on_random_sessions(tmp_path, seed, at):
    traces = hl.load(write_sessions(tmp_path, sessions(seed)))
    truth, where = "@session = 's1'", "@session <> 's0'"
    gates = traces.gates(truth, at, where, top=80)
    assert len(gates)
    for rule, *counts in gates["rule", "hits", "false_alarms", "misses"].rows():
        assert traces.audit(rule, truth, at, where).table["count"].to_list()[:3] == counts, rule


def test_gates_test_a_star_on_every_key_and_never_offer_the_truth(tmp_path):
    def line(key, state):
        return {"y": state == "ok", "m": {key: {"s": state}}}

    lines = [line("foo", "ok"), *[line("foo", "it broke")] * 999, line("123", "ok"), {"y": False}]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", lines))
    for rule, misfires in traces.gates("y")["rule", "misfires"].rows():
        assert len(traces.audit(rule, "y").misfires) == misfires
    assert not traces.gates("ARRAY_CONTAINS(m.*.s, 'ok')")["rule"].str.contains(r"\.s").any()


def test_traps(samples):
    rows = {(r["path"], r["value"]): r for r in samples.traps().iter_rows(named=True)}
    assert rows["rate_limit_info.overageStatus", "rejected"]["trap"]
    assert rows["subtype", "success"]["trap"]
    assert rows["rate_limit_info.status", "rejected"]["endings"] == ["throttled", "usage_limit"]
    assert not rows["rate_limit_info.status", "rejected"]["trap"]
    assert samples.traps("rate_limit_info.resetsAt")["value", "trap"].rows() == [
        ("(present)", True)
    ]


def test_drift_shows_the_counts_behind_each_difference(tmp_path):
    old = [{"type": "a", "mode": "x", "n": 1, "gone": 1}] * 20 + [{"type": "rare", "only": 1}]
    new = [{"type": "a", "mode": "y", "n": "1"}] * 30
    this, other = (hl.load(write_lines(tmp_path / f"{len(e)}.jsonl", e)) for e in (old, new))
    rows = this.drift(other).rows()
    assert ("path", "gone", None, "this", 20, 20, 30, "strong") in rows
    assert ("path", "only", None, "this", 1, 1, 0, "none") in rows
    assert ("kind", None, "rare", "this", 1, 21, 30, "weak") in rows
    assert ("type", "n", "string", "other", 30, 30, 20, "strong") in rows
    assert ("value", "mode", "y", "other", 30, 30, 20, "strong") in rows
    assert this.drift(this).is_empty()


def test_reads_show_that_max_retries_is_asked_for_by_another_name(samples):
    reads = samples.reads().filter(kind="system/api_retry")["status", "path", "near"].rows()
    assert ("never occurs", "max_attempts", "max_retries") in reads
    assert ("never read", "max_retries", "max_attempts") in reads
    assert "attempt" not in [path for _, path, _ in reads]
    assert [near for _, _, near in reads].count("error_status") == 1
    assert samples.reads().filter(path="result")["near"].is_null().all()


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ('rate_limit_info.status = "rejected"', "A value is 'rejected'"),
        ("message.content[].type = 'text'", "ARRAY_CONTAINS"),
        (lambda event: True, "not a function"),
    ],
)
def test_a_natural_mistake_in_a_rule_gets_advice(samples, rule, advice):
    with pytest.raises(hl.TraceError, match=advice):
        samples.audit(rule, QUOTA)


def test_an_audit_of_nothing_does_not_read_as_a_pass(samples):
    audit = samples.audit("is_error", QUOTA, where="@agent = 'claude'")
    assert repr(audit).startswith("Nothing was tested")


def test_a_key_with_a_dot_is_written_in_sql_as_anywhere_else(tmp_path):
    write_lines(tmp_path / "log.jsonl", [{"a": {"b.c": n}, "odd": n == 1} for n in (1, 2)])
    audit = hl.load(tmp_path / "log.jsonl").audit('a["b.c"] = 1', "odd")
    assert audit.table["count"].to_list() == [1, 0, 0, 1]


def test_lines_behind_takes_a_value_or_its_label(samples):
    by_label = samples.lines_behind("subtype", "is_error", {"is_error": "true"})
    assert len(by_label)
    assert samples.lines_behind("subtype", "is_error", {"is_error": True}).equals(by_label)
    with pytest.raises(hl.TraceError, match="one of events, present"):
        samples.lines_behind("subtype", "is_error", {"is_error": "true"}, "missing")
