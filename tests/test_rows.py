"""Message rows must hold what their events said, and nothing else.

The mutation test takes a seeded sample. HETERO_LAB_ALL_MUTANTS=1 with `-s` runs it in full and
prints the score. HETERO_LAB_SEED chooses another sample.
"""

import json
import os
import random
import shutil
from collections import Counter
from copy import deepcopy
from pathlib import Path

import pytest
from replaying import places
from support import assistant, init, result, sample, tool_result, tool_use, write_lines

import hetero_lab as hl
from hetero_lab.lobehub.exports import Rows
from hetero_lab.lobehub.row_checks import check_rows
from hetero_lab.lobehub.rows import StoredRun, ToolRows
from hetero_lab.pipeline.analysis import Analysis
from hetero_lab.pipeline.corpus import Corpus
from hetero_lab.pipeline.setup import LoadOptions

IS_FULL = bool(os.environ.get("HETERO_LAB_ALL_MUTANTS"))
MUTANTS_PER_TRACE = 1000 if IS_FULL else 25
PROMPT = "msg_user"


def chat(database):
    """This draws the chat as the app would after a reload. It shares nothing with the checks."""
    messages = {row["id"]: row for row in database["messages"]}
    children = {}
    for row in messages.values():
        children.setdefault((row.get("parentId"), row.get("threadId")), []).append(row)

    def card(entry, parent):
        row = messages.get(entry.get("result_msg_id"), {})
        is_linked = (row.get("tool_call_id"), row.get("parentId")) == (entry.get("id"), parent)
        threads = [
            [thread.get(key) for key in ("title", "status", "type")]
            + [thread["metadata"].get("subagentType"), thread.get("sourceMessageId") in messages]
            + [
                below(source, thread["id"])
                for source in messages
                if (source, thread["id"]) in children
                and messages[source].get("threadId") != thread["id"]
            ]
            for thread in database["threads"]
            if thread.get("metadata", {}).get("sourceToolCallId") == entry.get("id")
        ]
        state = json.loads(json.dumps(row.get("pluginState") or {}), object_hook=without_clock)
        shown = [row.get("role"), row.get("content") or "", row.get("pluginError") or None, state]
        return [call(entry), is_linked, call(row.get("plugin", {})), shown, threads]

    def below(parent, thread):
        """This walks down the chain. Each row gives its depth, so a fork shows."""
        drawn, pending = [], [(parent, 0)]
        while pending and len(drawn) <= len(messages):
            key, depth = pending.pop()
            for row in children.get((key, thread), ()):
                pending.append((row["id"], depth + 1))
                if row.get("role") == "tool":
                    drawn.append([depth, "tool"])
                    continue
                text = (row.get("content") or "").replace("...", "")
                reasoning = (row.get("reasoning") or {}).get("content") or ""
                fields = [row.get(k) or None for k in ("error", "usage", "model", "provider")]
                cards = [card(entry, row["id"]) for entry in row.get("tools") or ()]
                signal = row.get("metadata", {}).get("signal")
                if text or reasoning or cards or fields[0]:
                    drawn.append([depth, row.get("role"), text, reasoning, fields, signal, cards])
        return drawn

    return below(PROMPT, None)


def call(payload):
    arguments = payload.get("arguments") or "{}"
    parsed = json.loads(arguments) if arguments.endswith("}") else arguments
    return [*map(payload.get, ("apiName", "identifier", "type")), parsed]


def without_clock(value):
    return {key: child for key, child in value.items() if key != "updatedAt"}


def changed(value):
    if isinstance(value, bool):
        return not value
    return value + 7 if isinstance(value, int | float) else f"{value or ''}WRONG"


