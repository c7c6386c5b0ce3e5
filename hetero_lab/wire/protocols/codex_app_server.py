"""The JSON-RPC notifications of `codex app-server`. Each turn is a run of its own."""

import re
from collections.abc import Sequence

from hetero_lab._util.values import Object, as_count, as_list, as_object, as_text
from hetero_lab.sources.session import Session
from hetero_lab.wire.causes import cause_of
from hetero_lab.wire.facts import Ending, Incident, Terminal, Usage
from hetero_lab.wire.kinds import unwrapped
from hetero_lab.wire.protocol import Agent
from hetero_lab.wire.protocols.codex import ItemReader
from hetero_lab.wire.reader import NEW_RUN, WireReader

_TOOL_ITEMS = {
    "commandExecution": "command_execution",
    "fileChange": "file_change",
    "mcpToolCall": "mcp_tool_call",
    "webSearch": "web_search",
    "dynamicToolCall": "dynamic_tool_call",
    "collabAgentToolCall": "collab_tool_call",
}
_CAUSES: dict[str, Ending] = {
    "usageLimitExceeded": "usage_limit",
    "sessionBudgetExceeded": "usage_limit",
    "serverOverloaded": "overloaded",
    "internalServerError": "overloaded",
    "unauthorized": "auth",
}
_FAMILIES = ("thread", "turn", "item", "account", "mcpServer", "remoteControl", "serverRequest")
_REASONING_DELTAS = ("item/reasoning/summaryTextDelta", "item/reasoning/textDelta")


class AppServerReader(ItemReader):
    agent_types = ("codex-app-server", "codex")

    @classmethod
    def fits(cls, value: Object) -> bool:
        method = as_text(unwrapped(value).get("method")) or ""
        return method.startswith(("thread/", "turn/", "item/"))

    @classmethod
    def is_started_by(cls, meta: Object) -> bool:
        return as_list(meta.get("args"))[:1] == ["app-server"]

    @classmethod
    def agent(cls, meta: Object, values: Sequence[Object]) -> Agent:
        return Agent("codex", "codex-app-server", cls, "codex-app-server")

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        if earlier:
            before = earlier.facts()
            self._facts.cli_version, self._facts.model = before.cli_version, before.model
        self._is_over = False
        self._turn: str | None = None
        self._usage: Usage | None = None

    def _on_event(self, line: int, value: Object) -> bool | None:
        message = unwrapped(value)
        method, params = as_text(message.get("method")), as_object(message.get("params"))
        if "id" in message:  # a request or a response
            self._on_response(as_object(message.get("result")))
        elif method == "turn/started" and self._facts.terminals:
            return NEW_RUN
        elif method and not self._is_over and self._is_ours(params):
            self._on_notification(line, method, params, value)
        elif not method:
            self._unknown(line, value)
        return None

    def _on_response(self, result: Object) -> None:
        facts = self._facts
        facts.model = as_text(result.get("model")) or facts.model
        version = as_text(as_object(result.get("thread")).get("cliVersion"))
        agent = re.match(r"[^/]*/(\d\S*)", as_text(result.get("userAgent")) or "")
        facts.cli_version = version or (agent[1] if agent else facts.cli_version)

    def _is_ours(self, params: Object) -> bool:
        """A subagent's thread and turns come over the same connection."""
        thread = as_text(params.get("threadId"))
        turn = as_text(params.get("turnId") or as_object(params.get("turn")).get("id"))
        self._facts.cli_session = self._facts.cli_session or thread
        other_turn = turn and self._turn and turn != self._turn
        return thread in (None, self._facts.cli_session) and not other_turn

    def _on_notification(self, line: int, method: str, params: Object, value: Object) -> None:
        item_id, delta = as_text(params.get("itemId")), as_text(params.get("delta"))
        if method == "item/agentMessage/delta" and delta:
            self._say(item_id, line, delta, whole=False)
        elif method in _REASONING_DELTAS and delta:
            self._think(item_id, line, delta, whole=False)
        elif method in ("item/started", "item/completed"):
            self._on_item(line, as_object(params.get("item")), done=method == "item/completed")
        elif method == "turn/started" and self._step is None:
            self._turn = as_text(as_object(params.get("turn")).get("id"))
            self._facts.openings.append(line)
            self._begin_step(line, "turn/started")
        elif method == "turn/plan/updated":
            plan_id = f"turn-plan-{as_text(params.get('turnId'))}"
            self._start_call(plan_id, "todo_list", line, params).firm_outcome = False
        elif method == "thread/tokenUsage/updated":
            total = as_object(as_object(params.get("tokenUsage")).get("total"))
            inputs, outputs = (as_count(total.get(key)) for key in ("inputTokens", "outputTokens"))
            self._usage = Usage(line, inputs, outputs)
        elif method == "turn/completed":
            self._on_turn_completed(line, as_object(params.get("turn")))
        elif method == "error":
            failure = _failure(line, params.get("error"))
            if params.get("willRetry"):
                self._facts.retries.append(Incident(line, failure.text))
            else:
                self._end_turn(failure)
        elif method != "initialized" and method.partition("/")[0] not in _FAMILIES:
            self._unknown(line, value)

    def _on_item(self, line: int, item: Object, *, done: bool) -> None:
        kind, item_id = as_text(item.get("type")), as_text(item.get("id"))
        if kind == "agentMessage":
            if done and (text := as_text(item.get("text"))):
                self._say(item_id, line, text, whole=True)
        elif kind == "reasoning":
            parts = as_list(item.get("summary")) + as_list(item.get("content"))
            text = "\n\n".join(part for part in parts if isinstance(part, str) and part)
            if done and text and (item_id, "reasoning") not in self._open_passages:
                self._think(item_id, line, text, whole=True)
        elif kind in _TOOL_ITEMS and item_id:
            call = self._start_call(item_id, _TOOL_ITEMS[kind], line, item)
            if done:
                self._finish_call(call, line, item, as_text(item.get("aggregatedOutput")) or "")

    def _on_turn_completed(self, line: int, turn: Object) -> None:
        status = turn.get("status")
        self._is_over = status in ("failed", "interrupted", "completed")
        if status == "failed":
            if turn.get("error") or not self._facts.terminals:
                self._end_turn(_failure(line, turn.get("error")))
        elif status == "interrupted":
            self._end_turn(Terminal(line, "interrupted", usage=self._usage))
        elif status == "completed":
            if plan := self._facts.calls.get(f"turn-plan-{as_text(turn.get('id'))}"):
                self._answer(plan, line, failed=False, content="")
            self._end_turn(Terminal(line, "completed", usage=self._usage))


def _failure(line: int, error: object) -> Terminal:
    text = as_text(as_object(error).get("message")) or ""
    info = as_object(error).get("codexErrorInfo")
    if isinstance(info, str) and info in _CAUSES:
        return Terminal(line, _CAUSES[info], text)
    name, details = next(iter(as_object(info).items()), ("", None))
    cause = cause_of(text, as_count(as_object(details).get("httpStatusCode")))
    lost_connection = name.startswith(("http", "response")) and cause == "failed"
    return Terminal(line, "network" if lost_connection else cause, text)
