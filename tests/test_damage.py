"""However a trace is damaged, every frame, field call and widget answers, and no line is lost.

For a long run: HETERO_LAB_DEPTH=50 pytest tests/test_damage.py
"""

import faulthandler
import json
import os
import shutil
from contextlib import suppress
from copy import deepcopy

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import sample, sample_events, unified_events, write_lines

import hetero_lab as hl
from hetero_lab.wire.registry import PROTOCOLS

DEPTH = int(os.environ.get("HETERO_LAB_DEPTH", "1"))
FRAMES = ("sessions", "raw", "steps", "tool_calls", "adapted", "messages", "findings")
FRAMES += ("turns", "requests")
HANG_SECONDS = 300

names = st.sampled_from(
    [folder.name.split("-", 2)[2] for folder in sorted(hl.samples().glob("*/2*"))]
).filter(lambda name: name != "long-session")
other_values = st.sampled_from(
    [
        *(None, True, False, 0, -1, 1.5, 1e308, 2**63, 10**30, "", "x", "7", "\ud83d", "\x00"),
        *([], [None], ["x"], [[]], [{}], [{"type": []}], {}, {"type": None}, {"id": {}}),
    ]
)


def examples(count):
    """An example takes too long to shrink, and its traceback says enough."""
    return settings(max_examples=count * DEPTH, phases=[Phase.generate])


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(HANG_SECONDS * DEPTH, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def places(value, route=()):
    """Each container and key, under the route that leads there through any array element."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            here = (*route, key if isinstance(key, str) else "[]")
            yield here, value, key
            yield from places(value[key], here)


def retyped(values, random, replacements):
    """Fields are chosen by route, or the many deltas would take nearly every hit."""
    values = deepcopy(values)
    for replacement in replacements:
        by_route = {}
        for route, container, key in places(values):
            by_route.setdefault(route, []).append((container, key))
        found = random.choice(list(by_route.values()) or [[]])
        for container, key in found if random.random() < 0.5 else found[-1:]:
            container[key] = deepcopy(replacement)
    return values


damage = st.tuples(
    st.randoms(use_true_random=True), st.lists(other_values, min_size=1, max_size=12)
)


def copy_of(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged") / name
    return shutil.copytree(sample(name), folder, copy_function=shutil.copyfile)


def use_the_pipeline(traces):
    for frame in FRAMES:
        getattr(traces, frame)
    repr(traces), traces._repr_html_(), repr(traces.joins())
    workbench = traces.explore()
    repr(workbench)
    for question in ("overview", "lines", "steps", "calls", "findings", "spawn"):
        workbench.ask(question)
    last = max(traces.sessions["lines"][0], 1)
    workbench.ask("timeline", first=1, last=last)
    for line in {1, last // 2 + 1, last, *traces.findings["line"].drop_nulls()}:
        workbench.ask("moments", line=line)


def use_the_fields(traces):
    records = len(traces.raw)
    paths = traces.fields()["path"].to_list()
    assert traces.drift(traces).is_empty()
    traces.traps()
    with suppress(hl.TraceError):  # nothing may be left for an adapter to read
        traces.reads()
    for path in paths[:: len(paths) // 3 + 1]:
        counts = traces.cooccur(path, by="@scope")
        assert counts["events"].sum() == records
        assert counts["present"].sum() + counts["null"].sum() > 0
        assert traces.select(path)["line"].equals(traces.raw["line"])
        traces.crosstab(path, "@ending")
    traces.audit("@scope = 'main'", "@ending = 'completed'", at="ending")
    with suppress(hl.TraceError):  # the truth may hold everywhere, or nowhere
        traces.gates("@scope = 'main'")


def assert_no_line_is_lost(traces, content):
    lines = content.decode(errors="replace").split("\n")
    kept = {
        first + offset
        for first, text in traces.raw["line", "text"].rows()
        for offset in range(text.count("\n") + 1)
    }
    assert {n for n, line in enumerate(lines, 1) if line.strip("[], ")} <= kept


@examples(12)
@given(names, st.floats(0, 1), st.floats(0, 1), st.sampled_from(["head", "tail", "middle"]))
@pytest.mark.filterwarnings("ignore:Broken JSON")
def test_cut_at_any_byte(tmp_path_factory, name, a, b, part):
    file = copy_of(name, tmp_path_factory) / "stdout.jsonl"
    content = file.read_bytes()
    first, last = sorted(int(len(content) * share) for share in (a, b))
    head, tail = content[:first], content[last:]
    content = {"head": tail, "tail": head, "middle": head + tail}[part]
    file.write_bytes(content)
    traces = hl.load(file.parent)
    use_the_pipeline(traces)
    use_the_fields(traces)
    assert_no_line_is_lost(traces, content)


@examples(20)
@given(names, damage)
def test_any_field_of_another_type(tmp_path_factory, name, damage):
    folder = copy_of(name, tmp_path_factory)
    events = retyped(sample_events(name), *damage)
    file = write_lines(folder / "stdout.jsonl", map(json.dumps, events))
    traces = hl.load(folder)
    use_the_pipeline(traces)
    use_the_fields(traces)
    assert_no_line_is_lost(traces, file.read_bytes())


# Traces of each protocol, under ../shared. A dialect without any is read from its parent's.
TRACES = {
    **dict.fromkeys(("claude-code", "codebuddy", "qoder"), "agents/claude-code/*"),
    "codex-app-server": "pairs/codex-acp/*",
    "claude-code-transcript": "agents/claude-code/*/native/projects/*/*-*-*.jsonl",
    "codex-transcript": "agents/codex/*/native/**/rollout-*.jsonl",
    "acp": "lobehub/other-inputs/trae/*",
    "grok": "public/grok/*",
    "cursor": "lobehub/other-inputs/cursor*/*",
    **{name: f"lobehub/other-inputs/{name}/*" for name in ("amp", "kimi-code", "grok-build")},
}


@pytest.mark.parametrize("agent", dict.fromkeys(p.agent_types[0] for p in PROTOCOLS))
@examples(3)
@given(damage=damage)
@pytest.mark.filterwarnings("ignore:Broken JSON")
def test_every_protocol_with_damaged_lines(shared, tmp_path_factory, agent, damage):
    random = damage[0]
    found = sorted(shared.glob(TRACES.get(agent, f"agents/{agent}/*")))
    source = random.choice(found)
    folder = tmp_path_factory.mktemp("damaged") / "trace"
    if source.is_dir():
        ignore = shutil.ignore_patterns("native", ".app")
        shutil.copytree(source, folder, ignore=ignore, copy_function=shutil.copyfile).chmod(0o755)
        source /= "stdout.jsonl"
    lines = [line for line in source.read_bytes().splitlines() if line.startswith(b"{")]
    events = [json.dumps(event) for event in retyped(list(map(json.loads, lines)), *damage)]
    # One line in ten is lost, doubled or torn.
    mishaps = [lambda e: [], lambda e: [e, e], lambda e: [e[: len(e) // 2]], *[lambda e: [e]] * 27]
    events = [line for event in events for line in random.choice(mishaps)(event)]
    file = write_lines(folder / "stdout.jsonl", events)
    traces = hl.load(folder, agent=agent)
    use_the_pipeline(traces)
    assert_no_line_is_lost(traces, file.read_bytes())


@examples(10)
@given(names, damage, st.sampled_from(["meta.json", "exit.json"]))
def test_side_files_of_another_type(tmp_path_factory, name, damage, side_file):
    file = copy_of(name, tmp_path_factory) / side_file
    file.write_text(json.dumps(retyped(json.loads(file.read_bytes()), *damage)))
    use_the_pipeline(hl.load(file.parent))


@examples(20)
@given(names, damage, st.sampled_from(["adapted", "rows"]))
def test_the_apps_output_of_another_type(tmp_path_factory, name, damage, option):
    if option == "adapted":
        whole = [{"event": event} for event in unified_events(name)]
    else:
        rows = [json.loads(row) for row in hl.load(sample(name)).messages["data"]]
        whole = {"messages": rows, "threads": []}
    file = tmp_path_factory.mktemp("output") / "output.json"
    file.write_text(json.dumps(retyped(whole, *damage)))
    try:
        traces = hl.load(sample(name), **{option: file})
    except hl.TraceError as refusal:
        assert str(file) in str(refusal)
    else:
        use_the_pipeline(traces)


def test_gates_over_a_list_of_fractions(tmp_path):
    events = [{"ok": ok, "parts": [{"type": 1.5 if ok else 2}]} for ok in (True, False) * 9]
    traces = hl.load(write_lines(tmp_path / "t.jsonl", events))
    assert traces.audit(traces.gates("ok")["rule"][0], "ok").misfires.is_empty()
