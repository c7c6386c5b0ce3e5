"""These tests cover audit, gates, traps, drift and reads."""

import random
import re
import warnings

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from patterns import sessions, write_sessions
from support import sample, write_lines

import hetero_lab as hl

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(never fires|Nothing was|never occurs|No value|No rule|No adapter)"
)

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
    failed = samples.sessions.filter(pl.col("ending") != "completed", agent="claude-code")
    assert audit.table["count"].to_list() == [1, 1, 0, len(failed) - 2]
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
def test_gates_recover_a_planted_rule(tmp_path_factory, chance, join):
    root = tmp_path_factory.mktemp("planted")
    for number in range(80):
        info = {"state": chance.choice("abc"), "hot": chance.random() < 0.5}
        window = {"window": chance.random()} if chance.random() < 0.5 else {}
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
    everything = samples.reads(everything=True)
    reads = everything.filter(kind="system/api_retry")["status", "path", "near"].rows()
    assert ("never occurs", "max_attempts", "max_retries") in reads
    assert ("never read", "max_retries", "max_attempts") in reads
    assert "attempt" not in [path for _, path, _ in reads]
    assert [near for _, _, near in reads].count("error_status") == 1
    assert everything.filter(path="result")["near"].is_null().all()
    assert samples.reads().equals(everything.drop_nulls("near"))
    assert len(samples.reads()) < 10 < 100 < len(everything)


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


@pytest.mark.parametrize(
    ("rule", "note"),
    [
        (
            "rate_limit_info.status = 'rejectd'",
            "at rate_limit_info.status. Its values are 'rejected'",
        ),
        ("'rejectd' == rate_limit_info.status", "'rejectd' never occurs"),
        ("rate_limit_info.status IN ('allowed', 'rejectd')", "'rejectd' never occurs"),
        ("rate_limit_info.status NOT IN ('rejectd')", "'rejectd' never occurs"),
        ("is_error AND rate_limit_info.status !== 'rejectd'", "'rejectd' never occurs"),
        (pl.col("rate_limit_info.status") == "rejectd", "'rejectd' never occurs"),
        (pl.col("subtype").is_in(["success", "eror"]), "'eror' never occurs at subtype"),
        ("ARRAY_CONTAINS(message.content[].type, 'tooluse')", "Its values are 'tool_use'"),
        ("api_error_status = 492", "492 never occurs at api_error_status. Its values are .*429"),
        ("@agent = 'claude'", "at @agent. Its values are .*'claude-code'"),
        ("@scope = 'mian'", "at @scope. Its values are 'main'"),
        ("@cli_version = '0'", "'0' never occurs at @cli_version"),
        (
            "subtype LIKE '%sucess%' OR is_error",
            "No value of subtype passes the test with .*sucess",
        ),
        ("LOWER(subtype) = 'sucess' OR is_error", "No value of subtype passes"),
        ("num_turns > 1000000", "The rule never fires"),
        ("rate_limit_info.status != 'allowed'", "write `!==`"),
    ],
)
def test_a_rule_that_would_mislead_says_so(samples, rule, note):
    with pytest.warns(UserWarning, match=note):
        audit = samples.audit(rule, QUOTA, at="ending")
    assert re.search(note, repr(audit))


def test_a_missing_value_is_reported_wherever_it_is_given(samples):
    with pytest.warns(UserWarning, match="'reslt' never occurs at type"):
        samples["max-turns"].gates("type IN ('reslt', 'user')", top=1)
    with pytest.warns(UserWarning, match="'codx' never occurs at @agent"):
        samples.audit("is_error", QUOTA, where="@agent <> 'codx'")
    with pytest.warns(UserWarning, match="'rejectd' never occurs .* values are 'rejected'"):
        samples.lines_behind("rate_limit_info", "status", {"rate_limit_info.status": "rejectd"})
    with pytest.raises(hl.TraceError, match="'usage-limit' is no ending"):
        samples.audit("is_error", pl.col("@ending") == "usage-limit")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    lines = [
        {"type": "result", "a": True, "b": False, "info": {"s": "x || y", "n": 1.5}, "result": "r"},
        {"type": "user", "a": False, "b": True, "info": {"s": None}, "retry-after": 3},
        {"type": "other", "a": False, "n": 0},
    ]
    return hl.load(write_lines(tmp_path_factory.mktemp("flags") / "t.jsonl", lines))


