"""Small adapters for agents that have no built-in one. They emit LobeHub's events."""

import json


def text_of(content):
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("content") or content.get("output"))
    return content or ""


class Base:
    def __init__(self):
        self.events, self.step, self.calls, self.open = [], -1, [], set()

    def emit(self, kind, **data):
        self.events.append({"type": kind, "stepIndex": max(self.step, 0), "data": data})

    def adapt(self, raw):
        self.read(raw)
        events, self.events = self.events, []
        return events

    def flush(self):
        for call_id in sorted(self.open):
            self.emit("tool_end", toolCallId=call_id, isSuccess=False)
        return self.events

    def new_step(self):
        self.step, self.calls = self.step + 1, []
        self.emit("stream_start", **({"newStep": True} if self.step else {}))

    def step_after_results(self):
        if self.step < 0 or (self.calls and not self.open):
            self.new_step()

    def say(self, text, voice="text"):
        if text:
            key = "content" if voice == "text" else voice
            self.emit("stream_chunk", chunkType=voice, **{key: text})

    def call(self, call_id, name, arguments):
        payload = {"id": call_id, "apiName": name, "arguments": json.dumps(arguments or {})}
        self.calls = [*self.calls, payload | {"identifier": "agent", "type": "default"}]
        self.open.add(call_id)
        self.emit("stream_chunk", chunkType="tools_calling", toolsCalling=self.calls)
        self.emit("tool_start", toolCallId=call_id)

    def result(self, call_id, content, failed=False):
        if call_id in self.open:
            self.open.remove(call_id)
            self.emit("tool_result", toolCallId=call_id, content=content, isError=bool(failed))
            self.emit("tool_end", toolCallId=call_id, isSuccess=not failed)

    def end(self, error=None, **data):
        self.emit("stream_end")
        if error:
            self.emit("error", message=error)
        else:
            self.emit("agent_runtime_end", **data)


class OpenCode(Base):
    def read(self, raw):
        kind, part = raw["type"], raw.get("part")
        if kind == "step_start":
            self.new_step()
        elif kind in ("text", "reasoning"):
            self.say(part["text"], kind)
        elif kind == "tool_use":
            state = part["state"]
            self.call(part["callID"], part["tool"], state["input"])
            self.result(part["callID"], state.get("output") or state["error"], self.failed(part))
        elif kind == "error":
            self.end(raw["error"]["data"]["message"])

    def failed(self, part):
        exit_code = part["state"].get("metadata", {}).get("exit")
        return part["state"]["status"] == "error" or exit_code or part["tool"] == "invalid"


class TrustsTheStatus(OpenCode):
    def failed(self, part):
        return part["state"]["status"] == "error"


class Gemini(Base):
    def read(self, raw):
        if raw.get("role") == "assistant":
            self.step_after_results()
            self.say(raw["content"])
        elif raw["type"] == "tool_use":
            self.step_after_results()
            self.call(raw["tool_id"], raw["tool_name"], raw["parameters"])
        elif raw["type"] == "tool_result":
            self.result(raw["tool_id"], raw.get("output", ""), raw["status"] != "success")
        elif raw["type"] == "result":
            self.end(raw.get("error", {}).get("message"))


class Amp(Base):
    has_result = False

    def read(self, raw):
        if raw["type"] == "assistant":
            self.new_step()
        for block in raw.get("message", {}).get("content", ()):
            if block["type"] == "tool_use":
                self.call(block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                content = block["content"]
                failed = block["is_error"] or '"exitCode":1' in content
                self.result(block["tool_use_id"], content, failed)
            elif raw["type"] == "assistant":
                self.say(block[block["type"]], "text" if block["type"] == "text" else "reasoning")
        if raw["type"] == "result":
            self.has_result = True
            self.end(raw.get("error"))

    def validate_completion(self):
        data = {"code": "protocol_error", "message": "Amp printed no result."}
        return [] if self.has_result else [{"type": "error", "stepIndex": 0, "data": data}]


class Kimi(Base):
    def read(self, raw):
        if raw.get("role") == "assistant":
            self.step_after_results()
            self.say(raw.get("content"))
            for call in (one for one in raw.get("tool_calls", ()) if "function" in one):
                function = call["function"]
                self.call(call["id"], function["name"], json.loads(function["arguments"]))
        elif raw.get("role") == "tool":
            content = raw["content"]
            self.result(
                raw["tool_call_id"], content if isinstance(content, str) else json.dumps(content)
            )


class BareUpdates(Base):
    """TRAE's and Cursor's adapters get what the host makes of the lines."""

    def read(self, raw):
        kind = raw.get("sessionUpdate") or raw["type"]
        if kind in ("agent_message_chunk", "agent_thought_chunk"):
            self.step_after_results()
            self.say(text_of(raw["content"]), "text" if "message" in kind else "reasoning")
        elif kind.startswith("tool_call"):
            call_id = raw["toolCallId"]
            if all(call["id"] != call_id for call in self.calls):
                self.step_after_results()
                self.call(call_id, raw["title"], raw.get("rawInput") or raw.get("parameters"))
            if raw.get("status") in ("completed", "failed"):
                output = raw.get("rawOutput") or raw.get("output") or raw.get("content")
                self.result(
                    call_id, text_of(output) or json.dumps(output), raw["status"] == "failed"
                )
        elif kind.endswith("_prompt_completed"):
            self.end(**({"reason": "interrupted"} if raw["stopReason"] == "cancelled" else {}))
        elif kind.endswith("_error"):
            self.end(raw["message"])


class Grok(BareUpdates):
    def read(self, raw):
        if raw.get("method") == "session/update":
            super().read(raw["params"]["update"])
        elif "error" in raw:
            self.end(f"{raw['requestMethod']}: {raw['error']['message']}")
        elif "stopReason" in raw.get("result", ()):
            super().read({"type": "grok_prompt_completed", **raw["result"]})


ADAPTERS = {
    "opencode": OpenCode,
    "gemini-cli": Gemini,
    "amp": Amp,
    "kimi-code": Kimi,
    "trae": BareUpdates,
    "cursor-acp": BareUpdates,
    "grok-build": Grok,
}


def create_adapter(agent_type):
    return ADAPTERS[agent_type]() if agent_type in ADAPTERS else None


def losing_results(agent_type):
    if adapter := create_adapter(agent_type):
        emit = adapter.emit
        adapter.emit = lambda kind, **data: kind == "tool_result" or emit(kind, **data)
    return adapter
