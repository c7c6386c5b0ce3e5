"""Small builders that many tests share."""

import json
import subprocess
import sys
from functools import cache

import hetero_lab as hl


def sample(name):
    """The folder of the sample with this script name."""
    return next(hl.samples().glob(f"*/????????-??????-{name}"))


def sample_events(name):
    return [json.loads(line) for line in (sample(name) / "stdout.jsonl").read_bytes().splitlines()]


@cache
def _adapted(name):
    return hl.load(sample(name)).adapted


def unified_events(name):
    """What the built-in adapter emits for a sample, each event with its `line`."""
    return [
        {"type": kind, "stepIndex": step, "data": json.loads(data), "line": line}
        for kind, step, data, line in _adapted(name)["type", "step_index", "data", "line"].rows()
    ]


def write_lines(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_dump(path, events):
    """As the app does: without line numbers."""
    wrapped = [{"event": {k: v for k, v in event.items() if k != "line"}} for event in events]
    path.write_text(json.dumps(wrapped))
    return path


def errors(traces):
    return traces.findings.filter(severity="error")["code", "line"].rows()


def codes(traces):
    return traces.findings["code"].to_list()


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "hetero_lab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)


def init(session="s1"):
    return {"type": "system", "subtype": "init", "session_id": session, "model": "m"}


def assistant(message_id, *blocks, **extra):
    content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
    return {"type": "assistant", "message": {"id": message_id, "content": content}, **extra}


def tool_use(call_id, name="Bash", **given):
    return {"type": "tool_use", "id": call_id, "name": name, "input": given}


def tool_result(call_id, content="ok", **extra):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content, **extra}
    return {"type": "user", "message": {"content": [block]}}


def result(text="done", **extra):
    return {"type": "result", "subtype": "success", "is_error": False, "result": text, **extra}