@pytest.mark.parametrize(
    ("rule", "lines"),
    [
        ("info.s != null", [1]),
        ("info?.s == undefined", [2, 3]),
        ("info.s <> NULL", [1]),
        ("a || b", [1, 2]),
        ("a && !b", [1]),
        ("!b", [1, 3]),
        ("!!b", [2]),
        ("!(a || b) && type === 'other'", [3]),
        ("!a && !b || type == 'user'", [2, 3]),
        ("info.s === 'x || y'", [1]),
        ("info.s !== 'x || y' && !b", [3]),
        ("info.n = 1.5 -- it's a comment", [1]),
        ('"retry-after" >= 3', [2]),
        ("n-1 < 1e-3", [3]),
        ("type <> .result", [1]),
        ("TRUE", [1, 2, 3]),
    ],
)
def test_typescript_habits_get_their_meaning(flags, rule, lines):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert flags.audit(rule, "FALSE").misfires["line"].to_list() == lines


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("type = 'user' b", "missing AND"),
        ("a b", "missing AND"),
        ("type = 'user' n = 0", "missing AND"),
        ("type = other", "A value is 'other'"),
        ("type = user", "A value is 'user'"),
        ("type IN (other, 'user')", "A value is 'other'"),
        ("type = result", "A value is 'result'"),
        ('type === "result"', "A value is 'result'"),
        ("type = item.completed", "A value is 'item.completed'"),
        ("@agent = claude-code", "'claude-code' for a value"),
        ('type = "no-such"', "A value is 'no-such'"),
        ("'type' = 'user' OR a", "compares two values"),
        ("-1 < n < 5", "chains two comparisons"),
        ("retry-after > 1", '"retry-after" for a path'),
        ("info.s !== null", "cannot tell null from absent"),
        ("null != info.s", "IS NOT NULL"),
        ("type NOT IN ('user', null)", "IS NULL"),
        ("!info.s", "info.s is String, not true or false"),
        ("info || b", "`path != null`"),
        ("n = '0'", "a number with a number"),
        ("type.includes('use')", "LIKE"),
        ("info.s.length > 0", "LENGTH"),
        ("info[0].s = 'x'", r"write \[\] for any element"),
    ],
)
def test_a_slip_is_told_how_to_write_it(flags, rule, message):
    with pytest.raises(hl.TraceError, match=message):
        flags.audit(rule, "a")


def test_gates_keep_agents_apart_and_say_what_is_missing(samples):
    with pytest.warns(UserWarning, match="the truth holds for none of their cases. Add traces"):
        samples["max-turns", "quota-rejected", "codex-shell-steps"].gates(
            "@ending = 'max_turns'", "ending"
        )
    gates = samples.gates(QUOTA, at="ending", top=8)
    best = gates.unique("agent", keep="first", maintain_order=True)
    assert set(best["agent"]) >= {"claude-code", "codex"}
    assert not best["rule"].str.contains("exit_code| OR ").any()
    assert "Record 4 more where it is true" in best["evidence"][0]
    assert not gates.filter(agent="claude-code")["rule"].str.contains('"item').any()
    for rule, misfires, agent in gates["rule", "misfires", "agent"].rows():
        assert len(samples.audit(rule, QUOTA, "ending", f"@agent = '{agent}'").misfires) == misfires


def test_a_second_test_that_mends_one_session_ranks_below_the_first_alone(tmp_path):
    for n in range(24):
        luck = {f"flag{k}": (n * 7 + k) % 24 == 0 for k in range(24)}
        line = {"truth": n < 12, "status": "bad" if n < 11 else "ok"}
        write_lines(tmp_path / f"{n}.jsonl", [line | luck])
    best = hl.load(tmp_path).gates("truth", at="ending").row(0, named=True)
    assert (best["rule"], best["misfires"], best["thin"]) == ("\"status\" = 'bad'", 1, False)


def test_the_best_of_many_random_fields_is_called_chance(tmp_path):
    chance = random.Random(0)
    for n in range(12):
        noise = {f"flag{k}": chance.random() < 0.5 for k in range(90)}
        write_lines(tmp_path / f"{n}.jsonl", [{"truth": n < 6} | noise])
    gates = hl.load(tmp_path).gates("truth", at="ending")
    assert gates["thin"].all()
    assert gates["evidence"][0].startswith("may be chance")


def test_an_empty_result_gives_its_reason(tmp_path):
    traces = hl.load(write_lines(tmp_path / "t.jsonl", [{"y": n < 2, "a": 1} for n in range(4)]))
    with pytest.warns(UserWarning, match="No rule for these traces: no field"):
        assert traces.gates("y").is_empty()
    with pytest.warns(UserWarning, match="These traces have none of status"):
        assert traces.traps().is_empty()


