"""This reads the Agent Client Protocol. `acp_agents` has what each agent does in its own way."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from hetero_lab._util.values import Object, as_object, as_text, objects_in, parsed_or_text
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import (
    MAIN,
    Answer,
    Call,
    Ending,
    HostRequest,
    Incident,
    Notice,
    Passage,
    Step,
    StepState,
    Terminal,
    TodoUpdate,
    Turn,
    Usage,
)
from hetero_lab.wire.kinds import unwrapped
from hetero_lab.wire.outcome import Exit, cause_of, status_in
from hetero_lab.wire.protocol import Agent, Lines, Words
from hetero_lab.wire.protocols import acp_updates as acp
from hetero_lab.wire.protocols import gemini, opencode
from hetero_lab.wire.protocols.bases import StepwiseReader, text_of, texts
from hetero_lab.wire.protocols.claude import ClaudeReader
from hetero_lab.wire.protocols.codex import CodexReader
from hetero_lab.wire.protocols.jsonrpc import JsonRpcReader, Message
from hetero_lab.wire.reader import NEW_RUN, WireReader

_STOP_REASONS: dict[str, Ending] = {
    "end_turn": "completed",
    "max_tokens": "completed",
    "max_turn_requests": "max_turns",
    "refusal": "refused",
    "cancelled": "interrupted",
}
_LOADS = ("session/load", "session/resume", "session/fork")
_QUIET_UPDATES = """
    available_commands_update current_mode_update config_option_update session_info_update
    usage_update user_message_chunk notice compaction_update compaction_summary_chunk plan_update
    prompt_suggestions_update cursor_update subagent_update session_message session_message_chunk
    response_completed turn_completed
