"""Helpers for the tests of adapters and persistence."""

import json
from datetime import UTC, datetime
from pathlib import Path

from hypothesis import strategies as st

from hetero_lab.adapters.builtin import BuiltIn
from hetero_lab.adapters.contract import Spawn
from hetero_lab.adapters.spies import ReadLog
from hetero_lab.lobehub.host import start
from hetero_lab.lobehub.persistence.executor import Executor

NOW = datetime(2026, 1, 1, tzinfo=UTC)
TRACES = Path(__file__).parents[1] / "traces"
SAMPLES = [path.parent for path in sorted(TRACES.glob("*/*/stdout.jsonl"))]
SHORT_SAMPLES = [folder for folder in SAMPLES if "long" not in folder.name]

# One value of each JSON type, and the corners of some.
ODD_VALUES = [None, True, False, 0, -1, 1.5, 10**30, "", "x", "\ud83d", [], [None, [1]], {}]
ODD_VALUES += [{"type": {}}, [{}], "replace"]


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line.strip()]


def sample(name):
    """The folder of the bundled trace whose name, after its date and time, is this."""
    return next(TRACES.glob(f"*/????????-??????-{name}"))


def adapt(values, adapter_type="claude-code", source=None, **spawn):
    run = start((source or BuiltIn()), Spawn(adapter_type, NOW, **spawn))
    run.feed(values, range(1, len(values) + 1))
    run.finish()
    return run.output


def adapt_trace(folder, source=None):
    meta = json.loads((folder / "meta.json").read_text())
    return adapt(json_lines(folder / "stdout.jsonl"), meta["agentType"], source, meta=meta)


def record_reads(source, spawn, values, kinds):
    """The paths that the adapter reads in one run's lines."""
    log = ReadLog(kinds)
    if run := start(source, spawn, log):
        run.feed(values, range(len(values)))
        run.finish()
    return log.reads


def places(value):
    """Every (container, key) inside a value."""
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@st.composite
def mistyped(draw, originals):
    """One of these lists of JSON values, with fields of other types here and there."""
    values = json.loads(json.dumps(draw(st.sampled_from(originals))))
    random = draw(st.randoms(use_true_random=True))
    spots = list(places(values))
    for holder, key in random.sample(spots, min(len(spots), 1 + len(spots) // 15)):
        holder[key] = random.choice(ODD_VALUES)
    return values


def execute(events, agent="claude-code", process_error=None, **options):
    executor = Executor(agent, now=NOW, **options)
    executor.feed(events)
    executor.finish(process_error)
    return executor
