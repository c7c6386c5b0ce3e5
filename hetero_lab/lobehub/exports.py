"""The message rows that the app really wrote, from any of its exports."""

from dataclasses import dataclass, replace

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object, as_count, as_object, as_text, objects_in
from hetero_lab.sources.app_output import objects_of

_PLUGIN_COLUMNS = ("apiName", "arguments", "identifier", "type")


@dataclass(frozen=True)
class Rows:
    """Messages by id, and what their source is able to show."""

    messages: dict[str, Object]
    has_threads: bool = True  # thread rows, with their threadId
    has_call_ids: bool = True
    has_parents: bool = True
    has_every_row: bool = True  # the share dialog leaves out assistants that only call tools
    is_page: bool = False


def message_id_of(row: Object) -> str | None:
    """The CLI's id of the model message behind a row."""
    metadata = as_object(row.get("metadata"))
    keys = ("heteroMessageId", "subagentMessageId", "mainMessageId")
    return next(filter(None, (as_text(metadata.get(key)) for key in keys)), None)


def read_export(path: str) -> list[Rows]:
    """The export cut into runs: one for each prompt of the user."""
    rows = _rows_of(list(objects_of(path, may_end_torn=False)))
    if not rows.messages:
        raise TraceError(
            f"{path}: holds no message rows. Expected the whole-account export, a topic's JSON "
            "export, or the output of `lh topic view --json`."
        )
    return [replace(rows, messages=messages) for messages in _cut_at_prompts(rows.messages)]


def _rows_of(values: list[Object]) -> Rows:
    whole = next((value for value in values if "messages" in value or "data" in value), None)
    if whole is None:  # a bare array: `lh message list`, or the share dialog's simple mode
        listed = [value for value in values if "role" in value]
        has_ids = all("id" in row for row in listed)
        return Rows(
            _by_id(listed),
            has_threads=False,
            has_parents=has_ids,
            has_every_row=False,
            is_page=has_ids,
        )
    if "messages" not in whole:
        tables = as_object(whole["data"])  # its other tables are private, and are not kept
        messages = _by_id(objects_in(tables.get("messages")))
        for plugin in objects_in(tables.get("messagePlugins")):
            messages.get(as_text(plugin.get("id")) or "", {}).update(_inlined(plugin))
        return Rows(messages)
    messages = _by_id(objects_in(whole["messages"]))
    if "pagination" in whole:
        is_page = (as_count(as_object(whole["pagination"]).get("total")) or 0) > len(messages)
        return Rows(messages, has_call_ids=False, has_every_row=not is_page, is_page=is_page)
    is_shared = "threads" not in whole
    return Rows(messages, has_threads=not is_shared, has_every_row=not is_shared)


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
