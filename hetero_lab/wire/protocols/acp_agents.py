"""The agents that speak ACP share an envelope and little else. Each has a small profile here."""

import re
from collections.abc import Sequence
from typing import ClassVar

from hetero_lab._util.values import Object, as_count, as_list, as_object, as_text, objects_in
from hetero_lab.wire.facts import (
    MAIN,
    Call,
    Incident,
    Notice,
    Passage,
    Step,
    StepState,
    Terminal,
    Usage,
)
from hetero_lab.wire.kinds import unwrapped
from hetero_lab.wire.outcome import cause_of, status_in
from hetero_lab.wire.protocol import Agent
from hetero_lab.wire.protocols import acp_updates as acp
from hetero_lab.wire.protocols import gemini, opencode
from hetero_lab.wire.protocols.acp import OUTPUT, AcpReader, Scope
from hetero_lab.wire.protocols.claude import ClaudeReader
from hetero_lab.wire.reader import NEW_RUN

_SIGN_IN = -32000
_UUID = r"[0-9a-f-]{36}"
_GROK_SIGNS: dict[str | None, str] = {
    "available_commands": "commands",
    "thought": "data",
    "end": "stopReason",
}
_GROK_UPDATES = {
    "available_commands": "available_commands_update",
    "thought": "agent_thought_chunk",
    "text": "agent_message_chunk",
    "usage": "response_completed",
    "tool_call": "tool_call",
    "tool_call_update": "tool_call_update",
}


class _Profile(AcpReader):
    # One of these is part of its `agentInfo.name`, a sign-in method, a method or a `_meta` key.
    signs: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        message = unwrapped(value)
        result = as_object(message.get("result"))
        update = as_object(as_object(message.get("params")).get("update"))
        name = as_object(result.get("agentInfo")).get("name")
        sign_ins = () if name else (one.get("id") for one in objects_in(result.get("authMethods")))
        said = (name, message.get("method"), *sign_ins, *as_object(update.get("_meta")))
        return any(sign in str(text).lower() for text in said for sign in cls.signs)

    def _failure(self, line: int, error: acp.Failed) -> Terminal:
        """Unknown agents use the code for sign-in for any error, so only profiles trust it."""
        end = super()._failure(line, error)
        is_sign_in = error.code == _SIGN_IN and end.ending == "failed"
        return end._replace(ending="auth") if is_sign_in else end


class _WithMessageIds(_Profile):
    """The model's messages have an id, so a chunk without one holds the agent's own words."""

    _has_ids = False  # older versions have none

    def _on_chunk(self, line: int, chunk: acp.Chunk) -> None:
        self._has_ids |= chunk.message_id is not None
        if chunk.message_id is None and self._has_ids:
            self._facts.remarks.append(Incident(line, chunk.text))
        else:
            super()._on_chunk(line, chunk)


