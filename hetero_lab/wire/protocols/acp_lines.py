"""This declares how the lines of the Agent Client Protocol are recognised, named and cut."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

from hetero_lab._util.values import Object, as_object, as_text
from hetero_lab.wire.facts import (
    MAIN,
    Ending,
)
from hetero_lab.wire.kinds import unwrapped
from hetero_lab.wire.protocol import Agent, Lines, Words
from hetero_lab.wire.protocols import acp_updates as acp
from hetero_lab.wire.protocols import gemini, opencode
from hetero_lab.wire.protocols.claude import ClaudeReader
from hetero_lab.wire.protocols.codex import CodexReader
from hetero_lab.wire.protocols.jsonrpc import JsonRpcReader
from hetero_lab.wire.protocols.stepwise import texts

STOP_REASONS: dict[str, Ending] = {
    "end_turn": "completed",
    "max_tokens": "completed",
    "max_turn_requests": "max_turns",
    "refusal": "refused",
    "cancelled": "interrupted",
}
LOADS = ("session/load", "session/resume", "session/fork")
QUIET_UPDATES = """
    available_commands_update current_mode_update config_option_update session_info_update
    usage_update user_message_chunk notice compaction_update compaction_summary_chunk plan_update
    prompt_suggestions_update cursor_update subagent_update session_message session_message_chunk
    response_completed turn_completed
"""
_CLAUDE_TOOLS = ClaudeReader.words.enums["name"]


class AcpLines(JsonRpcReader):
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
            "method": f"""initialize authenticate {" ".join(LOADS)} session/new session/prompt
                session/cancel session/update session/request_permission $/cancel_request
                x.ai/session_notification _x.ai/session_notification cursor/ask_question
                cursor/create_plan""",
            "sessionUpdate": f"""{QUIET_UPDATES} agent_message_chunk agent_thought_chunk tool_call
                tool_call_update plan plan_removed""",
            "type": "text image content diff terminal active idle systemError",
            "kind": """read edit delete move search execute think fetch switch_mode other allow_once
                allow_always reject_once reject_always""",
            "status": "pending in_progress completed failed",
            "stopReason": f"{' '.join(STOP_REASONS)} tool_use",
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
            return method.startswith(("session/", "x.ai/", "_x.ai/", "cursor/"))
        result = as_object(message.get("result"))
        return "stopReason" in result or isinstance(result.get("protocolVersion"), int)

    @classmethod
    def agent(cls, meta: Object, values: Sequence[Object]) -> Agent:
        """ACP's adapter is never the one for the same agent's own protocol."""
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

    @cached_property
    def _addressed(self) -> acp.Decoder:
        return acp.Decoder()

    def addresses(self, values: Sequence[Object | None]) -> list[tuple[str | None, str | None]]:
        return [(None, None) if value is None else self._address(value) for value in values]

    def _address(self, value: Object) -> tuple[str, str | None]:
        for event in self._addressed.decode(unwrapped(value)):
            if isinstance(event, acp.Chunk):
                return event.scope, event.message_id
            if isinstance(event, acp.CallUpdate | acp.Plan | acp.Other):
                return (event.call if isinstance(event, acp.CallUpdate) else event).scope, None
        return MAIN, None