"""
_CLAUDE_TOOLS = ClaudeReader.words.enums["name"]
_ERROR_CODES: dict[int | None, Ending] = {-32003: "usage_limit", -32800: "interrupted"}
_BAD_REQUESTS = (-32601, -32602)  # an unknown method and bad parameters
_QUESTIONS = ("_question", "create_plan", "exit_plan_mode", "elicitation/create")
_QUIET = frozenset(_QUIET_UPDATES.split())
_QUIET_METHODS = ("status_update", "prompt_complete", "elicitation/complete")
OUTPUT = (acp.Chunk, acp.CallUpdate)


@dataclass(slots=True)
class Scope:
    """A profile finds the steps of a scope by marks, which are updates such as `usage_update`."""

    marks: int = 0  # since its latest output
    has_marks: bool = False  # for Claude, in the scope; for Gemini and Grok, in its current step
    used: int | None = None  # the size of its context at the latest mark
    is_closed: bool = False  # its current step can get no more output


class AcpReader(JsonRpcReader, StepwiseReader):
    agent_types: ClassVar[tuple[str, ...]] = ("acp", "trae")
    host_methods = ("initialize", "authenticate", "logout", "session/")
    terminal_start = r'"(?:stopReason|error)"'
    hints: ClassVar = {
        "text-duplicated": "`session/load` replays the history as ordinary updates. Skip them "
        "until its response.",
        "step-missing": "ACP has no steps. Open a new message at a new `messageId`, or at the "
        "first chunk or call after all calls have ended.",
        "tool-result-lost": "Updates are partial, so merge them by `toolCallId`. The output can be "
        "in `rawOutput`, in an earlier `content`, or in `_meta.terminal_output_delta`.",
        "message-abandoned": "ACP cannot withdraw text. A retry sends it again.",
    }
    words = Words(
        keys="""
            jsonrpc id method params result error code message data details protocolVersion
            agentInfo authMethods name version sessionId update sessionUpdate content type text
            messageId toolCallId toolCall title kind status rawInput rawOutput parameters output
            locations path oldText newText entries priority plan planId used size cost amount
            currency stopReason usage inputTokens outputTokens totalTokens thoughtTokens
            reasoningTokens cachedReadTokens cachedWriteTokens options optionId outcome prompt
            recipientSessionId senderSessionId state _meta eventId isReplay modelId claudeCode
            toolName parentToolUseId errorKind codex threadStatus willRetry additionalDetails
            terminal_output_delta terminal_exit exit_code metadata exit retry reset
            _claude/origin _claude/model errorName todos
        """,
        data_keys="rawInput parameters",
        tool_keys="activityKind command content description path prompt status todos",
        code_keys="id code exit exit_code protocolVersion",
        inventories="availableCommands configOptions models modes",
        enums={
            "jsonrpc": "2.0",
            "method": f"""initialize authenticate {" ".join(_LOADS)} session/new session/prompt
                session/cancel session/update session/request_permission $/cancel_request
                x.ai/session_notification _x.ai/session_notification cursor/ask_question
                cursor/create_plan""",
            "sessionUpdate": f"""{_QUIET_UPDATES} agent_message_chunk agent_thought_chunk tool_call
                tool_call_update plan plan_removed""",
            "type": "text image content diff terminal active idle systemError",
            "kind": """read edit delete move search execute think fetch switch_mode other allow_once
                allow_always reject_once reject_always""",
            "status": "pending in_progress completed failed",
            "stopReason": f"{' '.join(_STOP_REASONS)} tool_use",
            "state": "running idle",
            "outcome": "selected cancelled",
            "code": "FS_NOT_FOUND",
            "id": "cursor_login xai.api_key",
            "name": f"""@agentclientprotocol/claude-agent-acp @zed-industries/claude-code-acp
                @agentclientprotocol/codex-acp OpenCode gemini-cli exec_command {_CLAUDE_TOOLS}""",
            "toolName": _CLAUDE_TOOLS,
            "title": opencode.TOOLS,
            "activityKind": "started completed",
        },
        forms={"version": r"[0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,3}"},
        phrases=(
            r"\A(?:Internal error|Authentication required|Compact conversation\Z|\[Retry )",
            r"\A(?:_\[Stream interrupted|Command cancelled by user)",
            *ClaudeReader.words.phrases,
            *CodexReader.words.phrases,
            *gemini.GeminiReader.words.phrases,
        ),
    )

    @classmethod
    def fits(cls, value: Object) -> bool:
        message = unwrapped(value)
        if method := as_text(message.get("method")):
            return method.startswith(("session/", "x.ai/", "_x.ai/", "cursor/", "_auth/"))
        result = as_object(message.get("result"))
        is_own = "stopReason" in result or "sessionId" in result
        return is_own or isinstance(result.get("protocolVersion"), int)

    @classmethod
    def agent(cls, meta: Object, values: Sequence[Object]) -> Agent:
        """An agent that also has a protocol of its own needs another adapter for ACP."""
        name = as_text(meta.get("agentType")) or cls.agent_types[0]
        is_own = name in cls.agent_types and name != "cursor"
        return Agent(name, name if is_own else f"{name}-acp", cls, "acp")

    @classmethod
    def label(cls, value: Object) -> str:
        method, update = cls.type_and_subtype(value)
        message = unwrapped(value)
        reason = as_text(as_object(message.get("result")).get("stopReason"))
        response = "error" if "error" in message else f"response/{reason}" if reason else "response"
        return update or method or (response if "id" in message else super().label(value))

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        kind = cls.type_and_subtype(value)[1]
        return kind if kind in acp.VOICES else None

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        """Without the responses of the setup, live updates would count as replayed history."""
        for line, value in lines:
            message = unwrapped(value)
            if "result" in message and "stopReason" not in as_object(message["result"]):
                yield None, line

    @classmethod
    def calls_named(cls, value: Object) -> list[str]:
        params = as_object(unwrapped(value).get("params"))
        update = as_object(params.get("update"))
        parent = as_object(as_object(update.get("_meta")).get("claudeCode")).get("parentToolUseId")
        return texts(update.get("toolCallId"), acp.call_asked_about(params), parent)

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._run: int = earlier._run + 1 if isinstance(earlier, AcpReader) else 0
        self._decoder = acp.Decoder(echoes_prompts=False)
        self._addressed = acp.Decoder(echoes_prompts=False)
        self._scopes: dict[str, Scope] = defaultdict(Scope)
        self._history: list[tuple[int, Object]] = []
        self._session_cost: float | None = None  # if this turn has reported it
        self._cost_before: float | None = 0.0  # unknown in a loaded session
        self._closing_step: Step | None = None  # of the latest turn, for its late output

    def _address(self, value: Object) -> tuple[str, str | None]:
        for event in self._addressed.decode(unwrapped(value)):
            if isinstance(event, acp.Chunk):
                return event.scope, event.message_id
            if isinstance(event, acp.CallUpdate | acp.Plan | acp.Other):
                return (event.call if isinstance(event, acp.CallUpdate) else event).scope, None
        return MAIN, None

    @property
    def _prompts(self) -> list[str] | None:
        """The prompts of this run, if they are known."""
        if "prompts" not in self._read_once:
            self._read_once["prompts"] = self._prompts_by_run()
        return next(iter(self._read_once["prompts"][self._run : self._run + 1]), None)

    def _prompts_by_run(self) -> list[list[str]]:
        """LobeHub saves only the blocks of its one prompt."""
        runs: list[list[str]] = []
        for message in self._host_messages:
            if message.method == "initialize" or not runs:
                runs.append([])
            if message.method == "session/prompt":
                runs[-1].append(text_of(message.params.get("prompt")))
        blocks = None if runs else parsed_or_text(self.session.side_text("stdin.txt") or "")
        return [[text_of(blocks)]] if objects_in(blocks) else runs

    def _on_event(self, line: int, value: Object) -> bool | None:
        """Nearly every line is an update, which needs no pairing."""
        if value.get("method") == "session/update":
            params = as_object(value.get("params"))
            return self._on_notification(line, "session/update", params, value)
        return super()._on_event(line, value)

    def _is_from_host(self, message: Message) -> bool:
        is_agents = message.method in ("session/update", "session/request_permission")
        return not is_agents and super()._is_from_host(message)

    def _on_host_message(self, line: int, message: Message) -> bool | None:
        if message.method == "initialize" and self._facts.openings:
            return NEW_RUN
        if message.method == "session/prompt" and self._is_between_turns():
            self._steps.pop(MAIN, None)
            self._begin_turn(line, prompt=text_of(message.params.get("prompt")))
        self._decoder.is_loading |= message.method == "session/load"
        return None

    def _on_request(self, line: int, request: Message) -> None:
        call_id = acp.call_asked_about(request.params)
        if request.method.endswith("request_permission"):
            self._ask(request, "permission", call_id)
        else:
            self._ask(request, "input" if request.method.endswith(_QUESTIONS) else "other", call_id)
        if call := self._facts.calls.get(call_id or ""):
            call.details.append(request.params)

    def _decision(self, request: Message, result: Object) -> Answer:
        if request.method != "session/request_permission":
            return "answered"
        chosen = as_object(result.get("outcome")).get("optionId")
        options = objects_in(request.params.get("options"))
        kinds = (as_text(one.get("kind")) or "" for one in options if one.get("optionId") == chosen)
        return "allowed" if next(kinds, "").startswith("allow") else "denied"

    def _take_answer(self, asked: HostRequest, response: Object) -> None:
        super()._take_answer(asked, response)
        if asked.answer == "denied":
            call = self._facts.calls.get(asked.call_id or "")
            self._note_denial(asked.line, asked.call_id, call.name if call else None)

    def _guess_answer(self, request: HostRequest) -> Answer | None:
        call = self._facts.calls.get(request.call_id or "")
        if request.kind == "permission" and call and call.outcome == "ok":
            return "allowed"
        return "unanswered" if request.closed_line else super()._guess_answer(request)

    def _on_response(
        self, line: int, request: Message | None, result: Object, error: Object | None
    ) -> bool | None:
        facts, method = self._facts, request.method if request else None
        if "protocolVersion" in result:
            if facts.openings or facts.turns:
                return NEW_RUN
            facts.openings.append(line)
            facts.cli_version = as_text(as_object(result.get("agentInfo")).get("version"))
        for event in self._decoder.response(result, error, method):
            history, self._history = self._history, []
            if isinstance(event, acp.Opened):
                self._on_opened(line, event, history)
            elif isinstance(event, acp.Failed):
                self._on_error(line, event, method)
            elif isinstance(event, acp.Answered):
                for earlier, params in history:  # no response ended them, so they were live
                    self._on_notification(earlier, "session/update", params, {})
                self._on_answer(line, event)
        return None

    def _on_opened(self, line: int, opened: acp.Opened, history: list[tuple[int, Object]]) -> None:
        facts = self._facts
        facts.cli_session = opened.session_id or facts.cli_session
        facts.model, facts.failure = opened.model or facts.model, None
        is_loaded = history or not opened.session_id or self.session.meta.get("resumeSessionId")
        self._cost_before = None if is_loaded else 0.0
        if history:
            text = f"The updates up to line {history[-1][0]} replay the history of the session."
            facts.notices.append(Notice("context", history[0][0], text, cause="history"))

    def _on_notification(
        self, line: int, method: str, params: Object, value: Object
    ) -> bool | None:
        events = self._decoder.notification(params)
        for event in events:
            if isinstance(event, acp.Chunk):
                if event.text:
                    self._on_chunk(line, event)
            elif isinstance(event, acp.CallUpdate):
                self._on_call(line, event)
            elif isinstance(event, acp.Other):
                self._on_other(line, event)
                if event.kind not in _QUIET:
                    self._unknown(line, value)
            elif isinstance(event, acp.Plan):
                self._step_for(line, event.scope, event)
                if event.scope == MAIN:
                    self._facts.todo_updates.append(TodoUpdate(line, event.todos))
            elif isinstance(event, acp.Subagent):
                step = self._step_for(line, event.parent_scope, event)
                call = self._facts.calls.get(event.scope)
                call = call or self._made_up(event.scope, "subagent", step, line)
                call.subagent = event.title or ""
                call.details.append({"description": event.title, "prompt": event.prompt})
            elif self._decoder.is_loading:
                self._history.append((line, params))
        if method == "$/cancel_request":
            self._close_request(params.get("requestId"), line)
        elif not events and not method.endswith(_QUIET_METHODS):
            self._unknown(line, value)
        return None

    def _on_other(self, line: int, other: acp.Other) -> None:
        update = other.update
        if other.kind == "usage_update" and other.scope == MAIN:
            amount = as_object(update.get("cost")).get("amount")
            if isinstance(amount, int | float) and update["cost"].get("currency") == "USD":
                self._session_cost = amount
        elif other.kind == "config_option_update" and other.scope == MAIN:
            self._facts.model = acp.model_of(update) or self._facts.model
        elif other.kind == "compaction_update" and update.get("status") == "completed":
            self._note_compaction(line)
        elif other.kind == "notice":
            said = (as_text(update.get(key)) for key in ("title", "description"))
            self._facts.remarks.extend(Incident(line, text) for text in said if text)
        elif other.kind == "subagent_update":
            state = as_object(update.get("state"))
            call = self._facts.calls.get(self._decoder.scope_of(update.get("sessionId")))
            if call and not call.is_counted and state.get("state") == "idle":
                self._answer(call, line, failed=state.get("stopReason") == "error", content="")

    def _is_between_turns(self) -> bool:
        return not self._facts.turns or self._facts.turns[-1].terminal is not None

    def _open_turn(self, line: int) -> Turn:
        """Output after the response to the last prompt is late, and opens no turn."""
        turns, prompts = self._facts.turns, self._prompts
        knows_all_prompts = self._connection.is_two_way or len(turns) == len(prompts or ())
        if turns and turns[-1].terminal and knows_all_prompts:
            return turns[-1]
        turn = super()._open_turn(line)
        if turn.prompt is None and prompts and turn.number <= len(prompts):
            turn.prompt = prompts[turn.number - 1]
        return turn

    def _step_for(self, line: int, scope: str, event: acp.Event) -> Step:
        """Find or begin the step of a chunk, a new call, a plan or a subagent."""
        if scope == MAIN and MAIN not in self._steps and self._open_turn(line).terminal:
            notices = self._facts.notices
            if self._closing_step:
                self._steps[MAIN] = self._closing_step
            elif notices and notices[-1].cause == "no-message":
                notices.pop()
        step, state = self._steps.get(scope), self._scopes[scope]
        why = "the step before has ended" if state.is_closed else None
        if step and (why := why or self._boundary(step, state, event)):
            step.state = step.state if state.is_closed else self._left_as(step, state, event)
            self._infer_step(line, why, scope)
        if why or not step or isinstance(event, OUTPUT):
            state.marks, state.is_closed = 0, False
        step = self._step(line, scope)
        # Only a call, a mark or the end of the turn shows that a text was finished.
        is_live = scope == MAIN and not self._is_between_turns()
        step.state = "abandoned" if is_live and isinstance(event, acp.Chunk) else "complete"
        return step

    def _boundary(self, step: Step, state: Scope, event: acp.Event) -> str | None:
        """Say why this output begins a new step, if it does. A profile knows its agent's marks."""
        named = event.message_id if isinstance(event, acp.Chunk) and event.voice == "text" else None
        if named and step.message_id:
            return None if named == step.message_id else "messageId changed"
        has_ended = self._is_answered(step) and isinstance(self._latest.get(step), Call)
        is_output = isinstance(event, OUTPUT)
        return "all calls of the step before have ended" if has_ended and is_output else None

    def _left_as(self, step: Step, state: Scope, event: acp.Event) -> StepState:
        """Return the state in which a step stays when this output begins the next."""
        return "complete"

    def _on_chunk(self, line: int, chunk: acp.Chunk) -> None:
        scope, voice, text, message_id = chunk
        step = self._steps.get(scope)
        # Most chunks directly follow one of the same text, so they cannot begin a step.
        if step and step.state == "abandoned" and not self._scopes[scope].is_closed:
            said = None if step in self._open_calls else self._latest.get(step)
            if isinstance(said, Passage) and said.item_id == message_id and said.voice == voice:
                said.pieces.append(text)
                said.lines.append(line)
                step.last_line = line
                return
        step = self._step_for(line, scope, chunk)
        if voice == "text" and step.message_id is None:
            step.message_id = message_id
        latest = self._latest.get(step)
        if isinstance(latest, Passage) and latest.item_id != message_id:
            del self._latest[step]
        self._say(step, voice, line, text).item_id = message_id

    def _on_call(self, line: int, event: acp.CallUpdate) -> None:
        state, call = event.call, self._facts.calls.get(event.call.id)
        if call is None or event.is_new:
            call = self._open_call(line, event)
        call.name = state.name or call.name
        call.details.append(event.update)
        if state.input != call.input:
            call.input, call.input_line = state.input, line
        if event.ends:
            if call.is_counted:
                self._open_calls[call.step] -= 1
            self._answer(call, line, failed=state.status == "failed", content=state.output)
            call.attachments, call.display = state.attachments, state.display
            self._on_result(line, call, state)
        elif state.has_ended and not call.result:  # the output can follow the status
            call.result = state.output

    def _open_call(self, line: int, event: acp.CallUpdate) -> Call:
        """A call that is the agent's own doing begins no model message."""
        call, scope = event.call, event.call.scope
        if not self._is_the_agents_own(call):
            step = self._step_for(line, scope, event)
            return self._start_call(call.id, self._name_of(call), step, line, call.input)
        if call.kind == "think":
            self._note_compaction(line)
        last = next((step for step in reversed(self._facts.steps) if step.scope == scope), None)
        if last is None:
            last = self._infer_step(line, "the agent acts before the model", scope)
            last.state, self._scopes[scope].is_closed = "synthetic", True
        return self._made_up(call.id, call.title, last, line)

    def _made_up(self, call_id: str, name: str | None, step: Step, line: int) -> Call:
        call = self._new_call(call_id, name, step, line, None)
        call.is_optional, call.is_counted = True, False
        return call

    def _is_the_agents_own(self, call: acp.CallState) -> bool:
        return call.kind == "think" and call.title == "Compact conversation"

    def _name_of(self, call: acp.CallState) -> str | None:
        """Without a `name`, the first title is the nearest thing to the tool's name."""
        return call.name or call.title

    def _on_result(self, line: int, call: Call, state: acp.CallState) -> None:
        """A profile corrects the outcome here, and tells what the call means."""

    def _on_answer(self, line: int, answer: acp.Answered) -> None:
        reason, meta = answer.stop_reason, as_object(answer.result.get("_meta"))
        self._facts.model = as_text(meta.get("modelId")) or self._facts.model
        if reason == "max_tokens":
            self._cut_at_limit(line)
        ending = _STOP_REASONS.get(reason, "failed")
        text = "" if ending == "completed" else reason
        self._end_turn(Terminal(line, ending, text, self._usage_of(line, answer.result)))

    def _usage_of(self, line: int, holder: Object) -> Usage | None:
        return acp.usage_of(line, holder)

    def _on_error(self, line: int, error: acp.Failed, method: str | None) -> None:
        """Without the client's half, only its position tells whether an error answers a prompt."""
        end = self._failure(line, error)
        is_early = not method and error.code in _BAD_REQUESTS and self._is_between_turns()
        if not (error.in_setup or is_early):
            self._end_turn(end)
            return
        if self._facts.turns or not self._decoder.is_loading:
            self._facts.errors.append(Incident(line, error.text))
        was_load = method in _LOADS if method else self.session.meta.get("resumeSessionId")
        is_unknown = error.code == -32002 or error.data.get("code") == "FS_NOT_FOUND"
        if end.ending == "failed" and self._decoder.is_loading and (was_load or is_unknown):
            end = end._replace(ending="resume_failed")
        self._facts.failure = end

    def _failure(self, line: int, error: acp.Failed) -> Terminal:
        """Some agents give the HTTP status as the code, and 500 if no response came."""
        is_status = 400 <= (error.code or 0) < 600 and cause_of(error.text) != "network"
        status = error.code if is_status else status_in(error.text)
        ending = _ERROR_CODES.get(error.code) or cause_of(error.text, status)
        return Terminal(line, ending, error.text, status=status)

    def _end_turn(self, terminal: Terminal) -> None:
        step = self._closing_step = self._steps.get(MAIN)
        is_finished = terminal.ending in ("completed", "refused", "max_turns")
        if step and is_finished and not self._scopes[MAIN].is_closed:
            step.state = "complete"
        if (cost := self._session_cost) is not None:
            if self._cost_before is not None:
                terminal = terminal._replace(cost_usd=cost - self._cost_before)
            self._cost_before, self._session_cost = cost, None
        if self._open_turn(terminal.line).terminal:  # stdin.txt lacks this prompt
            self._begin_turn(terminal.line)
        super()._end_turn(terminal)
        self._scopes[MAIN].marks = 0

    def settle(self, process: Exit, stderr: Callable[[], str], last_line: int) -> None:
        """A prompt that was sent is a turn, even if the agent printed nothing for it."""
        facts = self._facts
        is_ready = facts.turns or (facts.cli_session and not facts.failure)
        if is_ready and self._is_between_turns() and len(facts.turns) < len(self._prompts or ()):
            self._open_turn(last_line)
        super().settle(process, stderr, last_line)
