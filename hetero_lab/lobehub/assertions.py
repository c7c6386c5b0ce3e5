"""These are short vitest assertions on LobeHub's events, with the values that the wire gives.

Each is a chain of a few steps. A step is written both in TypeScript and in Python, so that an
assertion is only ever written out after it has been seen to fail.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from hetero_lab._util.javascript import at_path, truthy
from hetero_lab._util.values import Object, as_list, as_text, parsed_or_text
from hetero_lab.lobehub.vocabulary import LobeHub
from hetero_lab.wire.facts import MAIN, Call, Facts, Passage

_WIDTH = 80  # Prettier's default
_MOST_LINES = 14
_STATUSES = {"pending": "todo", "in_progress": "processing", "completed": "completed"}


class _Step(NamedTuple):
    source: str
    apply: Callable[[Any], Any]


class _Matching(NamedTuple):
    source: str
    part: str


class Assertion(NamedTuple):
    title: str
    steps: Sequence[_Step]  # at least three, which Prettier then puts on a line each
    expected: Any

    def holds(self, events: Sequence[Object]) -> bool:
        value: Any = events
        for step in self.steps:
            value = step.apply(value)
        return _matches(value, self.expected)

    def source(self) -> str | None:
        """This is laid out as Prettier would. It is None if that is not short."""
        is_list = isinstance(self.expected, list)
        is_partial = is_list and any(isinstance(item, dict) for item in self.expected)
        matcher = "toMatchObject" if is_partial else "toEqual" if is_list else "toBe"
        lines = ["const shown = events", *(f"  .{step.source}" for step in self.steps)]
        lines[-1] += ";"
        lines += _laid_out(self.expected, f"expect(shown).{matcher}(", ");", 2)
        if not self.expected:  # or an adapter that emits nothing would pass
            lines.append("expect(events).not.toEqual([]);")
        lines = [f"  {line}" for line in lines]
        is_short = len(lines) <= _MOST_LINES and max(map(len, lines)) <= _WIDTH
        return "\n".join(lines) if is_short else None


def knows(code: str) -> bool:
    return code.startswith(tuple(_BY_CODE))


def for_code(code: str, facts: Facts, line: int | None) -> list[Assertion]:
    """These all hold for a right adapter. Those about the call on `line` come first."""
    calls = [call for call in facts.calls.values() if not (call.garbled or call.is_optional)]
    near = [call for call in calls if line in (call.line, call.input_line, call.result_line)]
    makers = next((found for start, found in _BY_CODE.items() if code.startswith(start)), ())
    return [assertion for make in makers for assertion in make(facts, near or calls)]


def _filter(source: str, keeps: Callable[[Any], object]) -> _Step:
    return _Step(f"filter({source})", lambda items: list(filter(keeps, items)))


def _map(source: str, change: Callable[[Any], Any]) -> _Step:
    return _Step(f"map({source})", lambda items: list(map(change, items)))


def _flat_map(key: str, path: str) -> _Step:
    """As in JavaScript, a value that is no list stays as it is."""

    def apply(items: list[Any]) -> list[Any]:
        found = filter(None, (at_path(item, f"{key}.{path}".rstrip(".")) for item in items))
        return [part for value in found for part in (as_list(value) or [value])]

    inner = f"{key}?.{path.replace('.', '?.')} ?? []" if path else key
    return _Step(f"flatMap(({{ {key} }}) => {inner})", apply)


def _of_type(*kinds: str) -> _Step:
    test = " || ".join(f'type === "{kind}"' for kind in kinds)
    return _filter(f"({{ type }}) => {test}", lambda event: event["type"] in kinds)


def _where(path: str, value: str) -> _Step:
    source = f"({{ data }}) => data?.{path.replace('.', '?.')} === {json.dumps(value)}"
    return _filter(source, lambda event: at_path(event["data"], path) == value)


def _having(key: str, *, is_set: bool = True) -> _Step:
    source = f"({{ data }}) => {'' if is_set else '!'}data?.{key}"
    return _filter(source, lambda event: truthy(event["data"].get(key)) == is_set)


def _in_scope(scope: str) -> _Step:
    if scope == MAIN:
        return _having("subagent", is_set=False)
    return _where("subagent.parentToolCallId", scope)


def _pick(key: str) -> _Step:
    return _map(f"({{ data }}) => data.{key}", lambda event: event["data"].get(key))


def _with_id(wanted: str) -> _Step:
    return _filter(
        f"({{ id }}) => id === {json.dumps(wanted)}", lambda c: at_path(c, "id") == wanted
    )


def _containing(text: str) -> _Matching:
    """Without a text, anything but whitespace will do."""
    source = f"stringContaining({json.dumps(text)})" if text else "stringMatching(/\\S/)"
    return _Matching(f"expect.{source}", text)


_FAILED = _map("({ data }) => Boolean(data.isError)", lambda e: truthy(e["data"].get("isError")))
_TYPES = _map("({ type }) => type", lambda event: event["type"])
_IDS = _map("({ id }) => id", lambda call: at_path(call, "id"))
_INPUTS = _map(
    "(call) => JSON.parse(call.arguments)",
    lambda call: parsed_or_text(as_text(at_path(call, "arguments")) or ""),
)
_CALLS = _flat_map("data", "toolsCalling")
_TODOS, _ITEMS = _flat_map("data", "pluginState.todos"), _flat_map("items", "")
_LAST = _Step("slice(-1)", lambda items: items[-1:])
_JOINED = _Step('join("")', lambda texts: "".join(filter(None, map(as_text, texts))))
_SQUEEZED = _Step('replaceAll(/\\s/g, "")', lambda text: "".join(text.split()))
_ONCE_EACH = _Step(
    "filter((id, index, ids) => ids.indexOf(id) === index)",
    lambda ids: [id for index, id in enumerate(ids) if ids.index(id) == index],
)


def _endings(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    if len(facts.turns) != 1 or not facts.terminals:
        return
    ending, ends = facts.terminals[0].ending, _of_type("agent_runtime_end", "error")
    main = _in_scope(MAIN)
    types = [ends, main, _TYPES]
    if ending in ("completed", "interrupted"):
        yield Assertion("ends the run without an error", types, ["agent_runtime_end"])
        if ending == "interrupted":
            yield Assertion("shows a stop as a stop", [ends, main, _pick("reason")], [ending])
    elif ending not in ("refused", "max_turns", "too_long"):  # an app may fairly end these calmly
        yield Assertion("ends the run with an error", types, ["error"])
        for code, endings in LobeHub.guides.items():
            if ending in endings:
                yield Assertion("names the cause of the error", [ends, main, _pick("code")], [code])


def _texts(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    passages = [content for content in facts.content if isinstance(content, Passage)]
    if facts.remarks or any(p.garbled or p.step.state != "complete" for p in passages):
        return  # an app may fairly show these or not
    voices = [(p.step.scope, p.voice) for p in reversed(passages)]
    for scope, voice in dict.fromkeys([*voices, (MAIN, "text")]):
        said = [p.text for p in passages if (p.step.scope, p.voice) == (scope, voice)]
        field = "content" if voice == "text" else voice
        steps = [_where("chunkType", voice), _in_scope(scope), _pick(field), _JOINED]
        title = f"shows the {'' if scope == MAIN else 'subagent '}{voice} once and in full"
        if not said:
            yield Assertion("shows no text of its own", steps, "")
        elif len(said) == 1 and said[0] == said[0].strip():
            yield Assertion(title, steps, said[0])
        else:  # an adapter may put blank lines between blocks
            yield Assertion(title, [*steps, _SQUEEZED], _SQUEEZED.apply("".join(said)))


def _announcements(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    every = list(facts.calls.values())
    if facts.todo_updates or any(call.garbled or call.is_optional for call in every):
        return
    for scope in sorted({step.scope for step in facts.steps}, key=lambda s: (s == MAIN, s)):
        ids = [call.id for call in every if call.step.scope == scope]
        whose = "" if scope == MAIN else "subagent "
        steps = [_in_scope(scope), _CALLS, _IDS, _ONCE_EACH]
        yield Assertion(f"announces each {whose}call, and no other", steps, ids)
    main = [call for call in every if call.step.scope == MAIN]
    if main and main[0].step is not main[-1].step:
        steps = [_having("toolsCalling"), _in_scope(MAIN), _LAST, _CALLS, _IDS]
        ids = [call.id for call in main if call.step is main[-1].step]
        yield Assertion("lists only the calls of the current step", steps, ids)


def _calls(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    for call in calls:
        if isinstance(call.input, dict) and call.input:
            steps = [_CALLS, _with_id(call.id), _LAST, _INPUTS]
            yield Assertion("shows the call's input", steps, [call.input])
        if call.name:
            steps = [_CALLS, _with_id(call.id), _LAST]
            yield Assertion("shows the tool's name", steps, [{"apiName": call.name}])


def _results(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    for call in filter(attrgetter("result_line"), calls):
        own = [_of_type("tool_result"), _where("toolCallId", call.id)]
        yield Assertion("gives the call one result", [*own, _TYPES], ["tool_result"])
        if (text := call.result.strip().partition("\n")[0]) or call.attachments:
            yield Assertion(
                "shows the call's result", [*own, _pick("content")], [_containing(text)]
            )


def _outcomes(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    for call in calls:
        if call.result_line and call.firm_outcome:
            steps = [_of_type("tool_result"), _where("toolCallId", call.id), _FAILED]
            state = "failed" if call.outcome == "error" else "a success"
            yield Assertion(f"shows the call as {state}", steps, [call.outcome == "error"])


def _closings(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    for call in calls:
        steps = [_of_type("tool_end"), _where("toolCallId", call.id), _TYPES]
        yield Assertion("closes the call", steps, ["tool_end"])


def _steps(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    steps = [step for step in facts.steps if step.scope == MAIN]
    if steps and all(step.state == "complete" for step in steps):
        starts = [_of_type("stream_start"), _having("newStep"), _TYPES]
        title = "opens one step for each model message after the first"
        yield Assertion(title, starts, ["stream_start"] * (len(steps) - 1))


def _usage(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    usages = [step.usage for step in facts.steps if step.scope == MAIN and step.usage]
    if facts.usage_is_cumulative and not usages:
        usages = [terminal.usage for terminal in facts.terminals if terminal.usage]
    steps = [_where("phase", "turn_metadata"), _in_scope(MAIN), _pick("usage")]
    for key, part in (("totalOutputTokens", "output"), ("totalInputTokens", "input")):
        counts = [getattr(usage, f"{part}_tokens") for usage in usages]
        if counts and all(counts):
            title = f"reports the {part} tokens of each step"
            yield Assertion(title, steps, [{key: count} for count in counts])


def _todos(facts: Facts, calls: list[Call]) -> Iterator[Assertion]:
    lists = [c for c in facts.calls.values() if c.todos is not None and c.outcome == "ok"]
    if lists and lists[-1].todos_are_whole and not facts.todo_updates:
        statuses = [_STATUSES.get(todo.status) for todo in lists[-1].todos or ()]
        if statuses and all(statuses):
            expected = [{"status": status} for status in statuses]
            yield Assertion("shows the latest todo list", [_TODOS, _LAST, _ITEMS], expected)


_Maker = Callable[[Facts, list[Call]], Iterator[Assertion]]
# The first entry that a finding's code starts with is the one for it.
_BY_CODE: dict[str, tuple[_Maker, ...]] = {
    "adapter-crashed": (_endings, _results, _texts),
    "ending": (_endings,),
    "text": (_texts,),
    "subagent-leak": (_texts, _announcements),
    "tool-call-wrong": (_calls,),
    "tool-call": (_announcements,),
    "tool-result": (_results,),
    "tool-outcome": (_outcomes,),
    "tool-unclosed": (_closings,),
    "step": (_steps,),
    "usage": (_usage,),
    "todos": (_todos,),
}


def _matches(value: Any, expected: Any) -> bool:
    """This is vitest's `toMatchObject`."""
    if isinstance(expected, _Matching):
        return isinstance(value, str) and bool(value.strip()) and expected.part in value
    if isinstance(expected, dict) and isinstance(value, dict):
        return all(key in value and _matches(value[key], part) for key, part in expected.items())
    if isinstance(expected, list) and isinstance(value, list):
        return len(value) == len(expected) and all(map(_matches, value, expected))
    return bool(value == expected)