class ClaudeAcp(_WithMessageIds):
    """A `usage_update` comes at the start and at the end of each model message."""

    agent_types = ("claude-acp",)
    signs = ("claude",)

    def _on_other(self, line: int, other: acp.Other) -> None:
        super()._on_other(line, other)
        if other.kind == "usage_update" and "cost" not in other.update:
            state = self._scopes[other.scope]
            state.marks, state.has_marks = state.marks + 1, True
            if step := self._steps.get(other.scope):
                step.state = "complete"  # unless this is the start of a retry
            if other.scope == MAIN:
                model = as_text(as_object(other.update.get("_meta")).get("_claude/model"))
                self._facts.model = model or self._facts.model

    def _boundary(self, step: Step, state: Scope, event: acp.Event) -> str | None:
        if isinstance(event, acp.Chunk) and event.message_id and step.message_id:
            return None if event.message_id == step.message_id else "messageId changed"
        if not state.has_marks:
            return super()._boundary(step, state, event)
        # A plan or a subagent can follow the mark that ends its message.
        enough = 1 if isinstance(event, OUTPUT) else 2
        return "a usage_update begins a message" if state.marks >= enough else None

    def _left_as(self, step: Step, state: Scope, event: acp.Event) -> StepState:
        """A cut message lacks its second mark. Claude Code's own message has none."""
        is_own = isinstance(event, acp.Chunk) and re.fullmatch(_UUID, event.message_id or "")
        was_talking = state.has_marks and isinstance(self._latest.get(step), Passage)
        return "abandoned" if was_talking and state.marks < (1 if is_own else 2) else "complete"

    def _on_call(self, line: int, event: acp.CallUpdate) -> None:
        super()._on_call(line, event)
        if event.call.name in ("Agent", "Task"):
            description = as_text(as_object(event.call.input).get("description"))
            self._facts.calls[event.call.id].subagent = description or ""

    def _end_turn(self, terminal: Terminal) -> None:
        """Claude Code says its error as a message of its own, under a UUID."""
        step = self._steps.get(MAIN)
        super()._end_turn(terminal)
        said = self._latest.get(step) if step else None
        has_failed = terminal.ending not in ("completed", "interrupted")
        is_whole = isinstance(said, Passage) and len(said.pieces) == 1
        if step and has_failed and is_whole and re.fullmatch(_UUID, step.message_id or ""):
            step.state = "synthetic"


class CodexAcp(_WithMessageIds):
    """A `usage_update` follows each model message and its calls. After a cut it is unchanged."""

    agent_types = ("codex-acp",)
    signs = ("codex",)
    hints: ClassVar = {
        **AcpReader.hints,
        "ending-wrong": "The response says `end_turn` after most failures. They show as the thread "
        "status `systemError` in `_meta.codex`, and as a chunk without a `messageId`.",
    }
    _error: str | None = None  # the words of this turn's failure, once its status says so
    _compaction: acp.CallState | None = None

    def _on_other(self, line: int, other: acp.Other) -> None:
        super()._on_other(line, other)
        scope = other.scope
        state, step = self._scopes[scope], self._steps.get(scope)
        own = as_object(as_object(other.update.get("_meta")).get("codex"))
        if other.kind == "usage_update":
            before, state.used = state.used, as_count(other.update.get("used"))
            is_idle = step is None or state.is_closed
            is_repeat = state.used == before or (is_idle and before is None)
            if not is_repeat and (self._compaction is None or self._compaction.has_ended):
                if is_idle:
                    self._infer_step(line, "a usage_update for a message that shows nothing", scope)
                self._step(line, scope).state = "complete"
            state.is_closed = step is not None or not is_repeat
        elif error := as_object(own.get("error")):
            said = (as_text(error.get(key)) for key in ("message", "additionalDetails"))
            incidents = self._facts.retries if error.get("willRetry") else self._facts.errors
            incidents.append(Incident(line, " ".join(filter(None, said))))
            state.is_closed = step is not None
        elif scope == MAIN and (status := as_object(own.get("threadStatus")).get("type")):
            if status == "active":
                self._open_turn(line)
            elif status == "systemError":
                self._error = ""

    def _boundary(self, step: Step, state: Scope, event: acp.Event) -> str | None:
        """Each item has an id of its own, and the texts of a message come before its calls."""
        follows_results = isinstance(event, acp.Chunk) and self._is_answered(step)
        return "text follows the results of all calls" if follows_results else None

    def _on_chunk(self, line: int, chunk: acp.Chunk) -> None:
        if self._error is not None and chunk.message_id is None:
            self._error += chunk.text
            self._has_ids = True  # the turn can fail before the model has said anything
        super()._on_chunk(line, chunk)

    def _is_the_agents_own(self, call: acp.CallState) -> bool:
        if super()._is_the_agents_own(call):
            self._compaction = call
        return call is self._compaction or call.id.startswith("subagent-")

    def _name_of(self, call: acp.CallState) -> str | None:
        return call.name or {"edit": "apply_patch", "execute": "exec_command"}.get(call.kind or "")

    def _on_result(self, line: int, call: Call, state: acp.CallState) -> None:
        if as_object(call.input).get("activityKind") == "started":
            call.subagent = state.title or ""

    def _end_turn(self, terminal: Terminal) -> None:
        error, self._error = self._error, None
        if error is not None and terminal.ending == "completed":
            text, status = error.strip(), status_in(error)
            contradiction = 'stopReason is "end_turn" but the thread status is "systemError"'
            terminal = terminal._replace(
                ending=cause_of(text, status), text=text, status=status, contradiction=contradiction
            )
        super()._end_turn(terminal)


