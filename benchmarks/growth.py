"""What ten times the input costs."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import hetero_lab as hl
from benchmarks.corpus import Corpora
from benchmarks.measure import (
    command,
    duration,
    heading,
    judged,
    race,
    row,
    seconds,
    time_and_memory,
)
from hetero_lab.adapters.builtin import ClaudeCodeAdapter
from hetero_lab.adapters.contract import Event

_TYPESCRIPT = Path(__file__).parents[1] / "tests/js/project/registry.ts"
_QUOTA = "@ending = 'usage_limit'"
_WINDOW = "rate_limit_info.resetsAt IS NOT NULL"


def commands(corpora: Corpora) -> None:
    columns = ("Command", "Main", "Ten times", "Growth", "Target", "Peak memory", "Target")
    heading(f"Command line, main corpus against {corpora.describe('ten-times')}", *columns)
    for arguments in (["check"], ["cooccur", "event.delta"], ["fields"]):
        usual, _ = min(time_and_memory(command(*arguments, corpora["main"])) for _ in range(2))
        large, peak = time_and_memory(command(*arguments, corpora["ten-times"]))
        growth = f"{large / usual:.1f}×", judged("≤ 12×", large / usual <= 12)
        memory = f"{peak:,.0f} MB", judged("< 1,500 MB", peak < 1500)
        row(f"`{' '.join(arguments)}`", duration(usual), duration(large), *growth, *memory)


class _LosesResults(ClaudeCodeAdapter):
    def adapt(self, raw: object) -> list[Event]:
        return [event for event in super().adapt(raw) if event["type"] != "tool_result"]


_COUNTING_ADAPTER = """
import os
from hetero_lab.adapters.builtin import ClaudeCodeAdapter

class Counting(ClaudeCodeAdapter):
    def flush(self):
        with open(__file__ + ".log", "a") as log:
            print(os.getpid(), file=log)
        return super().flush()
"""


def own_adapter(corpora: Corpora) -> None:
    heading(f"Your adapter, {corpora.describe('main')}", "Measure", "Result", "Target")
    with TemporaryDirectory() as folder:
        adapter = Path(folder, "counting.py")
        adapter.write_text(_COUNTING_ADAPTER)
        traces = hl.load(corpora["main"], adapter=adapter)
        for frame in ("findings", "tool_calls", "messages"):
            row(f"`{frame}`", duration(seconds(partial(getattr, traces, frame))), "")
        processes = adapter.with_suffix(".py.log").read_text().split()
    runs, used = len(processes) / len(traces), len(set(processes))
    row("Runs for each session", f"{runs:g}", judged("once", runs == 1))
    row("Processes", str(used), judged("both cores", used > 1))


def _fixture(session: Path) -> object:
    out = Path(mkdtemp(dir=session.parent)) / "fixture"
    return hl.load(session, adapter=_LosesResults).fixture("tool-result-lost", out)


def _dump_of(session: Path) -> Path:
    dump = session.with_suffix(".dump")
    if not dump.exists():
        events = hl.load(session).adapted["type", "step_index", "data"].rows()
        wrapped = ({"type": k, "stepIndex": at, "data": json.loads(data)} for k, at, data in events)
        dump.write_text(json.dumps([{"event": event} for event in wrapped]))
    return dump


def _response_of(session: Path) -> Path:
    """The session as a correct AI SDK app would send it."""
    path = session.with_suffix(".sse")
    if path.exists():
        return path
    chunks: list[dict[str, object]] = [{"type": "start"}]
    for number, event in enumerate(map(json.loads, session.read_bytes().splitlines())):
        is_main = event["type"] in ("assistant", "user") and not event.get("parent_tool_use_id")
        for block in event["message"]["content"] if is_main else ():
            if text := block.get("text") or block.get("thinking"):
                voice, part = "text" if "text" in block else "reasoning", {"id": str(number)}
                chunks.append({"type": f"{voice}-start", **part})
                chunks.append({"type": f"{voice}-delta", "delta": text, **part})
            elif block["type"] == "tool_use":
                call = {
                    "toolCallId": block["id"],
                    "toolName": block["name"],
                    "input": block["input"],
                }
                chunks.append({"type": "tool-input-available", **call})
            elif block["type"] == "tool_result":
                kind, key = (
                    ("error", "errorText") if block.get("is_error") else ("available", "output")
                )
                result = {"toolCallId": block["tool_use_id"], key: block["content"]}
                chunks.append({"type": f"tool-output-{kind}", **result})
    path.write_text("".join(f"data: {json.dumps(c)}\n\n" for c in [*chunks, {"type": "finish"}]))
    return path


_ON_SESSIONS: dict[str, Callable[[Path], object]] = {
    "`raw`": lambda path: hl.load(path).raw,
    "`turns`": lambda path: hl.load(path).turns,
    "`tool_calls`": lambda path: hl.load(path).tool_calls,
    "`adapted`": lambda path: hl.load(path).adapted,
    "`select`": lambda path: hl.load(path).select("type", "message.usage.output_tokens"),
    "`audit`": lambda path: hl.load(path).audit(_WINDOW, _QUOTA, at="ending"),
    "`gates`": lambda path: hl.load(path).gates(_QUOTA, at="ending"),
    "`traps`": lambda path: hl.load(path).traps(),
    "`drift`": lambda path: hl.load(path).drift(hl.load(hl.samples())),
    "`reads`": lambda path: hl.load(path).reads(),
    "A Python adapter": lambda path: hl.load(path, adapter=_LosesResults).findings,
    "A TypeScript adapter": lambda path: hl.load(path, adapter=_TYPESCRIPT).findings,
    "`diff`": lambda path: hl.load(path, adapter=_LosesResults).diff(hl.load(path)),
    "The session list": lambda path: hl.load(path).explore().ask("sessions", text="todo"),
}
_ON_ONE_SESSION: dict[str, Callable[[Path], object]] = {
    "Aligning a dump": lambda path: hl.load(path, adapted=_dump_of(path)).findings,
    "An AI SDK response": lambda path: hl.load(path, adapted=_response_of(path)).findings,
    "`fixture`": _fixture,
    "`explore`": lambda path: repr(hl.load(path).explore()),
}


def calls(corpora: Corpora) -> None:
    for make in (_dump_of, _response_of):
        make(corpora["longer"])
    for works, names in ((_ON_SESSIONS, ("tenth", "main")), (_ON_ONE_SESSION, ("long", "longer"))):
        title = f"Other calls, {' against '.join(map(corpora.describe, names))}"
        heading(title, "Call", "Usual", "Ten times", "Growth")
        for label, work in works.items():
            work(corpora[names[0]])  # imports, workers and input files are then ready
            usual, large = race(*(partial(work, corpora[name]) for name in names), rounds=1)
            row(label, duration(usual), duration(large), f"{large / usual:.1f}×")