def _key(key: str) -> str:
    if key == "__proto__":
        return f'["{key}"]'
    return key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key)


def _flat(value: Any) -> str:
    """In ASCII JSON, no text of a trace can become code."""
    if isinstance(value, _Matching):
        return value.source
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)}: {_flat(child)}" for key, child in value.items())
        return f"{{ {pairs} }}" if value else "{}"
    if isinstance(value, list):
        # Prettier never leaves a list of several larger objects on one line.
        is_table = len(value) > 1 and all(isinstance(v, dict | list) and len(v) > 1 for v in value)
        return "[" + " " * _WIDTH * is_table + ", ".join(map(_flat, value)) + "]"
    return json.dumps(value)


def _laid_out(value: Any, start: str, end: str, indent: int) -> list[str]:
    line = start + _flat(value) + end
    if indent + len(line) <= _WIDTH or indent > _WIDTH or not isinstance(value, dict | list):
        return [line]
    if isinstance(value, dict):
        brackets, parts = "{}", [(f"{_key(key)}: ", child) for key, child in value.items()]
    else:
        brackets, parts = "[]", [("", child) for child in value]
    inner = (text for key, child in parts for text in _laid_out(child, key, ",", indent + 2))
    return [start + brackets[0], *(f"  {text}" for text in inner), brackets[1] + end]
