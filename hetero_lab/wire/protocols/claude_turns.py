"""This module reads how Claude Code's turns begin and end, and the CLI's own notices."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator

from hetero_lab._util.values import (
    Object,
    as_count,
    as_list,
    as_object,
    as_text,
    dumps,
    excerpt,
    objects_in,
    well_formed,
)
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import (
    Answer,
    Call,
    Ending,
    Facts,
    HostRequest,
    Incident,
    Notice,
    Passage,
    Step,
    Terminal,
    Turn,
    Usage,
)
from hetero_lab.wire.outcome import cause_of, status_in
from hetero_lab.wire.protocols.claude_lines import SUBTYPES, ClaudeLines, text_of
from hetero_lab.wire.reader import NEW_RUN, WireReader

# The values of a result's subtype, terminal_reason, stop_reason and startup_failure_reason.
_REASONS: dict[str | None, Ending] = {
    "error_max_turns": "max_turns",
    "max_turns": "max_turns",
    "refusal": "refused",
    "five_hour_line_reached": "usage_limit",
    "resume_target_not_found": "resume_failed",
    **dict.fromkeys(("prompt_too_long", "blocking_limit", "rapid_refill_breaker"), "too_long"),
    "model_context_window_exceeded": "too_long",
    **dict.fromkeys(("org_signin_ended", "gateway_signin_required", "org_pin_mismatch"), "auth"),
    **dict.fromkeys(("org_pin_api_key_conflict", "gateway_access_denied"), "auth"),
    **dict.fromkeys(("error_max_budget_usd", "budget_exhausted", "image_error"), "failed"),
    **dict.fromkeys(("malformed_tool_use_exhausted", "tool_deferred_unavailable"), "failed"),
    "error_max_structured_output_retries": "failed",
    "structured_output_retry_exhausted": "failed",
}
_VAGUE_REASONS = ("api_error", "model_error", "turn_setup_failed", "error_during_execution")
_ABORTED = ("aborted_streaming", "aborted_tools")
_REASON_KEYS = ("startup_failure_reason", "terminal_reason", "subtype", "stop_reason")
# The values of an assistant line's `error` that settle the cause, and those that only suggest it.
_ERRORS: dict[str | None, Ending] = {
    **dict.fromkeys(("authentication_failed", "oauth_org_not_allowed"), "auth"),
    **dict.fromkeys(("verification_required", "cloud_credential_error"), "auth"),
    **dict.fromkeys(("account_on_hold", "model_not_found", "max_output_tokens"), "failed"),
    "billing_error": "usage_limit",
    "overloaded": "overloaded",
}
_LIKELY: dict[str | None, Ending] = {"server_error": "overloaded", "rate_limit": "throttled"}
_REMARKS = {  # the key of each subtype's text
    "informational": "content",
    "local_command_output": "content",
    "model_refusal_fallback": "content",
    "model_refusal_no_fallback": "content",
    "notification": "text",
    "permission_denied": "message",
    "task_notification": "summary",
    "hook_response": "output",
}
_HOST_REQUESTS = ("initialize", "interrupt", "set_", "get_", "generate_")


class ClaudeTurns(ClaudeLines):
    """Each turn has an `init` and a `result`, but background tasks can hold the result back."""

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._is_first_run = earlier is None
        self._init: Object | None = None
        self._held: deque[Turn] = deque()  # their work is done, and their results are to come
        self._answer_step: Step | None = None  # the turn's latest message by the main model
        self._first_steps: dict[Turn, Step] = {}
        self._woken_turns: list[int] = []  # the numbers of the ended turns that had no prompt
        self._by_uuid: dict[str, Step] = {}
        self._tasks: dict[str | None, str] = {}  # the calls of the running tasks, by task id
        self._notified: str | None = None  # a background call that ended since the last message
        self._rate_limit: Object = {}
        self._api_error: Object = {}  # the latest assistant line, if the CLI made it up
        self._stop_requested = False
        self._is_compacting = False
        self._ran_locally = False  # the turn is a slash command, which needs no model
        self._cost = 0.0
        self._denied: set[str | None] = set()
        self._unanswered: dict[str, HostRequest] = {}
        self._failed_servers: set[str] = set()

    def facts(self) -> Facts:
        facts = super().facts()
        if self._unanswered and "answers" not in self._read_once:
            responses = (as_object(sent.get("response")) for sent in self._sent)
            self._read_once["answers"] = {as_text(r.get("request_id")): r for r in responses}
        for request in list(self._unanswered.values()):
            if response := self._read_once["answers"].get(request.id):
                self._take_answer(response)
            else:
                request.answer = self._guess_answer(request)
        return facts

    def prompt_of(self, turn: Turn) -> str | None:
        if turn.prompt or turn.origin != "prompt" or not self._is_first_run:
            return turn.prompt
        if "prompts" not in self._read_once:
            sent = [text_of(value) for value in self._sent if value.get("type") == "user"]
            self._read_once["prompts"] = sent
        nth = turn.number - 1 - bisect_left(self._woken_turns, turn.number)
        return next(iter(self._read_once["prompts"][nth : nth + 1]), None)

    def _on_system(self, line: int, value: Object) -> bool | None:
        subtype, facts = as_text(value.get("subtype")), self._facts
        if subtype == "init":
            return self._on_init(line, value)
        if subtype == "status":
            self._is_compacting |= value.get("status") == "compacting"
        elif subtype == "api_retry":
            cause = value.get("error_status") or value.get("error") or "unknown cause"
            numbers = (as_count(value.get(key)) for key in ("attempt", "error_status"))
            facts.retries.append(Incident(line, f"api_retry ({str(cause)[:80]})", None, *numbers))
            if facts.turns and value.get("usage_limit"):
                facts.turns[-1].waits_for = "a usage limit to reset"
        elif subtype == "task_started" and (call_id := as_text(value.get("tool_use_id"))):
            self._tasks[as_text(value.get("task_id"))] = call_id
        elif subtype == "task_notification":
            call_id = self._tasks.pop(as_text(value.get("task_id")), None)
            call = facts.calls.get(call_id or as_text(value.get("tool_use_id")) or "")
            if call and call.result_line and value.get("status") != "stopped":
                self._notified = call.id
        elif subtype == "compact_boundary":
            self._is_compacting = self._ran_locally = True
            before = as_count(as_object(value.get("compact_metadata")).get("pre_tokens"))
            self._note_compaction(line, before)
        elif subtype == "local_command_output":
            self._ran_locally = True
        elif subtype == "model_refusal_fallback":
            self._retract(line, value.get("retracted_message_uuids"))
            self._note_fallback(line, value.get("original_model"), value.get("fallback_model"))
        elif subtype not in SUBTYPES:
            self._unknown(line, value)
        if subtype in _REMARKS and (text := as_text(value.get(_REMARKS[subtype]))):
            facts.remarks.append(Incident(line, text))
        if fault := _side_failure(subtype, value):
            facts.notices.append(Notice("undone", line, fault[1], cause=fault[0]))
        return None

    def _on_init(self, line: int, value: Object) -> bool | None:
        facts = self._facts
        is_first = self._init is None
        if self._init is None:
            self._init = value
            facts.cli_version = as_text(value.get("claude_code_version"))
            facts.cli_session = as_text(value.get("session_id"))
            facts.model = as_text(value.get("model")) or facts.model
        elif _from_another_process(value, self._init):
            return NEW_RUN
        facts.openings.append(line)
        self._note_servers(line, value)
        unended = facts.turns[-1] if facts.turns and not facts.turns[-1].terminal else None
        if unended and (is_first or self._is_compacting or unended not in self._first_steps):
            return None
        if unended:
            unended.last_line = line - 1
            if (self._notified or self._tasks) and self._has_finished_answer():
                self._held.append(unended)
            else:  # the process died, and another one resumed the session
                self._held.clear()
                self._cost = 0.0
        is_woken = self._notified or (self._held and self._held[-1] is unended)
        self._begin_turn(line, "task" if is_woken else "prompt")
        self._answer_step = None
        return None

    def _note_servers(self, line: int, init: Object) -> None:
        failed = {
            f"{as_text(server.get('name'))} ({server['status']})": None
            for server in objects_in(init.get("mcp_servers"))
            if server.get("status") in ("failed", "needs-auth")
        }
        if failed.keys() - self._failed_servers:
            self._failed_servers.update(failed)
            listed = excerpt(", ".join(failed), 200)
            text = f"These MCP servers did not start, so the model lacks their tools: {listed}."
            self._facts.notices.append(Notice("undone", line, text, cause="mcp-server"))

    def _has_finished_answer(self) -> bool:
        step = self._answer_step
        return bool(step and step.state == "complete") and not any(
            isinstance(content, Call) for content in self._latest_content()
        )

    def _latest_content(self) -> Iterator[Passage | Call]:
        """Give the content of the main model's latest message, in reverse order."""
        step = self._answer_step
        for content in reversed(self._facts.content):
            if step is None or content.line < step.first_line:
                return
            if content.step is step:
                yield content

    def _on_main_step(self, step: Step, *, follows_result: bool) -> None:
        turn = self._facts.turns[-1]
        if self._first_steps.setdefault(turn, step) is step:
            step.woken_by = self._waker() if turn.origin == "task" else None
        elif not follows_result and self._waker() and self._has_finished_answer():
            step.woken_by = self._waker()
        turn.waits_for, self._notified, self._is_compacting = None, None, False
        self._answer_step = step

    def _waker(self) -> str | None:
        """A monitor wakes the model with its output, and no notification says so."""
        return self._notified or next(reversed(self._tasks.values()), None)

    def _retract(self, line: int, uuids: object) -> None:
        for uuid in as_list(uuids):
            step = self._by_uuid.get(as_text(uuid) or "")
            if step and step.state != "retracted":
                step.state = "retracted"
                text = f"The CLI retracts the message at line {step.first_line}."
                self._facts.notices.append(Notice("context", line, text, cause="retraction"))

    def _on_user_text(self, line: int, value: Object) -> None:
        text, turns = text_of(value), self._facts.turns
        if text.startswith("[Request interrupted by user"):
            self._stop_requested = True
            self._facts.remarks.append(Incident(line, text))
        elif local := re.match(r"<local-command-(stdout|stderr)>", text):
            self._ran_locally = True
            said = text[local.end() :].removesuffix(f"</local-command-{local[1]}>")
            self._facts.remarks.append(Incident(line, said))
            if local[1] == "stderr":
                fault = f"A local command failed: {excerpt(said, 160)}."
                self._facts.notices.append(Notice("undone", line, fault, cause="local-command"))
        elif value.get("isReplay") and turns and not turns[-1].terminal:
            turns[-1].prompt = turns[-1].prompt or text

    def _on_control(self, line: int, value: Object) -> None:
        self._facts.stays_open = True
        kind, request_id = value["type"], as_text(value.get("request_id"))
        body = as_object(value.get("request"))
        subtype = as_text(body.get("subtype")) or ""
        if kind == "control_response":  # the CLI's own, or its echo of the host's
            self._take_answer(as_object(value.get("response")))
        elif kind == "control_cancel_request":
            if request := self._unanswered.get(request_id or ""):
                request.closed_line = line
        elif request_id and not subtype.startswith(_HOST_REQUESTS):
            call_id = as_text(body.get("tool_use_id"))
            request = HostRequest(request_id, "other", line, call_id, method=subtype)
            asks_user = body.get("tool_name") == "AskUserQuestion"
            if asks_user or subtype in ("elicitation", "request_user_dialog"):
                request.kind = "input"
            elif subtype == "can_use_tool":
                request.kind = "permission"
            self._facts.requests.append(request)
            self._unanswered[request_id] = request

    def _take_answer(self, response: Object) -> None:
        if request := self._unanswered.pop(as_text(response.get("request_id")) or "", None):
            body = as_object(response.get("response"))
            if request.kind == "permission":
                request.answer = "allowed" if body.get("behavior") == "allow" else "denied"
            else:
                said = body.get("behavior") or body.get("action")
                request.answer = "denied" if said in ("deny", "decline", "cancel") else "answered"

    def _guess_answer(self, request: HostRequest) -> Answer | None:
        """`stdin.txt` may be absent, or hold the first prompt alone."""
        call = self._facts.calls.get(request.call_id or "")
        if request.closed_line:
            return "unanswered"
        if call and call.result_line and call.result_line > request.line:
            if request.kind != "other" and call.id in self._denied:
                return "denied"
            if request.kind == "permission":
                return "allowed" if call.outcome == "ok" else None
            return "answered" if call.outcome == "ok" else None
        step = self._facts.steps[-1] if self._facts.steps else None
        went_on = not call and step and step.first_line > request.line
        return "unanswered" if self._sent and not went_on else None

    def _on_result(self, line: int, value: Object) -> None:
        facts, terminal = self._facts, self._terminal(line, value)
        sent = () if facts.turns or terminal.ending == "completed" else self._sent
        if sent and all(message.get("type") == "control_request" for message in sent):
            facts.failure = terminal  # no prompt had been sent
            return
        turn = self._held.popleft() if self._held else self._open_turn(line)
        turn.close(terminal)
        first = self._first_steps.get(turn)
        if origin := as_object(value.get("origin")).get("kind"):
            turn.origin = "task" if origin == "task-notification" else "prompt"
            if first:
                first.woken_by = first.woken_by or self._waker() if turn.origin == "task" else None
        if turn.origin == "task":
            self._woken_turns.append(turn.number)
        for denial in objects_in(value.get("permission_denials")):
            call_id = as_text(denial.get("tool_use_id"))
            if call_id not in self._denied and terminal.ending != "interrupted":
                self._note_denial(line, call_id, as_text(denial.get("tool_name")))
            self._denied.add(call_id)
        if turn is facts.turns[-1]:
            if terminal.ending == "completed":
                facts.notices += self._shortfalls(line, value, turn)
            self._api_error, self._answer_step = {}, None
            self._stop_requested = self._ran_locally = self._is_compacting = False

    def _shortfalls(self, line: int, result: Object, turn: Turn) -> Iterator[Notice]:
        """Find the work that was left undone in a turn that counts as a success."""
        reason, said = result.get("terminal_reason"), as_text(result.get("result"))
        said = said and well_formed(said).strip()
        errors, step = self._facts.errors, self._answer_step
        deferred = as_text(as_object(result.get("deferred_tool_use")).get("id"))
        if call := self._facts.calls.get(deferred or ""):
            call.is_deferred = True
            text = f"A hook deferred the call {call.id}. It runs when the session is resumed."
            yield Notice("context", line, text, call.id, "deferred")
        elif reason in ("hook_stopped", "stop_hook_prevented"):
            yield Notice("context", line, f"A hook ended this turn ({reason}).", cause="hook")
        elif errors and step and errors[-1].line >= step.first_line:
            text = "The turn counts as a success, but its last message is an error: "
            text += f"{excerpt(errors.pop().detail, 120)}."
            yield Notice("undone", line, text, cause="last-message-error")
        elif result.get("stop_reason") == "max_tokens":
            text = "The answer stops at the output limit, so it is incomplete."
            yield Notice("undone", line, text, cause="output-limit")
        elif turn not in self._first_steps:
            is_local = self._ran_locally or result.get("local_command")
            if turn.origin == "prompt" and result.get("num_turns") == 0 and not is_local:
                self._note_silence(line)
        elif result.get("structured_output") is None and turn.origin == "prompt":
            if self._wants_structure():
                text = "A JSON schema was given, but the result has no structured_output."
                yield Notice("undone", line, text, cause="structured-output")
            elif said is not None and (answer := self._answer_text()) not in ("", said):
                text = f"result is {excerpt(said)}, but the last message is {excerpt(answer)}."
                yield Notice(
                    "context",
                    line,
                    f"The result's text is not the answer: {text}",
                    cause="result-text",
                )

    def _wants_structure(self) -> bool:
        args = as_list(self.session.meta.get("args"))
        tools = as_list((self._init or {}).get("tools"))
        return "StructuredOutput" in tools or any(str(a).startswith("--json-schema") for a in args)

    def _answer_text(self) -> str:
        passages = (c for c in self._latest_content() if isinstance(c, Passage))
        return well_formed("".join([p.text for p in passages if p.voice == "text"][::-1])).strip()

    def _terminal(self, line: int, result: Object) -> Terminal:
        if "subtype" not in result and "is_error" not in result:
            result = as_object(result.get("message")) or result  # some wrappers nest the fields
        subtype, is_error = as_text(result.get("subtype")), bool(result.get("is_error"))
        terminal = Terminal(line, "completed", _result_text(result))
        reasons = (as_text(result.get(key)) for key in _REASON_KEYS)
        reason = next((r for r in reasons if r in _REASONS or r in _VAGUE_REASONS), None)
        if is_error or reason or (subtype or "").startswith("error"):
            terminal = self._failure(terminal, result, reason)
        elif result.get("terminal_reason") in _ABORTED and not terminal.text:
            terminal = terminal._replace(ending="interrupted")
        contradiction = None
        if subtype is not None and (subtype == "success") == is_error:
            contradiction = f"subtype is {dumps(subtype)} but is_error is {dumps(is_error)}"
        elif reason and not is_error:
            contradiction = f"is_error is false although the reason is {reason}"
        usage, cost = usage_of(line, result.get("usage")), self._own_cost(result)
        if cost == 0 and self._cost and usage and usage.output_tokens:
            cost = None  # results that were held back all give the last total
        return terminal._replace(usage=usage, contradiction=contradiction, cost_usd=cost)

    def _failure(self, terminal: Terminal, result: Object, reason: str | None) -> Terminal:
        text, made_up = terminal.text, self._api_error
        if result.get("result") and not made_up and self._answer_text().endswith(well_formed(text)):
            text = ""  # the model's answer is no reason
        text = text or text_of(made_up)
        stated = result.get("api_error_status") or made_up.get("api_error_status")
        status = as_count(stated) or status_in(text)
        is_stop = result.get("terminal_reason") in _ABORTED or self._stop_requested
        if is_stop and not (status or made_up) and (not text or cause_of(text) == "failed"):
            return terminal._replace(ending="interrupted", text=text)
        reasons = (_REASONS.get(as_text(result.get(key))) for key in _REASON_KEYS)
        ending = next(filter(None, reasons), None) or self._cause(result, text, status)
        if ending == "usage_limit" and self._rate_limit.get("status") == "rejected":
            terminal = terminal._replace(resets_at=as_count(self._rate_limit.get("resetsAt")))
        return terminal._replace(ending=ending, text=text or reason or "", status=status)

    def _is_unexplained(self, failure: Terminal) -> bool:
        return failure.text in ("", *_VAGUE_REASONS)

    def _cause(self, result: Object, text: str, status: int | None) -> Ending:
        made_up, limit = self._api_error, self._rate_limit
        error = as_text(made_up.get("error"))
        if error in _ERRORS:
            return _ERRORS[error]
        tags = filter(None, map(as_text, (result.get("api_error"), made_up.get("api_error"))))
        is_spent = (
            limit.get("status") == "rejected"
            and not limit.keys().isdisjoint(("resetsAt", "rateLimitType", "errorCode"))
            and not limit.get("isUsingOverage")
        )
        likely = _LIKELY.get(error, "failed")
        return cause_of(" ".join([text, *tags]), status, quota_spent=is_spent, otherwise=likely)

    def _own_cost(self, result: Object) -> float | None:
        """The wire's figure is a running total of the process."""
        total = result.get("total_cost_usd")
        if not isinstance(total, int | float) or isinstance(total, bool):
            return None
        if total == 0:  # an early failure says this whatever came before
            return 0.0
        before, self._cost = self._cost if total >= self._cost else 0.0, total
        return round(total - before, 10)


