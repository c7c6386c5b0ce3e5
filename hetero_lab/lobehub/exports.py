"""This reads the message rows that the app really wrote, from any of its exports."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, as_count, as_object, as_text, objects_in
from hetero_lab.sources.app_output import objects_of

# An export may leave out any of these. Each is worded for a sentence.
Part = Literal[
    "subagents",  # their rows, with a threadId
    "thread titles",  # the table of threads
    "call ids",
    "parent links",
    "reasoning",
    "errors",
    "usage",
    "models",
    "tool states",  # a tool row's own name, arguments, state and error
]
_DETAILS = frozenset[Part](("reasoning", "errors", "usage", "models", "tool states"))
_THREADS = frozenset[Part](("subagents", "thread titles"))
_USERS_THREADS = ("continuation", "standalone", "eval")
_PLUGIN_COLUMNS = ("apiName", "arguments", "identifier", "type")


@dataclass(frozen=True)
class Rows:
    """These are messages and threads by id, and what their source is able to show."""

    messages: dict[str, Object]
    threads: dict[str, Object] = field(default_factory=dict)
    prompts: frozenset[str] = frozenset()  # the ids of the user's own rows, which are cut out
    lacks: frozenset[Part] = frozenset()
    has_every_row: bool = True  # the share dialog leaves out a first row that only calls tools
    is_page: bool = False

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """This puts together the prompts of one export that a single process answered."""
        messages = {key: row for part in parts for key, row in part.messages.items()}
        threads = {key: row for part in parts for key, row in part.threads.items()}
        return replace(parts[0], messages=messages, threads=threads)


def message_id_of(row: Object) -> str | None:
    """This is the CLI's id of the model message behind a row."""
    metadata = as_object(row.get("metadata"))
    given = metadata.get("heteroMessageId") or metadata.get("subagentMessageId")
    return as_text(given or metadata.get("mainMessageId"))


def read_export(path: str) -> list[Rows]:
    """This cuts the export into runs, one for each prompt of the user."""
    rows = _rows_of(list(objects_of(path, may_end_torn=False)))
    if not rows.messages:
        raise TraceError(
            f"{path}: holds no message rows. Expected the whole-account export, a topic's JSON "
            "export, or the output of `lh topic view --json`."
        )
    # A thread that the user made is a conversation of its own, not a subagent's.
    for row in rows.messages.values():
        if rows.threads.get(as_text(row.get("threadId")) or "", {}).get("type") in _USERS_THREADS:
            del row["threadId"]
    runs = _cut_at_prompts(rows.messages)
    prompts = frozenset(rows.messages).difference(*runs)
    parts = [replace(rows, messages=run, threads={}, prompts=prompts) for run in runs]
    if not rows.has_every_row and next(iter(rows.messages)) in runs[0]:
        parts[0] = replace(parts[0], prompts=frozenset())  # its prompt is on the page before
    part_of = {
        key: part
        for part in parts
        for row in part.messages.values()
        for key in (row["id"], as_text(row.get("threadId")))
        if key
    }
    for key, thread in rows.threads.items():
        if part := part_of.get(key) or part_of.get(as_text(thread.get("sourceMessageId")) or ""):
            part.threads[key] = thread
    return parts


def _rows_of(values: list[Object]) -> Rows:
    whole = next((value for value in values if "messages" in value or "data" in value), None)
    if whole is None:
        listed = [value for value in values if "role" in value]
        if all("id" in row for row in listed):  # `lh message list`
            return Rows(_by_id(listed), lacks=_THREADS, has_every_row=False, is_page=True)
        # This is the share dialog's simple mode.
        lacks = _THREADS | _DETAILS | frozenset[Part](["parent links"])
        return Rows(_by_id(listed), lacks=lacks, has_every_row=False)
    if "messages" not in whole:
        return _from_tables(as_object(whole["data"]))
    messages = _by_id(objects_in(whole["messages"]))
    if "pagination" in whole:  # `lh topic view`
        is_page = (as_count(as_object(whole["pagination"]).get("total")) or 0) > len(messages)
        lacks = _DETAILS | frozenset[Part](["call ids", "thread titles"])
        return Rows(messages, lacks=lacks, has_every_row=not is_page, is_page=is_page)
    if "threads" in whole:
        return Rows(messages, _by_id(objects_in(whole["threads"])))
    return Rows(messages, lacks=_THREADS | {"usage"}, has_every_row=False)  # the share dialog


def _from_tables(tables: Object) -> Rows:
    """The whole-account export has other tables too. They are private, and are not kept."""
    messages = _by_id(objects_in(tables.get("messages")))
    plugins = objects_in(tables.get("messagePlugins"))
    for plugin in plugins:
        messages.get(as_text(plugin.get("id")) or "", {}).update(_inlined(plugin))
    lacks: set[Part] = set() if "threads" in tables else {"thread titles"}
    if "messagePlugins" not in tables:
        lacks |= {"call ids", "tool states"}
    elif plugins and all(plugin.keys().isdisjoint(_PLUGIN_COLUMNS) for plugin in plugins):
        lacks.add("tool states")
    return Rows(messages, _by_id(objects_in(tables.get("threads"))), lacks=frozenset(lacks))


def _by_id(rows: list[Object]) -> dict[str, Object]:
    times = [row.get("createdAt") for row in rows]
    if set(map(type, times)) in ({str}, {int}):
        rows = sorted(rows, key=lambda row: row["createdAt"])
    ids = (as_text(row.get("id")) or f"row_{index}" for index, row in enumerate(rows))
    return {row_id: row | {"id": row_id} for row_id, row in zip(ids, rows, strict=True)}


def _inlined(plugin: Object) -> Object:
    return {
        "tool_call_id": plugin.get("toolCallId"),
        "plugin": {column: plugin.get(column) for column in _PLUGIN_COLUMNS},
        "pluginState": plugin.get("state"),
        "pluginError": plugin.get("error"),
    }


def _cut_at_prompts(messages: dict[str, Object]) -> list[dict[str, Object]]:
    runs: list[dict[str, Object]] = []
    latest: dict[str | None, int] = {}  # by topic
    run_of: dict[str | None, int] = {}
    # The prompt of a subagent that lost its threadId is still answered in the thread alone.
    answered: dict[str | None, set[bool]] = {}
    for row in messages.values():
        answered.setdefault(as_text(row.get("parentId")), set()).add(bool(row.get("threadId")))
    for row_id, row in messages.items():
        topic = as_text(row.get("topicId"))
        is_prompt = row.get("role") == "user" and not row.get("threadId")
        is_prompt = is_prompt and answered.get(row_id) != {True}
        if is_prompt or topic not in latest:
            latest[topic] = len(runs)
            runs.append({})
        parent_id = None if is_prompt else as_text(row.get("parentId"))
        run_of[row_id] = run_of.get(parent_id, latest[topic])
        if not is_prompt and row.get("role") != "system":
            runs[run_of[row_id]][row_id] = row
    return [run for run in runs if run] or [{}]  # the share dialog may show the prompt alone
