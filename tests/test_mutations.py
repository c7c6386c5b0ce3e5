"""A change to an app's events that alters the chat gets a finding. A harmless one gets none."""

import json
import re

import pytest

from tests import mutations


@pytest.mark.parametrize("vocabulary", mutations.CLIENTS)
def test_mutants_that_alter_the_chat_are_found(shared, vocabulary):
    escaped = mutations.run(shared, vocabulary, 400, seed=0)
    assert len(escaped) <= 400 * 0.05, escaped


def each_call(change):
    def apply(data):
        listed = data.get("toolsCalling")
        return {"toolsCalling": [call | change(call) for call in listed]} if listed else {}

    return apply


def each_result(change):
    def apply(data):
        is_result = "toolCallId" in data and data.get("content")
        return {"content": change(data["content"])} if is_result else {}

    return apply


def with_arguments(change):
    return each_call(lambda call: {"arguments": change(json.loads(call["arguments"]))})


def cut(text):
    return text if len(text) < 60 else f"{text[:50]}… [{len(text) - 50} characters truncated]"


HARMLESS = {
    "renamed tools": each_call(lambda call: {"apiName": f"app_{call['apiName'].lower()}"}),
    "indented inputs": with_arguments(lambda given: json.dumps(given, indent=2, sort_keys=True)),
    "inputs with a key of the app's": with_arguments(lambda given: json.dumps(given | {"ui": "x"})),
    "wrapped inputs": with_arguments(lambda given: json.dumps({"args": given})),
    "inputs cut with a mark": with_arguments(
        lambda given: json.dumps({k: cut(v) if isinstance(v, str) else v for k, v in given.items()})
    ),
    "fenced results": each_result(lambda text: f"Output:\n```text\n{text.strip()}\n```"),
    "results as JSON": each_result(lambda text: json.dumps({"output": text, "ok": True})),
    "results cut with a mark": each_result(cut),
    "results cut in the middle": each_result(
        lambda text: text if len(text) < 90 else f"{text[:40]}\n[...]\n{text[-40:]}"
    ),
    "results cut at the start": each_result(
        lambda text: text if len(text) < 90 else f"(earlier output omitted)\n{text[-60:]}"
    ),
    "results without line numbers": each_result(lambda text: re.sub(r"(?m)^ *\d+[\t→]", "", text)),
    "results with other line ends": each_result(lambda text: text.replace("\n", "\r\n")),
    "a key on every event": lambda data: {"traceId": "t-1"},
}


def with_own_call_ids(events):
    text = re.sub(r'"((?:toolu_|item_|ws_)\w+)"', r'"run1:\1"', json.dumps(events))
    return json.loads(text)


def test_harmless_changes_get_no_finding(shared, tmp_path):
    raised = {}
    for subject in list(mutations.subjects(shared, "lobehub", tmp_path))[::5]:
        variants = {
            name: [
                event | {"data": event["data"] | change(event["data"])} for event in subject.events
            ]
            for name, change in HARMLESS.items()
        }
        variants["own call ids"] = with_own_call_ids(subject.events)
        known = {(code, severity) for code, severity, *_ in subject.findings}
        for name, events in variants.items():
            found = mutations.findings_of(subject.trace, events, tmp_path)
            if new := [finding for finding in found if finding[:2] not in known]:
                raised[name, subject.trace.name] = new
    assert raised == {}