def mutations(database):
    """Each is a label, a row and a function that changes a copy of the database and that row."""
    for table in ("messages", "threads"):
        for at, row in enumerate(database[table]):
            kind = row.get("role", "thread")

            def add(label, change, table=table, at=at, kind=kind):
                return f"{kind}: {label}", table, at, change

            yield add("drop the row", lambda rows, row: rows.remove(row))
            yield add("copy the row", lambda rows, row: rows.append(row | {"id": "copy"}))
            for number, (holder, key) in enumerate(places(row)):
                if holder is row and key == "id":
                    continue

                def drop(rows, row, number=number):
                    holder, key = list(places(row))[number]
                    del holder[key]

                def change(rows, row, number=number):
                    holder, key = list(places(row))[number]
                    holder[key] = changed(holder[key])

                name = key if isinstance(key, str) else "an element"
                yield add(f"drop {name}", drop)
                if not isinstance(holder[key], dict | list):
                    yield add(f"change {name}", change)
            if table == "threads":
                continue
            other = database[table][max(at - 2, 0)]
            for key in ("content", "reasoning", "usage", "parentId", "threadId", "pluginState"):
                if key in other and (other.get("role") == kind or key.endswith("Id")):
                    yield add(
                        f"take another's {key}", lambda _, r, k=key, o=other: r.update({k: o[k]})
                    )
            for label, fields in INVENTIONS.get(kind, {}).items():
                yield add(f"invent {label}", lambda _, row, fields=fields: row.update(fields))
            if row.get("content") and row["content"] != "...":
                yield add("double the content", lambda _, r: r.update(content=r["content"] * 2))
                yield add(
                    "halve the content",
                    lambda _, r: r.update(content=r["content"][: len(r["content"]) // 2]),
                )
            if len(row.get("tools", ())) > 1:
                yield add("reverse the calls", lambda _, row: row["tools"].reverse())


INVENTIONS = {
    "assistant": {
        "reasoning": {"reasoning": {"content": "Hm."}},
        "an error": {"error": {"type": "AgentRuntimeError", "message": "x", "body": {}}},
        "usage": {"usage": {"totalTokens": 5}},
    },
    "tool": {"a failure": {"pluginError": {"message": "x"}}, "a state": {"pluginState": {"a": 1}}},
}


def renamed(database):
    text = json.dumps(database)
    for row in database["messages"] + database["threads"]:
        text = text.replace(json.dumps(row["id"]), json.dumps(f"x{row['id']}"))
    return json.loads(text)


def decorated(database):
    for row in database["messages"] + database["threads"]:
        row |= {"updatedAt": "2030-01-01", "favorite": False, "error": row.get("error")}
        row.setdefault("metadata", {})["collapsed"] = True
        if "usage" in row:
            row["usage"]["cost"] = 0.5
    return database


def reformatted(database):
    for row in database["messages"]:
        for payload in [*row.get("tools", ()), *filter(None, [row.get("plugin")])]:
            payload["arguments"] = json.dumps(
                json.loads(payload["arguments"]), indent=1, sort_keys=True
            )
    return database


def older_shape(database):
    """Usage was in the metadata, and an assistant hung off the tool row before it."""
    by_id = {row["id"]: row for row in database["messages"]}
    for row in database["messages"]:
        if "usage" in row:
            row.setdefault("metadata", {})["usage"] = row.pop("usage")
        tools = by_id.get(row["parentId"], {}).get("tools")
        if tools and row["role"] == "assistant":
            row["parentId"] = tools[-1]["result_msg_id"]
    return database


def without_provenance(database):
    for row in database["messages"]:
        row["metadata"] = {k: v for k, v in row.get("metadata", {}).items() if k == "signal"}
    return database


HARMLESS = [deepcopy, renamed, decorated, reformatted, older_shape, without_provenance]


def judge_of(folder):
    corpus = Corpus.open(LoadOptions([str(folder)], now="2026-01-01T00:00:00Z"))
    analysis = Analysis.whole(corpus.sessions[0], corpus.setup)
    (judged,) = analysis.judged
    earlier = [finding for finding in judged.findings if finding.layer != "persistence"]
    exit = analysis.reading.exit_of(0)

    def judge(database, *, has_dump=True):
        messages, threads = ({r["id"]: r for r in database[t]} for t in ("messages", "threads"))
        rows = Rows(messages, threads, frozenset([PROMPT]))
        run = StoredRun(
            judged.match, judged.lines, None, rows, has_dump, earlier, judged.ending, exit, False
        )
        found = check_rows(run, ToolRows(rows, judged.match.facts)).findings
        return {(finding.code, finding.cause, finding.message) for finding in found}

    return judge


def test_mutants_that_alter_the_chat_are_found_and_no_others(shared):
    choose = random.Random(int(os.environ.get("HETERO_LAB_SEED", "0")))
    altering, escaped, false_alarms, harmless = Counter(), Counter(), Counter(), 0
    for path in sorted(shared.glob("lobehub/outputs/*/*/rows.json")):
        judge = judge_of(shared / "recorded" / path.parent.relative_to(path.parents[2]))
        stored = json.loads(path.read_bytes())
        text = json.dumps({table: stored[table] for table in ("messages", "threads")})
        original = json.loads(text)
        drawn, known = (
            chat(original),
            {mode: judge(original, has_dump=mode) for mode in (True, False)},
        )
        for change in HARMLESS:
            assert len(judge(change(json.loads(text)))) == len(known[True]), (path, change)
        every = list(mutations(original))
        for label, table, at, mutate in choose.sample(every, min(len(every), MUTANTS_PER_TRACE)):
            mutant = {name: list(rows) for name, rows in original.items()}
            mutant[table][at] = deepcopy(original[table][at])
            mutate(mutant[table], mutant[table][at])
            is_altered = chat(mutant) != drawn
            harmless += not is_altered
            for has_dump in (True, False):
                is_found = bool(judge(mutant, has_dump=has_dump) - known[has_dump])
                if is_altered:
                    altering[has_dump] += 1
                    escaped[has_dump, label] += not is_found
                elif is_found:
                    false_alarms[label] += 1
    for has_dump, count in altering.items():
        misses = Counter(
            {label: n for (mode, label), n in escaped.items() if mode == has_dump and n}
        )
        print(f"\nDump loaded: {has_dump}. Found {count - misses.total()} of {count}.", misses)
        assert misses.total() <= 0.05 * count, misses
    print(f"{harmless} mutants leave the chat as it is.")
    assert len(altering) == 2
    assert not false_alarms


def exported(tmp_path, trace, change=lambda rows: rows, **options):
    """This loads a trace with an export of its own rows, after a change to them."""
    rows = [json.loads(row) for row in hl.load(trace).messages["data"]]
    wrap = options.pop("wrap", lambda rows: {"data": {"messages": rows}})
    rows = change([{"id": PROMPT, "role": "user", "content": "Hello"}, *rows])
    export = tmp_path / "rows.json"
    export.write_text(json.dumps(wrap(rows)))
    return hl.load(trace, rows=export, **options).findings.filter(layer="persistence")


def test_like_faults_are_one_finding_that_quotes_both_sides(tmp_path):
    def shouted(rows):
        return [r | {"content": "WRONG"} if r["role"] == "tool" else r for r in rows]

    (finding,) = exported(tmp_path, sample("parallel-tools"), shouted).iter_rows(named=True)
    assert (finding["code"], finding["severity"]) == ("row-wrong", "error")
    assert 'has the result "WRONG", but the events have' in finding["message"]
    assert "The same happens on lines" in finding["message"]


def test_a_missing_message_is_one_finding(tmp_path):
    def without_the_second(rows):
        gone = [row for row in rows if row["role"] == "assistant"][1]
        return [row for row in rows if row is not gone]

    found = exported(tmp_path, sample("codex-shell-steps"), without_the_second)
    assert found["code"].to_list() == ["row-missing"]


@pytest.mark.parametrize("name", ["codex-shell-steps", "subagents-parallel", "task-tools"])
def test_no_page_of_a_topic_is_a_fault(tmp_path, name):
    corpus = Corpus.open(LoadOptions([str(sample(name))]))
    analysis = Analysis.whole(corpus.sessions[0], corpus.setup)
    (judged,) = analysis.judged
    rows = list(judged.run.executor.messages.values())
    lacks = frozenset(
        {"call ids", "thread titles", "reasoning", "errors", "usage", "models", "tool states"}
    )
    keys = ("id", "role", "content", "parentId", "threadId", "tools")
    for start in range(len(rows)):
        for end in range(start + 1, len(rows) + 1):
            messages = {r["id"]: {key: r.get(key) for key in keys} for r in rows[start:end]}
            page = Rows(messages, lacks=lacks, has_every_row=False, is_page=True)
            run = StoredRun(
                judged.match,
                judged.lines,
                None,
                page,
                False,
                [],
                "completed",
                analysis.reading.exit_of(0),
            )
            report = check_rows(run, ToolRows(page, judged.match.facts))
            assert report.findings == [], (start, end)
            assert ("one page" in report.not_compared) or (end > len(rows) / 2 > start)


def test_each_prompt_of_one_process_may_have_its_own_rows(tmp_path):
    turns = [
        [
            init(),
            assistant(f"msg_{n:020}", f"Answer {n}", tool_use(f"toolu_{n:020}")),
            tool_result(f"toolu_{n:020}"),
            result(),
        ]
        for n in (1, 2)
    ]
    trace = write_lines(tmp_path / "t.jsonl", [line for turn in turns for line in turn])

    def with_two_prompts(rows):
        second = {"id": "again", "role": "user", "content": "More", "parentId": rows[1]["id"]}
        return [*rows[:3], second, rows[3] | {"parentId": "again"}, *rows[4:]]

    assert exported(tmp_path, trace, with_two_prompts).is_empty()
    assert exported(tmp_path, trace, lambda rows: rows[:3]).is_empty()


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        ("content + data.content", '""', "row-wrong"),
        ("parentId: messageId", 'parentId: "nothing"', "chain-broken"),
        ("...data }", '...data, content: "WRONG" }', "row-wrong"),
    ],
)
def test_the_users_reducer_is_judged_by_the_events(tmp_path, monkeypatch, right, wrong, expected):
    tools = Path(__file__).parent / "js"
    if not (bun := shutil.which("bun", path=tools / "node_modules/.bin")):
        pytest.skip("run `npm install --prefix tests/js`")
    monkeypatch.setenv("HETERO_LAB_JS_RUNTIME", bun)
    reducer = Path(shutil.copytree(tools / "project", tmp_path / "src"), "rows/reducer.ts")
    lines = [init(), assistant("m1", "One", tool_use("t1")), tool_result("t1")]
    trace = write_lines(tmp_path / "t.jsonl", [*lines, assistant("m2", "Two"), result()])

    def errors():
        found = hl.load(trace, reducer=reducer).findings
        return found.filter(layer="persistence", severity="error")["code"].to_list()

    assert errors() == []
    assert right in reducer.read_text()
    reducer.write_text(reducer.read_text().replace(right, wrong))
    assert errors() == [expected]


