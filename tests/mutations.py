"""Seeded mutants of correct app events, and how many of them the checks find.

`python -m tests.mutations [COUNT] [SEED] [VOCABULARY]` prints the scores that the manual gives.
"""

import copy
import json
import random
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import hetero_lab as hl
from tests import chats

CLIENTS = {"lobehub": chats.lobehub, "acp": chats.acp, "ai-sdk": chats.ai_sdk, "ag-ui": chats.ag_ui}
WHOLE_EVENT = ("drop", "drop all", "repeat", "delay")
PAYLOADS = ("input", "output", "rawInput", "rawOutput", "content")
MOST_EVENTS = 700  # one long session would take most of the time


class Subject(NamedTuple):
    trace: Path
    agent: str
    events: list
    findings: set
    chat: object


def findings_of(trace, events, folder):
    """The adapter layer's findings. Events that are refused get none."""
    path = Path(folder, "events.jsonl")
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    try:
        found = hl.load(trace, adapted=path).findings.filter(layer="adapter")
    except hl.TraceError:
        return set()
    return set(found["code", "severity", "message", "line"].rows())


def subjects(shared, vocabulary, folder):
    for trace, events in _outputs(shared, vocabulary):
        findings = findings_of(trace, events, folder) if 0 < len(events) < MOST_EVENTS else None
        # A fault that is there already would hide the mutant's.
        if findings is not None and all(severity != "error" for _, severity, *_ in findings):
            agent = json.loads((trace / "meta.json").read_text())["agentType"]
            yield Subject(trace, agent, events, findings, CLIENTS[vocabulary](events, agent))


def _outputs(shared, vocabulary):
    if vocabulary == "lobehub":
        for path in sorted(shared.glob("lobehub/outputs/*/*/adapted.jsonl")):
            events = [json.loads(line) for line in path.read_bytes().splitlines()]
            keys = ("type", "stepIndex", "data")
            trace = shared.joinpath("recorded", *path.parts[-3:-1])
            yield trace, [{key: event.get("event", event)[key] for key in keys} for event in events]
        return
    for path in sorted(shared.glob("pairs/*/*/.app/events.*")):
        if vocabulary in path.parts[-4]:
            lines = [
                line.removeprefix(b"data: ") for line in path.read_bytes().splitlines() if line
            ]
            events = [
                {"type": "[DONE]"} if line == b"[DONE]" else json.loads(line) for line in lines
            ]
            # A snapshot would mend most mutants again. It has tests of its own.
            yield path.parents[1], [e for e in events if e.get("type") != "MESSAGES_SNAPSHOT"]


def kind_of(event):
    data, update = event.get("data"), chats.get(event, "params", "update")
    parts = (
        event.get("type")
        or chats.get(update, "sessionUpdate")
        or event.get("method")
        or "response",
        chats.get(data, "chunkType") or chats.get(data, "phase"),
    )
    return "/".join(filter(None, parts))


def places(value, place=()):
    """Every key and element, at any depth."""
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in inner:
        yield (*place, key)
        if isinstance(child, dict | list):
            yield from places(child, (*place, key))


def name_of(place):
    """A tool's own input or output is one field of the contract, whatever keys it has inside."""
    names = ["*" if isinstance(key, int) else key for key in place]
    payloads = (at for at, name in enumerate(names[:-1]) if name in PAYLOADS)
    at = next(payloads, None)
    return ".".join(names if at is None else [*names[: at + 1], "…"])


def targets(all_subjects):
    """Where each field of each kind of event occurs, so that rare fields are mutated as often."""
    found = defaultdict(list)
    for subject in all_subjects:
        for at, event in enumerate(subject.events):
            kind = kind_of(event)
            for operation in WHOLE_EVENT:
                found[kind, "", operation].append((subject, at, ()))
            for place in places(event):
                if place not in (("type",), ("data",)):
                    for operation in ("drop", "change", "borrow", "drop all", "change all"):
                        found[kind, name_of(place), operation].append((subject, at, place))
    return found


def value_at(event, place):
    for key in place:
        event = event[key]
    return event


def changed(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 7
    return "Zq wrong" if isinstance(value, str) or value is None else type(value)()


def mutated(events, at, place, operation, rng):
    kind, events = kind_of(events[at]), list(events)
    if not place:
        if operation == "drop all":
            return [event for event in events if kind_of(event) != kind]
        event = events[at] if operation == "repeat" else events.pop(at)
        if operation != "drop":
            events.insert(at + (rng.randint(1, 6) if operation == "delay" else 0), event)
        return events
    like = [i for i, e in enumerate(events) if kind_of(e) == kind and place in set(places(e))]
    for index in like if operation.endswith("all") else [at]:
        borrowed = value_at(events[rng.choice(like)], place) if operation == "borrow" else None
        events[index] = copy.deepcopy(events[index])
        holder = value_at(events[index], place[:-1])
        if operation.startswith("drop"):
            del holder[place[-1]]
        else:
            holder[place[-1]] = borrowed if operation == "borrow" else changed(holder[place[-1]])
    return events


def run(shared, vocabulary, count, seed):
    """Try mutants until `count` have altered the chat. Returns the targets of those not found."""
    rng, escaped, tried = random.Random(seed), [], 0
    with tempfile.TemporaryDirectory() as folder:
        where = targets(list(subjects(shared, vocabulary, folder)))
        keys = sorted(where)
        while tried < count:
            key = rng.choice(keys)
            subject, at, place = rng.choice(where[key])
            events = mutated(subject.events, at, place, key[2], rng)
            if CLIENTS[vocabulary](events, subject.agent) != subject.chat:
                tried += 1
                if findings_of(subject.trace, events, folder) <= subject.findings:
                    escaped.append((*key, subject.trace.name, at))
    return escaped


if __name__ == "__main__":
    count, seed = (int(number) for number in [*sys.argv[1:3], *("1000", "1")[len(sys.argv) - 1 :]])
    for vocabulary in sys.argv[3:] or CLIENTS:
        escaped = run(Path(__file__).parents[2] / "shared", vocabulary, count, seed)
        print(f"{vocabulary}: {1 - len(escaped) / count:.1%} of {count} mutants are found")
        examples = {entry[:2]: entry[2:] for entry in escaped}
        for target, times in Counter(entry[:2] for entry in escaped).most_common():
            print(f"  {times} escape: {' '.join(target)}, such as", *examples[target])
