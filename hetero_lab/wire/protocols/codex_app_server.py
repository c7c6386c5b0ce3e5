"""`codex app-server`: JSON-RPC, in which several threads share one pipe."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from hetero_lab._util.values import (
    Object,
    as_count,
    as_list,
    as_object,
    as_text,
    excerpt,
    objects_in,
)
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import (
    MAIN,
    Answer,
    Ending,
    HostRequest,
    Incident,
    Notice,
    Terminal,
    Todo,
    TodoUpdate,
    Turn,
    Usage,
)
from hetero_lab.wire.kinds import kind_of, unwrapped
from hetero_lab.wire.outcome import cause_of, status_in
from hetero_lab.wire.protocol import Agent, Lines
from hetero_lab.wire.protocols.codex import WORDS, ItemReader, Thread
from hetero_lab.wire.protocols.jsonrpc import JsonRpcReader, Message
from hetero_lab.wire.reader import NEW_RUN, WireReader, text_and_attachments

SIDE = "side"  # the scope of a thread that is no part of the conversation, such as a title request

_CALL_ITEMS = {
    "commandExecution": "command_execution",
    "fileChange": "file_change",
    "mcpToolCall": "mcp_tool_call",
    "webSearch": "web_search",
    "dynamicToolCall": "dynamic_tool_call",
    "collabAgentToolCall": "collab_tool_call",
    "subAgentActivity": "spawn_agent",
    "plan": "plan",
    "imageView": "image_view",
    "imageGeneration": "image_generation",
    "sleep": "sleep",
}
_OTHER_ITEMS = (
    *("contextCompaction", "subAgentActivity", "enteredReviewMode", "exitedReviewMode"),
    "hookPrompt",
)
_CAUSES: dict[str, Ending] = {
    "usageLimitExceeded": "usage_limit",
    "sessionBudgetExceeded": "usage_limit",
    "rateLimitExceeded": "throttled",
    "serverOverloaded": "overloaded",
    "internalServerError": "overloaded",
    "unauthorized": "auth",
    "contextWindowExceeded": "too_long",
    "cyberPolicy": "refused",
}
_FAMILIES = (
    *("thread/", "turn/", "item/", "account/", "mcpServer/", "remoteControl/", "serverRequest/"),
    *("hook/", "model/", "app/", "skills/", "fs/", "command/", "process/", "rawResponse"),
    *("fuzzyFileSearch/", "windows", "externalAgentConfig/", "codex/event/"),
)
_WARNINGS = ("warning", "configWarning", "deprecationNotice", "guardianWarning")
_TURN_REQUESTS = ("turn/start", "review/start")
_SETUP_REQUESTS = ("initialize", "thread/start", "thread/resume", "thread/fork")
_QUESTIONS = ("item/tool/requestUserInput", "mcpServer/elicitation/request")
_REASONING_DELTAS = ("item/reasoning/summaryTextDelta", "item/reasoning/textDelta")
_USAGE_KEYS = (
    *("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens"),
    "reasoningOutputTokens",
)
_PLAN_STATUSES: dict[str | None, Literal["pending", "in_progress", "completed"]] = {
    "inProgress": "in_progress",
    "completed": "completed",
}
_WORDS = WORDS._replace(
    keys=" ".join((WORDS.keys, *_USAGE_KEYS))
    + """
        additionalDetails agentPath agentThreadId agentsStates aggregatedOutput cliVersion
        codexErrorInfo commandActions contentItems createdAt cwd decision dir durationMs ephemeral
        exitCode httpConnectionFailed httpStatusCode input jsonrpc last method msg params plan
        receiverThreadIds requestId responseStreamConnectionFailed responseStreamDisconnected
        responseTooManyFailedAttempts senderThreadId step summary thread threadId tokenUsage total
        totalTokens turn turnId userAgent willRetry
    """,
    code_keys="code exitCode httpStatusCode",
    enums={
        **WORDS.enums,
        "type": " ".join((*_CALL_ITEMS, *_OTHER_ITEMS))
        + " add agentMessage delete image reasoning search text update userMessage",
        "method": " ".join((*_WARNINGS, *_TURN_REQUESTS, *_SETUP_REQUESTS, *_QUESTIONS))
        + " "
        + " ".join(_REASONING_DELTAS)
        + """
            account/rateLimits/updated error initialized item/agentMessage/delta
            item/commandExecution/outputDelta item/commandExecution/requestApproval item/completed
            item/fileChange/patchUpdated item/fileChange/requestApproval item/mcpToolCall/progress
            item/plan/delta item/reasoning/summaryPartAdded item/started model/rerouted
            serverRequest/resolved thread/started thread/status/changed thread/tokenUsage/updated
            turn/completed turn/interrupt turn/plan/updated turn/started turn/steer
        """,
        "args": "app-server",
        "codexErrorInfo": " ".join(_CAUSES) + " badRequest other",
        "decision": "accept acceptForSession cancel decline",
        "dir": "in out",
        "jsonrpc": "2.0",
        "kind": "add completed delete started update",
        "status": WORDS.enums["status"] + " inProgress interrupted pending",
        "tool": "closeAgent sendInput spawnAgent wait",
    },
    forms={"cliVersion": r"[0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,3}"},
)


class AppServerReader(ItemReader, JsonRpcReader):
    """A run begins with the handshake. In a capture without one, each turn is a run."""

    agent_types = ("codex-app-server", "codex")
    opening_kinds = ("thread/started",)
    terminal_start = r'"method": ?"turn/c'
    words = _WORDS

    @classmethod
    def fits(cls, value: Object) -> bool:
        message = unwrapped(value)
        method = as_text(message.get("method")) or ""
        is_handshake = "userAgent" in as_object(message.get("result"))
        return is_handshake or method.startswith(("thread/", "turn/", "item/"))

    @classmethod
    def is_started_by(cls, meta: Object) -> bool:
        return as_list(meta.get("args"))[:1] == ["app-server"]

    @classmethod
    def agent(cls, meta: Object, values: Sequence[Object]) -> Agent:
        return Agent("codex", "codex-app-server", cls, "codex-app-server")

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        message = unwrapped(value)
        method = message.get("method")
        return method if type(method) is str and method.endswith("elta") else None

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        """A thread's lines need the line that introduces it. For a child, that is its spawn."""
        origins: dict[str | None, int] = {}
        for line, value in lines:
            params = as_object(unwrapped(value).get("params"))
            if origin := origins.get(as_text(params.get("threadId"))):
                yield line, origin
            started = as_text(as_object(params.get("thread")).get("id"))
            for thread in filter(None, [started, *_children(as_object(params.get("item")))]):
                origins.setdefault(thread, line)

    @classmethod
    def calls_named(cls, value: Object) -> list[str]:
        params = as_object(unwrapped(value).get("params"))
        item_id = as_text(params.get("itemId") or as_object(params.get("item")).get("id"))
        return [item_id] if item_id else []

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._main = self._thread
        self._threads: dict[str | None, Thread] = {None: self._main}
        self._ephemeral: set[str | None] = set()
        if isinstance(earlier, AppServerReader):
            self._facts.cli_version = earlier._facts.cli_version
            self._facts.model, self._ephemeral = earlier._facts.model, earlier._ephemeral
        self._has_handshake = False
        self._turn_id: str | None = None
        self._turn_ids: set[str | None] = set()
        self._is_over = False  # turn/completed has come; a fatal error comes before it
        self._spawning: dict[str, None] = {}  # the spawns that have not named their child yet
        self._totals: dict[str, Usage] = {}  # by scope
        self._usage: Usage | None = None  # the main thread's total, if this turn has had one
        self._usage_before: Usage | None = None
        self._status: int | None = None  # of the latest retry
        self._is_compacting = False
        self._local_line = 0  # of the latest item that is work without a model message

    def addresses(self, values: Sequence[Object | None]) -> list[tuple[str | None, str | None]]:
        return [(None if value is None else self._scope_of(value), None) for value in values]

    def _scope_of(self, value: Object) -> str:
        message = unwrapped(value)
        body = as_object(message.get("params") or message.get("result"))
        thread_id = as_text(body.get("threadId") or as_object(body.get("thread")).get("id"))
        default = SIDE if thread_id in self._ephemeral else MAIN
        return thread.scope if (thread := self._threads.get(thread_id)) else default

    def _is_from_host(self, message: Message) -> bool:
        if message.id is None:
            return message.method == "initialized"
        is_servers = message.method.startswith(("item/", "attestation/", "account/chatgptAuth"))
        return not (is_servers or message.method.endswith(("Approval", "/request")))

    def _on_host_message(self, line: int, message: Message) -> bool | None:
        return NEW_RUN if message.method == "initialize" and self._has_begun else None

    @property
    def _has_begun(self) -> bool:
        return bool(self._has_handshake or self._facts.turns or self._facts.failure)

    @property
    def _in_turn(self) -> bool:
        return bool(self._facts.turns) and not self._facts.turns[-1].terminal

    def _on_response(
        self, line: int, request: Message | None, result: Object, error: Object | None
    ) -> bool | None:
        facts, thread = self._facts, as_object(result.get("thread"))
        if error is not None:
            self._on_error_response(line, request, as_text(error.get("message")) or "")
        elif user_agent := as_text(result.get("userAgent")):
            if self._has_begun:
                return NEW_RUN
            self._has_handshake = True
            version = re.match(r"[^/]*/(\d\S*)", user_agent)
            facts.cli_version = version[1] if version else None
        elif "model" in result and thread:
            self._note_thread(thread)
            if facts.cli_session in (None, thread.get("id")):
                facts.model = as_text(result["model"]) or facts.model
                facts.cli_version = as_text(thread.get("cliVersion")) or facts.cli_version
        return None

    def _on_error_response(self, line: int, request: Message | None, text: str) -> None:
        facts, method = self._facts, request.method if request else None
        asked = request.params if request else {}
        is_side = self._scope_of({"params": asked}) != MAIN or (
            asked.get("ephemeral") and facts.turns
        )
        is_fatal = method in _TURN_REQUESTS + _SETUP_REQUESTS or not (
            method or "no active turn" in text
        )
        cause = cause_of(text, otherwise="resume_failed" if method == "thread/resume" else "failed")
        if self._in_turn or is_side or not is_fatal:
            said = f"The CLI refuses the host's {method or 'last'} request: {excerpt(text, 160)}."
            kind: Literal["undone", "context"] = "undone" if method == "turn/steer" else "context"
            facts.notices.append(Notice(kind, line, said, cause="request-refused"))
        elif facts.turns or method in _TURN_REQUESTS:
            self._thread = self._main
            self._end_turn(Terminal(line, cause, text))
        else:
            facts.failure = Terminal(line, cause, text)

    def _on_request(self, line: int, request: Message) -> None:
        call_id = as_text(request.params.get("itemId") or request.params.get("callId"))
        if request.method.endswith("Approval"):
            self._ask(request, "permission", call_id)
        else:
            self._ask(request, "input" if request.method in _QUESTIONS else "other", call_id)

    def _decision(self, request: Message, result: Object) -> Answer:
        if not request.method.endswith("Approval"):
            return "denied" if result.get("action") in ("decline", "cancel") else "answered"
        # A decision is a word, or an object with one key that names it.
        said = str(result.get("decision")).lstrip("{'")
        is_allowed = said.startswith(("accept", "approve")) or "'allow'" in said
        return "allowed" if is_allowed or result.get("permissions") else "denied"

    def _guess_answer(self, request: HostRequest) -> Answer | None:
        """The server says that a request is resolved, but not how."""
        call = self._facts.calls.get(request.call_id or "")
        if request.kind == "permission" and call and call.result_line:
            return "denied" if call.details[-1].get("status") == "declined" else "allowed"
        steps = self._facts.steps
        went_on = request.closed_line or (call and call.result_line)
        if went_on or (not call and steps and steps[-1].first_line > request.line):
            return "unanswered" if self._has_host_half else None
        return "unanswered"

    def _note_thread(self, thread: Object) -> None:
        thread_id = as_text(thread.get("id"))
        if thread_id and thread.get("ephemeral"):
            self._ephemeral.add(thread_id)
        if not thread.get("parentThreadId") and self._facts.cli_session is None:
            self._facts.cli_session = thread_id
            self._threads[thread_id] = self._main

    def _adopt(self, line: int, thread_id: str | None) -> Thread | None:
        """Place a thread that begins to work. None means that it is the next conversation."""
        facts = self._facts
        is_helper = thread_id in self._ephemeral and facts.cli_session not in self._ephemeral
        if self._spawning and not is_helper:
            thread = Thread(next(iter(self._spawning)))
            del self._spawning[thread.scope]
        elif facts.cli_session is None or not (is_helper or facts.turns):
            facts.cli_session, thread = thread_id, self._main
        elif not is_helper and not self._in_turn:
            return None
        else:
            thread = Thread(SIDE)
            if thread_id not in self._ephemeral:
                text = f"The thread {thread_id} shares this pipe. Its lines are not checked."
                facts.notices.append(Notice("context", line, text, cause="other-thread"))
        self._threads[thread_id] = thread
        return thread

    def _on_notification(
        self, line: int, method: str, params: Object, value: Object
    ) -> bool | None:
        thread_id = as_text(params.get("threadId"))
        thread = self._threads.get(thread_id)
        if thread is None and method.startswith(("item/", "turn/")):
            thread = self._adopt(line, thread_id)
            if thread is None:
                return NEW_RUN
        if method == "serverRequest/resolved":
            self._close_request(params.get("requestId"), line)
        if thread is None or thread.scope == SIDE:
            return None
        self._thread = thread
        turn_id = as_text(params.get("turnId"))
        is_new_turn = thread is self._main and turn_id and turn_id not in self._turn_ids
        lacks_start = is_new_turn and method.startswith("item/") and not self._in_turn
        if lacks_start and self._on_turn_started(line, turn_id, is_printed=False):
            return NEW_RUN
        item_id, delta = as_text(params.get("itemId")), as_text(params.get("delta"))
        if method == "item/agentMessage/delta" and delta:
            self._say(item_id, "text", line, delta, whole=False)
        elif method in _REASONING_DELTAS and delta:
            self._say(item_id, "reasoning", line, delta, whole=False)
        elif method in ("item/started", "item/completed"):
            self._on_item(line, value, as_object(params.get("item")), done=method != "item/started")
        elif method == "thread/tokenUsage/updated":
            self._on_usage(line, as_object(params.get("tokenUsage")))
        elif method == "turn/started":
            return self._on_turn_started(line, as_text(as_object(params.get("turn")).get("id")))
        elif method == "turn/completed":
            if thread is self._main:
                self._on_turn_completed(line, as_object(params.get("turn")))
        elif method == "error":
            self._on_error(line, params)
        elif method == "turn/plan/updated":
            self._on_plan(line, params)
        else:
            self._on_aside(line, method, params, value)
        return None

    def _on_aside(self, line: int, method: str, params: Object, value: Object) -> None:
        facts, hook = self._facts, as_object(params.get("run"))
        if method == "thread/started":
            self._note_thread(as_object(params.get("thread")))
        elif method in _WARNINGS:
            said = (as_text(params.get(key)) for key in ("message", "summary", "details"))
            facts.remarks += (Incident(line, text) for text in said if text)
        elif method == "model/rerouted":
            self._note_fallback(line, params.get("fromModel"), params.get("toModel"))
        elif method == "hook/completed" and hook.get("status") == "failed":
            text = f"A hook failed: {excerpt(str(hook.get('eventName')))}."
            facts.notices.append(Notice("undone", line, text, cause="hook"))
        elif method == "mcpServer/startupStatus/updated" and params.get("status") == "failed":
            name = excerpt(str(params.get("name")))
            text = f"The MCP server {name} did not start, so the model lacks its tools."
            facts.notices.append(Notice("undone", line, text, cause="mcp-server"))
        elif not method.startswith(_FAMILIES):
            self._unknown(line, value)

    def _on_turn_started(
        self, line: int, turn_id: str | None, *, is_printed: bool = True
    ) -> bool | None:
        facts, thread = self._facts, self._thread
        if thread is self._main:
            if facts.turns and turn_id and turn_id == self._turn_id and self._in_turn:
                return None
            if facts.turns and not self._has_handshake:
                return NEW_RUN
            if facts.failure:  # the host found another way, such as a new thread
                facts.errors.append(Incident(facts.failure.line, facts.failure.text))
            self._turn_id, self._is_over = turn_id, False
            self._turn_ids.add(turn_id)
            facts.failure = self._usage = self._usage_before = self._status = None
            if is_printed:
                facts.openings.append(line)
            self._begin_turn(line)
        thread.boundary, thread.tool_activity = "a new turn begins", False
        return None

    def _on_item(self, line: int, value: Object, item: Object, *, done: bool) -> None:
        kind, item_id = as_text(item.get("type")) or "", as_text(item.get("id"))
        facts = self._facts
        if kind == "agentMessage":
            if done and (text := as_text(item.get("text"))):
                self._say(item_id, "text", line, text, whole=True)
        elif kind == "reasoning":
            parts = as_list(item.get("summary")) + as_list(item.get("content"))
            text = "\n\n".join(part for part in parts if isinstance(part, str) and part)
            if done and not self._open_passages.pop((item_id, "reasoning"), None) and text:
                self._say(item_id, "reasoning", line, text, whole=True)
        elif kind == "userMessage":
            self._on_user_message(line, item_id or "", item)
        elif item_id and kind in _CALL_ITEMS and item.get("kind", "started") == "started":
            self._on_call_item(line, item_id, _CALL_ITEMS[kind], item, done=done)
        elif item_id and kind in _OTHER_ITEMS:
            facts.other_items.setdefault(item_id, Incident(line, kind, item_id))
            self._local_line = line
            if kind == "contextCompaction":
                self._is_compacting = not done
                if done:
                    self._note_compaction(line)
            elif done and (review := as_text(item.get("review"))):
                facts.remarks.append(Incident(line, review, item_id))
        else:
            facts.unknown.setdefault(kind_of(value), []).append(line)

    def _on_user_message(self, line: int, item_id: str, item: Object) -> None:
        thread, facts = self._thread, self._facts
        if item_id in facts.other_items:
            return
        facts.other_items[item_id] = Incident(line, "userMessage", item_id)
        if thread is self._main and self._in_turn:
            turn = facts.turns[-1]
            turn.prompt = turn.prompt or text_and_attachments(item.get("content"))[0]
        thread.boundary = thread.boundary or "the user steered the turn"

    def _on_call_item(
        self, line: int, call_id: str, name: str, item: Object, *, done: bool
    ) -> None:
        call = self._start_call(call_id, name, line, item)
        if name == "spawn_agent":
            call.subagent, call.is_optional = "", False
        children = _children(item)
        for child in children:
            self._threads.setdefault(child, Thread(call_id))
        if done or children:
            self._spawning.pop(call_id, None)
        elif call.subagent is not None:
            self._spawning[call_id] = None
        if done:
            output = item.get("aggregatedOutput") or item.get("contentItems") or item.get("text")
            self._finish_call(call, line, item, output)
            if name == "plan":  # an app may show it as text
                self._facts.remarks.append(Incident(line, call.result, call_id))

    def _on_plan(self, line: int, params: Object) -> None:
        if self._thread is not self._main:
            self._current(line)
            return
        plan_id = f"turn-plan-{as_text(params.get('turnId'))}"
        self._current(line)
        self._start_call(plan_id, "todo_list", line, params).firm_outcome = False
        todos = [
            Todo((label.strip(),), _PLAN_STATUSES.get(as_text(entry.get("status")), "pending"))
            for entry in objects_in(params.get("plan"))
            if (label := as_text(entry.get("step")) or "").strip()
        ]
        self._facts.todo_updates.append(TodoUpdate(line, todos, plan_id))

    def _on_usage(self, line: int, counts: Object) -> None:
        """A new total follows each model message and its calls."""
        thread, total = self._thread, _usage(line, counts.get("total"))
        before, self._totals[thread.scope] = self._totals.get(thread.scope), total
        if thread is self._main:
            if not self._in_turn:
                return
            if self._usage is None:
                is_new = before is None or before[1:] != total[1:]
                last = _usage(line, counts.get("last"))
                self._usage_before = total.minus(last) if is_new and last.input_tokens else before
            self._usage = total
        if (before is None or before[1:] != total[1:]) and not self._is_compacting:
            self._current(line)  # a message whose call left no item is a step too
            thread.boundary, thread.is_marked = "a new usage total ended the last message", True

    def _on_error(self, line: int, params: Object) -> None:
        thread, error = self._thread, as_object(params.get("error"))
        failure = failure_of(line, error, self._status)
        details = as_text(error.get("additionalDetails")) or ""
        step, content = thread.step, self._facts.content
        is_cut = not thread.boundary or "Incomplete response" in failure.text + details
        if step and is_cut and not thread.tool_activity and content and content[-1].step is step:
            step.state, thread.boundary = "abandoned", "the model was asked again"
        if thread is not self._main:
            self._facts.remarks.append(Incident(line, failure.text))
        elif params.get("willRetry"):
            self._status = failure_of(line, error, None).status
            self._facts.retries.append(Incident(line, failure.text, status=self._status))
        elif self._in_turn or not self._facts.turns:
            self._end_turn(failure)

    def _on_turn_completed(self, line: int, turn: Object) -> None:
        facts, status, turn_id = self._facts, turn.get("status"), as_text(turn.get("id"))
        if self._is_over or (turn_id and self._turn_id and turn_id != self._turn_id):
            return
        last = facts.turns[-1] if facts.turns else self._begin_turn(line)
        said = last.terminal  # by an error line
        if status == "failed" and (turn.get("error") or not said):
            failure = failure_of(line, as_object(turn.get("error")), self._status)
            terminal = failure._replace(first_said=said.line if said else None)
        elif status in ("interrupted", "completed"):
            terminal = Terminal(line, status, usage=self._usage)
            if said:
                facts.errors.append(Incident(said.line, said.text))
            if status == "completed" and (plan := facts.calls.get(f"turn-plan-{turn_id}")):
                self._answer(plan, line, failed=False, content="")
        elif said:
            terminal = said
        else:
            terminal = Terminal(line, "failed", f"The turn has the unknown status {status}.")
        self._is_over, last.terminal = True, None
        self._end_turn(terminal)

    def _end_turn(self, terminal: Terminal) -> None:
        super()._end_turn(terminal)
        self._facts.turns[-1].usage = self._usage and self._usage.minus(self._usage_before)

    def _ran_without_model(self, turn: Turn) -> bool:
        return self._local_line > turn.first_line


def _children(item: Object) -> list[str]:
    named = [item.get("agentThreadId"), *as_list(item.get("receiverThreadIds"))]
    return list(filter(None, map(as_text, named)))


def _usage(line: int, counts: object) -> Usage:
    return Usage(line, *(as_count(as_object(counts).get(key)) for key in _USAGE_KEYS))


def failure_of(line: int, error: Object, retried_status: int | None) -> Terminal:
    """Some versions give the status in the retries alone."""
    text, info = as_text(error.get("message")) or "", error.get("codexErrorInfo")
    name, details = next(iter(as_object(info).items()), (as_text(info) or "", None))
    status = as_count(as_object(details).get("httpStatusCode")) or status_in(text)
    if name in _CAUSES:
        return Terminal(line, _CAUSES[name], text, status=status)
    is_transport = name.startswith(("http", "response"))
    cause = cause_of(text, status, otherwise="network" if is_transport else "failed")
    if cause == "failed" and retried_status and not status:
        cause, status = cause_of(text, retried_status), retried_status
    return Terminal(line, cause, text, status=status)