REDUCER_FAULTS = {
    "parallel-tools": {
        "chain-through-tools": None,
        "saves-every-chunk": None,
        "saves-only-at-steps": None,
        "calls-not-deduplicated": "row-extra",
        "calls-reversed": "row-wrong",
        "chain-from-seed": "chain-broken",
        "last-chunk-wins": "row-wrong",
        "no-flush-at-end": "row-wrong",
        "parent-unknown": "chain-broken",
        "reasoning-lost": "row-wrong",
        "reasoning-not-cleared": "row-wrong",
        "result-cut": "row-wrong",
        "tools-not-cleared": "row-wrong",
        "list-not-cumulative": "tool-row-orphan",
        "reasoning-as-text": "row-wrong",
        "result-to-last-call": "tool-row-unfilled",
        "text-not-cleared": "row-wrong",
        "third-step-merged": "row-missing",
        "usage-on-previous": "row-wrong",
    },
    "subagents-parallel": {
        "prompt-lost": "row-wrong",
        "thread-untitled": "thread-wrong",
        "report-lost": "row-missing",
        "report-without-thread": "subagent-row-in-main",
        "subagent-results-lost": "tool-row-unfilled",
        "subagent-steps-merged": "row-missing",
        "subagent-usage-in-main": "row-wrong",
        "subagents-in-main": "thread-wrong",
        "thread-forks": "chain-broken",
        "thread-left-open": "thread-wrong",
        "thread-per-message": "thread-wrong",
    },
    "subagent-background": {"no-flush-at-step": "row-wrong", "subagent-text-unsaved": "row-wrong"},
    "v2.0-todos-subagent": {"thread-off-seed": "thread-wrong", "failure-lost": "row-wrong"},
    "codex-todo-list": {"": None, "state-lost": "row-wrong"},
}