class OpenCodeAcp(_Profile):
    """Nothing marks a step without text, and the response has only the last step's usage."""

    agent_types = ("opencode-acp",)
    signs = ("opencode",)
    hints: ClassVar = {
        **AcpReader.hints,
        "tool-outcome-wrong": "The status is `completed` for a command that fails or is stopped. "
        "Also read `rawOutput.metadata.exit`.",
    }

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        session = as_text(as_object(value.get("params")).get("sessionId")) or ""
        has_own_id = re.fullmatch(r"ses_[0-9a-f]{12}\w{14}", session) is not None
        return has_own_id or super().is_unmistakable(value)

    def _on_result(self, line: int, call: Call, state: acp.CallState) -> None:
        metadata = as_object(as_object(state.raw_output).get("metadata"))
        if truth := opencode.describe_call(call, metadata, state.title):
            self._fails_after_all(call, line, "the status `completed`", truth)

    def _usage_of(self, line: int, holder: Object) -> Usage | None:
        usage, step = super()._usage_of(line, holder), self._steps.get(MAIN)
        if not (usage and usage.input_tokens and step):  # it is all zeros after a cancel
            return None
        if all(one.turn is not step.turn for one in self._facts.steps[-2:-1]):
            return usage
        text = "The usage in this response is only that of the last step."
        self._facts.notices.append(Notice("context", line, text, cause="last-step-usage"))
        return None

    def _failure(self, line: int, error: acp.Failed) -> Terminal:
        end = super()._failure(line, error)
        named = opencode.ERROR_NAMES.get(as_text(error.data.get("errorName")))
        return end._replace(ending=named or end.ending)


class _MarksBeforeCalls(_Profile):
    """A mark follows the text of each model message, and comes before its calls."""

    def _mark(self, line: int, scope: str, why: str) -> Step:
        state = self._scopes[scope]
        if scope not in self._steps or state.has_marks or state.is_closed:
            self._infer_step(line, why, scope)
        state.has_marks, state.is_closed = True, False
        step = self._step(line, scope)
        step.state = "complete"
        return step

    def _step_for(self, line: int, scope: str, event: acp.Event) -> Step:
        before = self._steps.get(scope)
        step = super()._step_for(line, scope, event)
        self._scopes[scope].has_marks &= step is before
        return step

    def _boundary(self, step: Step, state: Scope, event: acp.Event) -> str | None:
        if not state.has_marks:
            return super()._boundary(step, state, event)
        return "output follows the end of a message" if isinstance(event, acp.Chunk) else None