def usage_of(line: int, value: object) -> Usage | None:
    if not isinstance(value, dict):
        return None
    fresh = as_count(value.get("input_tokens"))
    read = as_count(value.get("cache_read_input_tokens"))
    written = as_count(value.get("cache_creation_input_tokens"))
    is_unknown = fresh is None and read is None and written is None
    inputs = None if is_unknown else (fresh or 0) + (read or 0) + (written or 0)
    details = value.get("output_tokens_details")
    thinking = as_count(as_object(details).get("thinking_tokens")) if details else None
    return Usage(line, inputs, as_count(value.get("output_tokens")), read, written, thinking)


def _from_another_process(init: Object, first: Object) -> bool:
    """One process prints an init for each prompt, always with its session's id and a new uuid."""
    ids = (init.get("session_id"), first.get("session_id"))
    repeated = init.get("uuid") is not None and init.get("uuid") == first.get("uuid")
    return repeated or (all(ids) and ids[0] != ids[1])


def _side_failure(subtype: str | None, value: Object) -> tuple[str, str] | None:
    """Return a cause and a message if this system line says that some side work failed."""
    if subtype == "hook_response" and value.get("outcome") == "error":
        if value.get("exit_code") == 2:  # this is how a hook blocks an action on purpose
            return None
        said = as_text(value.get("stderr") or value.get("output")) or ""
        return "hook", f"The hook {excerpt(str(value.get('hook_name')))} failed: {excerpt(said)}."
    if subtype == "notification" and "hook-error" in str(value.get("key")):
        return "hook", f"A hook failed: {excerpt(str(value.get('text')))}."
    if subtype == "status" and value.get("compact_result") == "failed":
        return "compaction", f"Compaction failed: {excerpt(str(value.get('compact_error')))}."
    if subtype == "session_writes_lost" and value.get("error_code"):
        code = excerpt(str(value["error_code"]))
        return (
            "session-file",
            f"The CLI could not save the session ({code}), so a resume loses work.",
        )
    return None


def _result_text(result: Object) -> str:
    for said in ([result.get("result")], as_list(result.get("errors"))):
        texts = (text if isinstance(text, str) else dumps(text) for text in said if text)
        if joined := "\n".join(t for t in texts if not t.lstrip().startswith("[ede_diagnostic]")):
            return joined.strip()
    return ""