@pytest.fixture
def reduced(tmp_path, monkeypatch):
    """This gives a trace's findings, with a reducer that has a fault."""
    here = Path(__file__).parent
    if not (bun := shutil.which("bun", path=here / "js/node_modules/.bin")):
        pytest.skip("run `npm install --prefix tests/js`")
    monkeypatch.setenv("HETERO_LAB_JS_RUNTIME", bun)
    shutil.copy(here / "fixture_adapters/reducer.ts", tmp_path)

    def findings(trace, fault):
        module = tmp_path / f"with-{fault}.ts"
        module.write_text(
            "import { withFault } from './reducer';\n"
            f"export const {{ createMainAgentRunState, reduceMainAgent }} = withFault('{fault}');"
        )
        return hl.load(trace, reducer=module).findings

    return findings


@pytest.mark.parametrize("name", REDUCER_FAULTS)
def test_one_mistake_in_a_reducer_is_one_finding(reduced, name):
    for fault, code in REDUCER_FAULTS[name].items():
        found = reduced(sample(name), fault).filter(severity="error")
        assert found.select("layer", "code").rows() == [("persistence", code)] * bool(code), fault


def test_no_call_of_a_folded_finding_gets_a_tick(tmp_path):
    trace = sample("parallel-tools")
    rows = [json.loads(row) for row in hl.load(trace).messages["data"]]
    rows = [row | {"content": "WRONG"} if row["role"] == "tool" else row for row in rows]
    export = tmp_path / "rows.json"
    export.write_text(json.dumps({"data": {"messages": rows}}))
    traces = hl.load(trace, rows=export)
    assert traces.findings.filter(layer="persistence").height == 1
    assert traces.joins().ask("calls", broken=True)["count"] == traces.tool_calls.height


