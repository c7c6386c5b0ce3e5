"""The built-in adapters, each with one fault."""

import json

from hetero_lab.adapters.builtin import ClaudeCodeAdapter


class LosesResults(ClaudeCodeAdapter):
    def adapt(self, raw):
        return [event for event in super().adapt(raw) if event["type"] != "tool_result"]


class DoublesText(ClaudeCodeAdapter):
    def adapt(self, raw):
        events = super().adapt(raw)
        return events + [event for event in events if event["data"].get("chunkType") == "text"]


class ChokesOnAWord(ClaudeCodeAdapter):
    def adapt(self, raw):
        if "kumquat" in json.dumps(raw):
            raise ValueError("cannot go on")
        return super().adapt(raw)


class DropsLongText(ClaudeCodeAdapter):
    def adapt(self, raw):
        return [e for e in super().adapt(raw) if len(e["data"].get("content", "")) < 40]


class ParsesResults(DoublesText):
    def adapt(self, raw):
        if raw["type"] == "result":
            json.loads(raw["result"])
        return super().adapt(raw)


class RemembersCalls(ClaudeCodeAdapter):
    seen = set()  # noqa: RUF012

    def adapt(self, raw):
        events = super().adapt(raw)
        ids = {event["data"]["toolCallId"] for event in events if event["type"] == "tool_result"}
        is_known = ids & self.seen
        self.seen.update(ids)
        return [] if is_known else events


class Crashes:
    def adapt(self, raw):
        return []

    def flush(self):
        raise ValueError("cannot finish")