class GeminiAcp(_MarksBeforeCalls):
    agent_types = ("gemini-acp",)
    signs = ("gemini",)

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        modes = as_object(as_object(value.get("result")).get("modes")).get("availableModes")
        has_own_mode = any(mode.get("id") == "autoEdit" for mode in objects_in(modes))
        return has_own_mode or super().is_unmistakable(value)

    def _on_other(self, line: int, other: acp.Other) -> None:
        super()._on_other(line, other)
        if other.kind == "usage_update":
            self._mark(line, other.scope, "a usage_update for a message without text")

    def _on_chunk(self, line: int, chunk: acp.Chunk) -> None:
        """Retries are printed as thoughts."""
        if chunk.voice == "text" or not chunk.text.startswith(("[Retry ", "_[Stream interrupted")):
            super()._on_chunk(line, chunk)
            return
        self._facts.remarks.append(Incident(line, chunk.text))
        self._scopes[chunk.scope].is_closed = chunk.scope in self._steps
        if chunk.text.startswith("[Retry "):
            self._facts.retries.append(Incident(line, chunk.text))

    def _name_of(self, call: acp.CallState) -> str | None:
        name, separator, _ = call.id.rpartition("__")
        return call.name or (name if separator else None)

    def _on_result(self, line: int, call: Call, state: acp.CallState) -> None:
        if call.name in gemini.SUBAGENT_TOOLS:
            call.subagent = state.title or ""
        if call.outcome == "ok" and call.result.startswith("Command cancelled by user"):
            self._fails_after_all(call, line, "the status `completed`", "its command was stopped")

    def _usage_of(self, line: int, holder: Object) -> Usage | None:
        return acp.usage_of(line, holder, input_has_cache=True, thoughts_apart=True)

    def _failure(self, line: int, error: acp.Failed) -> Terminal:
        end = super()._failure(line, error)
        ending = gemini.cause_of_failure(end.text, end.status) if end.status else end.ending
        return end._replace(ending=ending)


class GrokAcp(_MarksBeforeCalls):
    agent_types = ("grok-build",)
    signs = ("grok", "x.ai/", "xai.")

    def _on_other(self, line: int, other: acp.Other) -> None:
        super()._on_other(line, other)
        if other.kind == "response_completed":
            step = self._mark(line, other.scope, "response_completed for a message without text")
            step.is_inferred, step.usage = False, self._usage_of(line, other.update)

    def _usage_of(self, line: int, holder: Object) -> Usage | None:
        return acp.usage_of(line, holder, input_has_cache=True)


class GrokStream(GrokAcp):
    """Without a client, Grok prints the same updates without their JSON-RPC envelope."""

    agent_types = ("grok",)
    hints: ClassVar = {"step-missing": "A `usage` line ends each message, before its calls."}
    words = AcpReader.words._replace(
        keys=f"{AcpReader.words.keys} {ClaudeReader.words.keys}",
        inventories="tools commands",
        enums={**AcpReader.words.enums, "type": f"{' '.join(_GROK_UPDATES)} end content"},
    )

    @classmethod
    def fits(cls, value: Object) -> bool:
        key = _GROK_SIGNS.get(as_text(value.get("type")))
        return key is not None and key in value

    @classmethod
    def agent(cls, meta: Object, values: Sequence[Object]) -> Agent:
        return Agent("grok", "grok", cls)

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        return value["type"] if value.get("type") in ("thought", "text") else None

    def _on_event(self, line: int, value: Object) -> bool | None:
        facts, kind = self._facts, as_text(value.get("type"))
        facts.stays_open = False
        if kind != "end" and kind not in _GROK_UPDATES:
            self._unknown(line, value)
        elif facts.turns and facts.turns[-1].terminal:
            return NEW_RUN
        elif kind == "end":
            facts.cli_session = as_text(value.get("sessionId"))
            facts.model = next(iter(as_object(value.get("modelUsage"))), None)
            cost = value.get("total_cost_usd")
            self._session_cost = cost if isinstance(cost, int | float) else None
            self._on_answer(line, acp.Answered(as_text(value.get("stopReason")) or "", value))
        else:
            update = {"content": value.get("data"), **value, "sessionUpdate": _GROK_UPDATES[kind]}
            self._on_notification(line, "session/update", {"update": update}, value)
        return None

    def _usage_of(self, line: int, holder: Object) -> Usage | None:
        return acp.usage_of(line, holder)


class CursorAcp(_Profile):
    agent_types = ("cursor", "cursor-acp")
    signs = ("cursor",)

    @classmethod
    def is_started_by(cls, meta: Object) -> bool:
        return "acp" in as_list(meta.get("args"))


PROFILES = (ClaudeAcp, CodexAcp, OpenCodeAcp, GeminiAcp, GrokAcp, GrokStream, CursorAcp)