def test_a_step_that_a_background_task_woke_keeps_its_signal_and_its_place(reduced, shared):
    trace = next(shared.glob("recorded/*/*-monitor"))
    for fault, code in (("signal-lost", "row-wrong"), ("signal-off-spine", "chain-broken")):
        assert reduced(trace, fault).filter(layer="persistence")["code"].to_list() == [code]


@pytest.mark.parametrize(
    ("fault", "causes"),
    [("", []), ("error-lost", ["error"]), ("echo-kept", ["echo of its error"])],
)
def test_a_reducer_saves_an_error_once(reduced, tmp_path, fault, causes):
    said = "API Error: 529 Overloaded"
    lines = [init(), assistant("m1", said), result(said, is_error=True, api_error_status=529)]
    trace = write_lines(tmp_path / "t.jsonl", lines)
    assert reduced(trace, fault).filter(layer="persistence")["cause"].to_list() == causes


def test_a_thread_that_the_user_made_is_no_fault(tmp_path):
    def with_a_thread(rows):
        asked = {"id": "q", "role": "user", "content": "Why?", "parentId": rows[1]["id"]}
        answer = {"id": "a", "role": "assistant", "content": "Because.", "parentId": "q"}
        return [*rows, *(row | {"threadId": "mine"} for row in (asked, answer))]

    for threads in ({}, {"threads": [{"id": "mine", "type": "continuation"}]}):
        tables = {"wrap": lambda rows, threads=threads: {"data": {"messages": rows} | threads}}
        assert exported(tmp_path, sample("parallel-tools"), with_a_thread, **tables).is_empty()


def test_a_page_that_has_the_prompt_shows_a_first_row_without_a_parent(tmp_path):
    def adrift(rows):
        return [rows[0], rows[1] | {"parentId": "nothing"}, *rows[2:]]

    found = exported(tmp_path, sample("parallel-tools"), adrift, wrap=list)
    assert found["code"].to_list() == ["chain-broken"]
    on_the_page_before = exported(tmp_path, sample("parallel-tools"), lambda r: r[1:], wrap=list)
    assert on_the_page_before.is_empty()
