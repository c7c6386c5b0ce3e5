"""Field statistics of inputs that span several batches are compared with a naive walk."""

import json
from collections import Counter, defaultdict

import pytest
from patterns import sessions, write_sessions
from support import write_lines
from walk import label, places, written

import hetero_lab as hl
from hetero_lab._util import limits

TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def naive_census(sessions):
    first, events = {}, Counter()
    types, values = defaultdict(Counter), defaultdict(Counter)
    for name, records in sessions.items():
        for line, record in enumerate(records, 1):
            found = list(places(record))
            events.update({path for path, _ in found})
            for path, value in found:
                first.setdefault(path, (name, line))
                types[path][TYPES.get(type(value), "number")] += 1
            scalars = {(p, label_as_json(v)) for p, v in found if not isinstance(v, dict | list)}
            for path, text in scalars:
                values[path][text] += 1
    rows = {}
    for path, count in events.items():
        texts = ranked(values[path])
        is_counted = len(texts) <= 200 and all(len(text) <= 202 for text in texts)
        common = [label(json.loads(text)) for text in texts[:5]]
        counted = (len(texts), common) if is_counted else (None, [])
        rows[written(path)] = (count, ranked(types[path]), *counted, *first[path])
    return rows


def label_as_json(value):
    return json.dumps(value, ensure_ascii=False)


def ranked(counts):
    return sorted(counts, key=lambda key: (-counts[key], key))


def check(folder, made):
    census = hl.load(write_sessions(folder, made)).fields().drop("kinds")
    assert {path: tuple(rest) for path, *rest in census.rows()} == naive_census(made)


@pytest.mark.parametrize("seed", range(8))
def test_equal_to_a_naive_walk(tmp_path, seed):
    check(tmp_path, sessions(seed))


def usual_lines(**more):
    return [{"type": "a", "id": f"{n:01000}", "n": 1} | more for n in range(4000)]


def test_values_that_python_holds_equal_stay_apart(tmp_path):
    odd = [{"type": "a", key: v} for key in ("n", "cost", "flag") for v in (1, 1.0, True, True)]
    check(tmp_path, {"s": usual_lines(cost=0.5, flag=False) + odd})


def test_objects_where_text_was_usual_are_looked_into(tmp_path):
    odd = [{"type": "a", "id": value} for value in ({"x": 1}, {"y": 1}, [1], [[2]])]
    check(tmp_path, {"s": usual_lines() + odd * 2})


@pytest.mark.parametrize("late", [{"new": 1}, {"cost": {"new": 1}}])
def test_the_example_is_from_the_first_session_that_has_the_path(tmp_path, late):
    usual = usual_lines(cost=0.5)
    check(tmp_path, {f"s{n}": [*usual[:2], usual[0] | late] for n in range(3)} | {"s3": usual})


def test_the_example_is_the_first_though_a_later_line_is_more_unusual(tmp_path):
    first = {"type": "a", "cost": {"new": 1}}
    check(tmp_path, {"s": [*usual_lines(cost=0.5), first, first | {"more": 1}]})


@pytest.mark.parametrize("ids", [200, 201])
def test_values_that_change_once_a_session_are_counted_up_to_the_limit(tmp_path, ids):
    check(tmp_path, {f"s{n:03}": [{"type": "a", "session": f"id{n % ids}"}] for n in range(300)})


@pytest.mark.parametrize("odd", ['"n":1', '"type":"a","type":"b"', '"type":"a","event":{"n":1}'])
def test_a_type_that_nearly_every_line_has_is_not_assumed(tmp_path, odd):
    usual, line = usual_lines(event={"type": "e", "n": 1}), f"{{{odd}}}"
    census = hl.load(write_lines(tmp_path / "t.jsonl", [*usual, line])).fields().drop("kinds")
    expected = naive_census({"t": [*usual, json.loads(line)]})
    assert {path: tuple(rest) for path, *rest in census.rows()} == expected


def test_a_kind_is_kept_when_there_are_too_many_to_count(tmp_path):
    lines = [line | {"subtype": f"s{n // 4}"} for n, line in enumerate(usual_lines())]
    census = hl.load(write_lines(tmp_path / "t.jsonl", lines)).fields()
    assert set(census.filter(path="id")["kinds"].item()) == {f"a/s{n}" for n in range(1000)}


@pytest.mark.parametrize("number", ["1e999", "9" * 400, "9" * 5000])
def test_a_number_too_large_for_a_double_is_a_number(tmp_path, number):
    odd = [f'{{"type":"a","id":{number},"n":1}}', f'{{"type":"a","id":"x","n":{number}}}']
    traces = hl.load(write_lines(tmp_path / "t.jsonl", usual_lines() + odd))
    assert traces.fields()["events"].to_list() == [4002] * 3
    assert traces.cooccur("n")["present"].to_list() == [4002]
    assert traces.fields()["types"].to_list()[1] == ["number"]
    assert "null" not in traces.fields()["values"][1]
    assert traces.raw["type"].null_count() == 0


@pytest.mark.parametrize("key", ["id", "cost"])
def test_too_deep_a_value_is_refused_wherever_it_stands(tmp_path, key):
    deep = "[" * (limits.NESTING + 1) + "]" * (limits.NESTING + 1)
    lines = [*usual_lines(cost=0.5), f'{{"type":"a","{key}":{deep}}}']
    with pytest.raises(hl.TraceError, match=":4001: this line nests deeper"):
        hl.load(write_lines(tmp_path / "t.jsonl", lines)).fields()
