"""Claude Code's `stream-json`, which its SDK, CodeBuddy and Qoder print too: messages and calls."""

from collections.abc import Sequence
from typing import Any, ClassVar

from hetero_lab._util.values import Object, as_list, as_object, as_text, objects_in
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Facts, Incident, Notice, Passage, Step, Voice
from hetero_lab.wire.protocol import Agent
from hetero_lab.wire.protocols.claude_lines import (
    CALL_BLOCKS,
    CONTROL_TYPES,
    MAIN_TYPES,
    OTHER_BLOCKS,
    OTHER_TYPES,
    scope_of,
)
from hetero_lab.wire.protocols.claude_todos import TODO_TOOLS, TodoTracker
from hetero_lab.wire.protocols.claude_turns import ClaudeTurns, usage_of
from hetero_lab.wire.reader import NEW_RUN, WireReader, text_and_attachments

_QUIET_EVENTS = ("content_block_start", "content_block_stop", "message_stop", "ping")
_ERROR_TEXTS = ("API Error", "Not logged in")


class ClaudeReader(ClaudeTurns):
    agent_types: ClassVar[tuple[str, ...]] = ("claude-code", "claude-code-sdk")

    @classmethod
    def fits(cls, value: Object) -> bool:
        kind = value.get("type")
        if kind in CONTROL_TYPES:
            return True
        if kind not in MAIN_TYPES or "parentUuid" in value or "sessionId" in value:
            return False
        has_body = not value.keys().isdisjoint(("subtype", "event", "rate_limit_info", "is_error"))
        return has_body or isinstance(value.get("message"), dict)

    @classmethod
    def agent(cls, meta: Object, values: Sequence[Object]) -> Agent:
        stated, args = meta.get("agentType"), as_list(meta.get("args"))
        if cls is ClaudeReader and (stated == "claude-code-sdk" or args[:1] == ["sdk-stream"]):
            return Agent("claude-code", "claude-code-sdk", cls, "claude-sdk")
        return super().agent(meta, values)

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._by_message: dict[tuple[str, str | None], Step] = {}
        self._latest: dict[str, Step] = {}
        self._streaming: dict[str, Step] = {}
        self._started: set[Step] = set()  # by a message_start
        self._answered: set[str] = set()  # scopes with a result since their latest step began
        self._blocks: dict[tuple[Step, Voice], Passage] = {}  # the latest that was printed whole
        self._namesakes: set[Step] = set()  # they share their message id with another
        self._todos: TodoTracker | None = TodoTracker()

    def facts(self) -> Facts:
        facts = super().facts()
        for call in facts.calls.values() if self._namesakes else ():
            call.garbled |= call.step in self._namesakes
        return facts

    def _on_event(self, line: int, value: Object) -> bool | None:
        kind = value.get("type")
        if kind == "stream_event":
            try:  # most lines are deltas, so these take the fewest steps
                event, scope = value["event"], value.get("parent_tool_use_id") or MAIN
                if event["type"] == "content_block_delta":
                    step, delta = self._streaming[scope], event["delta"]
                    step.last_line = line
                    if "partial_json" not in delta:
                        self._on_delta(line, step, delta)
                    return None
            except (KeyError, TypeError):
                pass
            self._on_stream_event(line, value)
        elif kind == "system":
            if value.get("subtype") != "thinking_tokens":
                return self._on_system(line, value)
        elif kind == "assistant":
            self._on_assistant(line, value)
        elif kind == "user":
            self._on_user(line, value)
        elif kind == "result":
            own = self._facts.cli_session
            is_early_failure = value.get("num_turns") == 0 and value.get("is_error")
            if own and is_early_failure and value.get("session_id", own) != own:
                return NEW_RUN  # a resume that fails prints no init
            self._streaming.pop(MAIN, None)
            self._on_result(line, value)
        elif kind == "rate_limit_event":
            self._rate_limit = as_object(value.get("rate_limit_info"))
        elif kind in CONTROL_TYPES:
            self._on_control(line, value)
        elif kind not in OTHER_TYPES:
            self._unknown(line, value)
        return None

    def _on_stream_event(self, line: int, value: Object) -> None:
        event = value.get("event")
        if not isinstance(event, dict):
            return self._unknown(line, value)
        kind = event.get("type")
        scope = scope_of(value) if value.get("parent_tool_use_id") else MAIN
        step = self._streaming.get(scope)
        if kind == "content_block_delta":
            delta = as_object(event.get("delta"))
            if delta.get("text") or delta.get("thinking"):  # its message_start is lost
                step = step or self._begin_stream(scope, None, line)
                self._on_delta(line, step, delta)
        elif kind == "message_start":
            message = as_object(event.get("message"))
            step = self._begin_stream(scope, as_text(message.get("id")), line)
            step.model = as_text(message.get("model"))
            self._started.add(step)
        elif kind == "message_delta":
            if step and step.usage and step is not self._latest[scope]:
                return None  # of a later message, whose message_start is lost
            # A dropped or interrupted stream gets one too, with a null reason.
            if step and as_object(event.get("delta")).get("stop_reason", "unstated") is not None:
                step.state = "complete" if step.state == "abandoned" else step.state
                step.usage = usage_of(line, event.get("usage"))
        elif kind not in _QUIET_EVENTS:
            self._unknown(line, value)
        if step:
            step.last_line = line
        return None

    def _on_delta(self, line: int, step: Step, delta: Object) -> None:
        if "thinking" in delta:
            if (text := delta["thinking"]) and type(text) is str:
                self._delta(step, "reasoning", step, line, text)
        elif "text" in delta and (text := delta["text"]) and type(text) is str:
            self._delta(step, "text", step, line, text)

    def _begin_stream(self, scope: str, message_id: str | None, line: int) -> Step:
        step = self._by_message.get((scope, message_id)) if message_id else None
        if step in self._started:
            step = self._begin_namesake(step, line)
        step = self._streaming[scope] = step or self._begin_step(scope, message_id, line)
        step.state = "abandoned"  # until a message_delta says otherwise
        return step

    def _begin_step(self, scope: str, message_id: str | None, line: int) -> Step:
        if previous := self._latest.get(scope):
            why = f"message.id changed from {previous.message_id} to {message_id}"
        else:
            why = "first message of the " + ("run" if scope == MAIN else "subagent")
        step = self._new_step(scope, message_id, line, why)
        if scope == MAIN:
            self._on_main_step(step, follows_result=MAIN in self._answered)
        elif spawn := self._facts.calls.get(scope):
            spawn.subagent = spawn.subagent or ""  # a skill can start one too
        self._latest[scope] = self._by_message[scope, message_id] = step
        self._answered.discard(scope)
        return step

    def _begin_namesake(self, earlier: Step, line: int) -> Step:
        step = self._begin_step(earlier.scope, earlier.message_id, line)
        step.why = "a new message begins, although message.id stays the same"
        step.may_merge = step.garbled = earlier.garbled = True
        self._namesakes |= {step, earlier}
        text = (
            f"A new model message begins here with the id {step.message_id}, "
            f"which the message at line {earlier.first_line} has too."
        )
        self._facts.notices.append(Notice("misleading", line, text, cause="message-id-reused"))
        return step

    def _step_of(self, scope: str, message_id: str | None, line: int) -> Step:
        latest = self._latest.get(scope)
        if latest and scope == MAIN and self._answer_step is None:
            latest = None  # it belongs to an earlier turn
        if latest and message_id is None:
            return latest
        if message_id and (step := self._by_message.get((scope, message_id))):
            return step
        if latest and latest.message_id is None:
            latest.message_id = message_id  # its earlier lines did not say
            self._by_message[scope, message_id] = latest
            return latest
        return self._begin_step(scope, message_id, line)

    def _on_assistant(self, line: int, value: Object) -> None:
        scope, message = scope_of(value), as_object(value.get("message"))
        step = self._step_of(scope, as_text(message.get("id")), line)
        is_streamed = step in self._started
        echoed = usage_of(line, message.get("usage"))
        if not is_streamed and step.message_id and step.first_line < line:
            # All the lines of one message echo the input tokens of its request.
            tokens = [usage.input_tokens for usage in (echoed, step.echoed) if usage]
            is_other_request = scope in self._answered and len(set(filter(None, tokens))) == 2
            if is_other_request or (scope == MAIN and self._is_of_earlier_turn(step)):
                step = self._begin_namesake(step, line)
        step.last_line = line
        if uuid := as_text(value.get("uuid")):
            self._by_uuid[uuid] = step
        if "supersedes" in value:
            self._retract(line, value["supersedes"])
        reasoning, text, others = _sorted_blocks(message.get("content"))
        model, is_error = message.get("model"), value.get("error") is not None
        if is_error or model == "<synthetic>" or (model is None and text.startswith(_ERROR_TEXTS)):
            step.state = "synthetic"
            if scope == MAIN:
                self._api_error = value
                if is_error or value.get("is_api_error_message") or text.startswith(_ERROR_TEXTS):
                    self._facts.errors.append(Incident(line, text))
        else:
            step.model, step.echoed = as_text(model), echoed
            step.echoed_output_tokens = echoed.output_tokens if echoed else None
            if value.get("aborted") is True:
                step.state = "abandoned"
            elif not is_streamed and step.state == "abandoned":
                step.state = "complete"  # a trimmed capture: deltas, but no start or end
            if scope == MAIN:
                self._api_error, self._stop_requested = {}, False
                self._facts.model = self._facts.model or step.model
        if reasoning:
            self._on_text_block(line, step, "reasoning", reasoning)
        if text:
            self._on_text_block(line, step, "text", text)
        for block in others:
            self._on_block(line, step, block)

    def _is_of_earlier_turn(self, step: Step) -> bool:
        return self._answer_step is None and step.turn is not self._facts.turns[-1]

    def _on_text_block(self, line: int, step: Step, voice: Voice, text: str) -> None:
        last = self._blocks.get((step, voice))
        if (
            last
            and (step, voice) not in self._open_passages
            and last.text == text
            and (step in self._started or last is self._facts.content[-1])
        ):
            last.garbled = step.garbled = True
            self._note_repeat(line, last.block_line)
        else:
            self._blocks[step, voice] = self._block(step, voice, step, line, text)

    def _note_repeat(self, line: int, first: int | None) -> None:
        text = f"This line prints the block of line {first} a second time."
        self._facts.notices.append(Notice("misleading", line, text, cause="block-repeated"))

    def _on_block(self, line: int, step: Step, block: Object) -> None:
        kind = as_text(block.get("type")) or "(no type)"
        if kind in CALL_BLOCKS:
            if call_id := as_text(block.get("id")):
                self._on_tool_use(call_id, block, step, line)
        elif kind.endswith("_tool_result"):  # of a tool that ran on the server
            self._on_tool_result(line, block, block)
        elif kind == "compaction":
            self._note_compaction(line)
        elif kind == "fallback":
            models = (as_object(block.get(side)).get("model") for side in ("from", "to"))
            self._note_fallback(line, *models)
        elif kind not in OTHER_BLOCKS:
            self._facts.unknown.setdefault(f"assistant/{kind}", []).append(line)

    def _on_tool_use(self, call_id: str, block: Object, step: Step, line: int) -> None:
        name, given = as_text(block.get("name")), block.get("input")
        call = self._facts.calls.get(call_id)
        is_same = call and call.step is step and call.name == name
        if call and is_same and call.input == given:
            return self._note_repeat(line, call.input_line or call.line)
        if call and is_same and not (call.input and given):  # one of two copies lacks the input
            if given:
                call.input, call.input_line = given, line
        else:
            if call and call.step.turn is step.turn:
                self._reused(call, line)
            call = self._new_call(call_id, name, step, line, given)
        if name in ("Task", "Agent"):
            call.subagent = as_text(as_object(call.input).get("description")) or ""
        return None

    def _on_user(self, line: int, value: Object) -> None:
        scope, has_result = scope_of(value), False
        for block in objects_in(as_object(value.get("message")).get("content")):
            if "tool_use_id" in block:
                has_result = True
                self._on_tool_result(line, block, value.get("tool_use_result"))
        if has_result:
            self._answered.add(scope)
            if self._streaming.get(scope) not in self._started:
                self._streaming.pop(scope, None)
        elif scope == MAIN:
            self._on_user_text(line, value)

    def _on_tool_result(self, line: int, block: Object, details: Any) -> None:
        call_id, content = as_text(block.get("tool_use_id")), block.get("content")
        call = self._facts.calls.get(call_id or "")
        if call is None:
            if call_id:
                self._facts.stray_results.append(Incident(line, "tool_result", call_id))
        elif call.result_line is None:
            failed = bool(block.get("is_error"))
            if isinstance(content, dict):
                failed |= str(content.get("type")).endswith("_error")
                content = content.get("text") or content.get("stdout") or [content]
            text, call.attachments = text_and_attachments(content)
            self._answer(call, line, failed=failed, content=text)
            if details is not None:
                call.details.append(details)
            if call.attachments and details is not block:
                call.details.append(content)
            if call.name in TODO_TOOLS and self._todos and not failed:
                self._todos.note(call, text)


class CodeBuddyReader(ClaudeReader):
    """CodeBuddy gives each block an id of its own, so ids mark no boundaries."""

    agent_types = ("codebuddy",)

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        return value.get("type") == "file-history-snapshot"

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._todos = None  # its todo tools have other shapes

    def _step_of(self, scope: str, message_id: str | None, line: int) -> Step:
        if scope == MAIN and (step := self._streaming.get(scope)):
            return step
        if scope == MAIN and self._answer_step and scope not in self._answered:
            return self._answer_step
        return super()._step_of(scope, message_id, line)


class QoderReader(ClaudeReader):
    agent_types = ("qoder",)

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        return "qodercli_version" in value


def _sorted_blocks(content: object) -> tuple[str, str, list[Object]]:
    """The reasoning, the text and the other blocks of a line. It nearly always has one block."""
    reasoning, text, others = "", content if isinstance(content, str) else "", []
    for block in objects_in(content):
        kind = block.get("type")
        if kind == "text":
            text += as_text(block.get("text")) or ""
        elif kind == "thinking":
            reasoning += as_text(block.get("thinking")) or ""
        else:
            others.append(block)
    return reasoning, text, others