def test_a_trap_is_unknown_without_both_kinds_of_session(samples):
    assert samples["max-turns"].traps()["trap"].is_null().all()


def test_reads_find_a_wrong_name_and_a_wrong_place_for_any_agent(samples):
    class Adapter:
        def adapt(self, raw):
            if raw["type"] == "step_finish":
                raw.get("reason"), raw["part"].get("token")
            return []

        def flush(self):
            return []

    first = samples.sessions.filter(agent="opencode")["path"][0]
    wrong = hl.load(first, adapter=Adapter).reads().filter(status="never occurs")
    assert wrong["path", "near"].rows() == [
        ("part.token", "part.tokens"),
        ("reason", "part.reason"),
    ]


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    lines = [
        {"type": "a", "status": "rejected", "code": 429, "mixed": 429, "tags": ["x", "y"]},
        {"type": "a", "status": "allowed", "code": 200, "mixed": "429", "tags": [], "error": ""},
        {"type": "b", "mixed": 1000, "info": {"ok": True}, "user": "me"},
    ]
    path = tmp_path_factory.mktemp("loose") / "loose.jsonl"
    write_lines(path, lines)
    return hl.load(path)


@pytest.mark.parametrize(
    ("rule", "lines"),
    [
        ("ARRAY_LENGTH(tags[]) = 0", [2]),
        ("ARRAY_LENGTH(tags[]) < 3", [1, 2]),
        ("'x' = ANY(tags[])", [1]),
        ("user = 'me'", [3]),
        ("TRY_CAST(mixed AS DOUBLE) > 500", [3]),
        ("!(status IN ('rejected'))", [2, 3]),
        ("status IS  NOT NULL", [1, 2]),
        ("(code & 1) = 1 AND type = 'a'", [1]),
        ("status != null && status NOT IN ('rejected')", [2]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_sound_rule_fires_where_it_should_with_no_warning(loose, rule, lines):
    assert loose.audit(rule, "false").misfires["line"].to_list() == lines


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("code = 429 || 500", "a value alone after OR"),
        ("status === 'rejected' || 'allowed'", "a value alone after OR"),
        ("code = 429 | code = 200", r"a single & or \|"),
        ("LENGTH(tags) > 0", r"Write ARRAY_LENGTH\(tags\[\]\)"),
        ("tags[] IN ('x') OR code = 200", "ARRAY_CONTAINS"),
        ('error != ""', "A value is ''"),
        ('code == "429"', "double quotes is a path"),
        ("mixed > 500", "TRY_CAST"),
    ],
)
def test_a_rule_that_cannot_mean_what_it_seems_to_is_refused(loose, rule, message):
    with pytest.raises(hl.TraceError, match=message):
        loose.audit(rule, "false")


@pytest.mark.parametrize("role", ["rule", "truth", "where"])
@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("status != 'rejected'", "otherwise in 1 cases"),
        ("status NOT IN ('rejected')", "otherwise in 1 cases"),
        ("status NOT LIKE 'rej%'", "otherwise in 1 cases"),
        ("NOT ARRAY_CONTAINS(tags[], 'x')", "otherwise in 2 cases"),
        ("mixed > '300'", "'300' is compared as text"),
    ],
)
def test_a_result_that_typescript_would_not_give_has_a_note(loose, role, text, note):
    with pytest.warns(UserWarning, match=note):
        loose.audit(**{"rule": "true", "truth": "true", role: text})


def test_a_rule_at_the_ending_says_when_it_mixes_lines(loose):
    with pytest.warns(UserWarning, match="the last type and status are on different lines"):
        loose.audit("type = 'a' && status = 'allowed'", "true", at="ending")
    assert not loose.audit("type = 'b' && info.ok", "true", at="ending").notes


def test_gates_do_not_offer_a_part_of_the_truth(loose):
    rules = loose.gates("info != null")["rule"]
    assert len(rules) and not rules.str.contains("info").any()


def test_counts_that_may_mislead_say_why(loose):
    with pytest.warns(UserWarning, match='mixed has both 429 and the text "429"'):
        loose.cooccur("code", by="mixed")
    with pytest.warns(UserWarning, match="No session has a known ending"):
        loose.traps("status")
    with pytest.raises(hl.TraceError, match="for no other path"):
        loose.lines_behind("code", "status", {"status": "allowed", "type": "b"})
