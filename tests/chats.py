"""Small clients draw the chat from an app's events. They share no code with the checks.

The mutation test uses them to tell whether a change to the events alters what a user sees.
"""

import json
import re
from datetime import UTC, datetime

from hetero_lab.lobehub.persistence.executor import Executor

ROW_FIELDS = ("role", "parentId", "threadId", "tool_call_id", "model", "pluginError")
USAGE_PARTS = ("totalInputTokens", "totalOutputTokens", "totalTokens", "inputCachedTokens")


def get(value, *keys):
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def squeezed(text):
    return "".join(text.split()) if isinstance(text, str) else text or ""


def parsed(text):
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return text


def lobehub(events, agent):
    """The saved rows, and what only the open window shows: spinners, retries and live todos."""
    executor = Executor(agent, now=datetime(2026, 1, 1, tzinfo=UTC))
    executor.feed(events)
    executor.finish()
    rows = [
        [
            *(row.get(field) for field in ROW_FIELDS),
            squeezed(row.get("content")),
            squeezed(get(row, "reasoning", "content")),
            [
                (c.get("id"), c.get("apiName"), parsed(c.get("arguments")))
                for c in row.get("tools", [])
            ],
            [get(row, "usage", part) for part in USAGE_PARTS],
            [get(row, "error", "body", key) for key in ("code", "message")],
            [get(row, "metadata", key) for key in ("heteroMessageId", "heteroSessionId")],
            get(row, "metadata", "signal", "sourceToolCallId"),
            todos(row),
        ]
        for row in executor.messages.values()
    ]
    titles = [thread.get("title") for thread in executor.threads.values()]
    main_calls = {
        row.get("tool_call_id") for row in executor.messages.values() if not row.get("threadId")
    }
    closed, retries, live, end = {}, 0, {}, None
    for event in events:
        kind, data = event["type"], event["data"]
        if kind == "tool_end" and not data.get("subagent") and data.get("toolCallId") in main_calls:
            closed[data.get("toolCallId")] = bool(data.get("isSuccess"))
        elif data.get("chunkType") == "tool_state":
            live[json.dumps(todos(data))] = data.get("toolCallId")
        elif kind in ("agent_runtime_end", "error"):
            end = kind, data.get("reason") == "interrupted"
        retries += kind == "stream_retry"
    return rows, titles, closed, retries, live, end


def todos(holder):
    items = get(holder, "pluginState", "todos", "items")
    return items and [(get(item, "text"), get(item, "status")) for item in items]


def drawn(parts):
    """Neighbouring texts read as one."""
    merged = []
    for part in parts:
        if "text" not in part:
            is_said_again = merged[-1:] == [part] and ("end" in part or "plan" in part)
            merged += [] if is_said_again else [part]
        elif merged and merged[-1].keys() == part.keys() and merged[-1]["of"] == part["of"]:
            merged[-1]["text"] += squeezed(part["text"])
        elif squeezed(part["text"]):
            merged.append(part | {"text": squeezed(part["text"])})
    return merged


def ai_sdk(events, agent):
    parts, open_parts, calls, has_ended = [], {}, {}, False
    for event in events:
        kind = str(event.get("type"))
        voice, _, stage = kind.partition("-")
        key, call = (voice, event.get("id")), calls.get(event.get("toolCallId"))
        if kind in ("text-start", "reasoning-start"):
            parts.append(part := {"of": voice, "text": ""})
            open_parts[key] = part
        elif kind in ("text-delta", "reasoning-delta") and key in open_parts:
            open_parts[key]["text"] += event.get("delta") or ""
        elif kind in ("text-end", "reasoning-end"):
            open_parts.pop(key, None)
        elif kind in ("tool-input-start", "tool-input-available"):
            if call is None:
                parts.append(call := {})
                calls[event.get("toolCallId")] = call
            call.update(name=event.get("toolName"), input=event.get("input", call.get("input")))
        elif stage.startswith("output") and call is not None and not event.get("preliminary"):
            call.update(state=stage, output=event.get("output", event.get("errorText")))
        elif kind in ("finish", "error", "abort", "[DONE]") and not has_ended:
            has_ended, failed = True, kind == "error" or event.get("finishReason") == "error"
            parts.append({"end": (failed, kind == "abort", event.get("errorText"))})
        has_ended &= kind not in ("start", "[DONE]")
    return drawn(parts)


def ag_ui(events, agent):
    parts, texts, is_open, calls = [], {}, set(), {}
    for event in events:
        kind, message_id = str(event.get("type")), event.get("messageId")
        call, scope = calls.get(event.get("toolCallId")), event.get("subagentRunId")
        if kind.endswith("MESSAGE_START") and event.get("role") != "user":
            is_open.add(message_id)
        elif kind.endswith("MESSAGE_END"):
            is_open.discard(message_id)
        elif kind.endswith("MESSAGE_CONTENT") and message_id in is_open:
            if message_id not in texts:
                parts.append(texts.setdefault(message_id, {"of": (kind, scope), "text": ""}))
            texts[message_id]["text"] += event.get("delta") or ""
        elif kind == "TOOL_CALL_START":
            parts.append(call := {"name": event.get("toolCallName"), "input": "", "scope": scope})
            calls[event.get("toolCallId")] = call
        elif kind == "TOOL_CALL_ARGS" and call:
            call["input"] += event.get("delta") or ""
        elif kind == "TOOL_CALL_RESULT" and call:
            content = event.get("content")
            call["output"] = texts_in(content) if isinstance(content, list) else content
        elif kind in ("RUN_FINISHED", "RUN_ERROR"):
            parts.append({"end": (kind, event.get("message"))})
    return [p | {"input": parsed(p["input"])} if "input" in p else p for p in drawn(parts)]


def acp(events, agent):
    parts, calls = [], {}
    for event in events:
        update = get(event, "params", "update") if event.get("method") == "session/update" else None
        kind = get(update, "sessionUpdate")
        if kind in ("agent_message_chunk", "agent_thought_chunk"):
            parts.append({"of": kind, "text": get(update, "content", "text") or ""})
        elif kind in ("tool_call", "tool_call_update") and update.get("toolCallId"):
            if update["toolCallId"] not in calls:
                parts.append(calls.setdefault(update["toolCallId"], {"terminal": ""}))
            call = calls[update["toolCallId"]]
            call.update((key, update[key]) for key in ("rawInput", "rawOutput") if key in update)
            if update.get("status") in ("completed", "failed"):
                call["status"] = update["status"]
            if "status" in call and isinstance(update.get("content"), list):
                call["content"] = texts_in(update["content"])
            call["terminal"] += squeezed(get(update, "_meta", "terminal_output_delta", "data"))
        elif kind == "plan":
            entries = [(get(e, "content"), get(e, "status")) for e in update.get("entries") or []]
            parts.append({"plan": entries})
        elif "id" in event and (get(event, "result", "stopReason") or "error" in event):
            parts.append(
                {"end": (get(event, "result", "stopReason"), get(event, "error", "message"))}
            )
    for call in calls.values():  # a client draws the raw output only if there is no other
        raw = call.pop("rawOutput", None)
        raw = (
            texts_in(raw)
            if isinstance(raw, list)
            else squeezed(raw)
            if isinstance(raw, str)
            else ""
        )
        call["content"] = call.pop("terminal") or call.get("content") or raw
    return drawn(parts)


def texts_in(blocks):
    texts = (get(block, "content", "text") or get(block, "text") or "" for block in blocks)
    return squeezed(re.sub(r"```\w*", "", "\n".join(texts)))
