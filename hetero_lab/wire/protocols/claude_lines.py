"""These helpers give the kind, scope, dependencies and text of one line of Claude Code."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from hetero_lab._util.values import Object, as_object, as_text, objects_in
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN
from hetero_lab.wire.kinds import kind_of
from hetero_lab.wire.protocol import Fragment, Lines, Words
from hetero_lab.wire.reader import WireReader, text_and_attachments

MAIN_TYPES = ("system", "assistant", "user", "result", "stream_event", "rate_limit_event")
CONTROL_TYPES = ("control_request", "control_response", "control_cancel_request")
OTHER_TYPES = (
    *("tool_progress", "tool_use_summary", "auth_status", "keep_alive", "prompt_suggestion"),
    *("file-history-snapshot", "active_goal", "conversation_reset", "command_lifecycle"),
)
_SUBTYPES = """
    api_retry background_tasks_changed commands_changed compact_boundary control_request_progress
    elicitation_complete files_persisted hook_progress hook_response hook_started informational init
    local_command_output memory_recall mirror_error model_refusal_fallback model_refusal_no_fallback
    notification permission_denied plugin_install session_state_changed session_writes_lost status
    task_notification task_progress task_started task_updated thinking_tokens worker_shutting_down
"""
SUBTYPES = frozenset(_SUBTYPES.split())
CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
OTHER_BLOCKS = ("redacted_thinking", "container_upload", "mcp_tool_listing")

_TOOLS = """
    Agent AskUserQuestion Bash BashOutput Edit EnterPlanMode ExitPlanMode Glob Grep KillShell
    Monitor MultiEdit NotebookEdit Read ScheduleWakeup Skill StructuredOutput Task TaskCreate
    TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoWrite ToolSearch WebFetch WebSearch Write
"""
_ERRORS = """
    account_on_hold api_error authentication_error authentication_failed billing_error
    cloud_credential_error connection_failed invalid_request invalid_request_error max_output_tokens
    model_not_found oauth_org_not_allowed overloaded overloaded_error rate_limit rate_limit_error
    server_error unknown usage_limit_reached verification_required
"""
_STATUSES = """
    allowed allowed_warning compacting completed connected deleted disabled error failed in_progress
    killed needs-auth pending rejected requesting running stopped
"""
_WORDS = Words(
    keys="""
        aborted action agent_id agents apiKeySource api_error api_error_params api_error_status
        api_error_type attempt behavior cache_creation cache_creation_input_tokens
        cache_read_input_tokens caller capabilities claude_code_version compact_error
        compact_metadata compact_result container content content_block context_management cwd data
        deferred_tool_use delta description duration_api_ms duration_ms elapsed_time_seconds
        ephemeral_1h_input_tokens ephemeral_5m_input_tokens error errorCode error_status errors
        estimated_tokens estimated_tokens_delta event exit_code fallback_model fast_mode_state
        five_hour heartbeat hook_event hook_id hook_name id index inference_geo input input_tokens
        isReplay isSynthetic isUsingOverage is_api_error_message is_backgrounded is_error iterations
        key kind last_tool_name local_command max_retries mcp_servers media_type memory_paths
        message model modelUsage name num_turns origin original_model outcome output output_file
        output_style output_tokens output_tokens_details overageDisabledReason overageInUse
        overageStatus parent_tool_use_id partial_json patch path permissionMode permission_denials
        plugins pre_tokens prompt qodercli_version rateLimitType rate_limit_info reason request
        request_id resetsAt response result retracted_message_uuids retry_delay_ms role
        server_tool_use service_tier session_id seven_day signature skills slash_commands source
        speed startup_failure_reason state status stderr stdout stop_details stop_reason
        stop_sequence structured_output subagent_type subtype summary supersedes surpassedThreshold
        task_id task_type tasks terminal_reason text thinking thinking_tokens timestamp tool_input
        tool_name tool_use_id tool_use_result tool_uses tools total_cost_usd total_tokens trigger
        type unifiedWindows usage usage_limit utilization uuid web_fetch_requests
        web_search_requests
    """,
    data_keys="input tool_input tool_use_result structured_output modelUsage",
    tool_keys="""
        activeForm command content description file_path prompt run_in_background status
        subagent_type subject taskId todos
    """,
    code_keys="api_error_status attempt error_status exit_code index max_retries",
    inventories="agents capabilities mcp_servers plugins skills slash_commands tools",
    enums={
        "type": " ".join((*MAIN_TYPES, *CONTROL_TYPES, *OTHER_TYPES, *CALL_BLOCKS, *OTHER_BLOCKS))
        + _ERRORS
        + """
            advisor_result advisor_tool_result base64 bash_code_execution_tool_result
            code_execution_tool_result compaction content_block_delta content_block_start
            content_block_stop direct document error fallback image input_json_delta mcp_tool_result
            message message_delta message_start message_stop ping signature_delta text text_delta
            text_editor_code_execution_tool_result thinking thinking_delta tool_reference
            tool_result tool_search_tool_result web_fetch_tool_result web_search_result
            web_search_tool_result web_search_tool_result_error
        """,
        "subtype": _SUBTYPES
        + """
            can_use_tool elicitation error error_during_execution error_max_budget_usd
            error_max_structured_output_retries error_max_turns hook_callback initialize interrupt
            mcp_message request_user_dialog success
        """,
        "args": "--json-schema --resume sdk-stream",
        "behavior": "allow deny",
        "compact_result": "failed success",
        "errorCode": "credits_required",
        "key": "stop-hook-error",
        "kind": "human task-notification",
        "media_type": "application/pdf image/gif image/jpeg image/png image/webp",
        "model": "<synthetic>",
        "outcome": "cancelled error success",
        "overageDisabledReason": "org_level_disabled out_of_credits",
        "permissionMode": "acceptEdits bypassPermissions default plan",
        "rateLimitType": "five_hour overage seven_day seven_day_opus seven_day_sonnet",
        "role": "assistant user",
        "service_tier": "standard",
        "startup_failure_reason": """
            gateway_access_denied gateway_signin_required org_pin_api_key_conflict org_pin_mismatch
            org_signin_ended resume_target_not_found
        """,
        "state": "idle requires_action running",
        "stop_reason": """
            end_turn max_tokens model_context_window_exceeded pause_turn refusal stop_sequence
            tool_deferred tool_use
        """,
        "subagent_type": "Explore Plan general-purpose",
        "task_type": "local_agent local_bash",
        "terminal_reason": """
            aborted_streaming aborted_tools api_error blocking_limit budget_exhausted completed
            five_hour_line_reached hook_stopped image_error malformed_tool_use_exhausted max_turns
            model_error prompt_too_long rapid_refill_breaker stop_hook_prevented
            structured_output_retry_exhausted tool_deferred tool_deferred_unavailable
        """,
        "trigger": "auto manual refusal",
        **dict.fromkeys(("status", "overageStatus"), _STATUSES),
        **dict.fromkeys(("error", "api_error", "api_error_type"), _ERRORS),
        **dict.fromkeys(("name", "tool_name", "last_tool_name", "tools"), _TOOLS),
    },
    forms={
        "claude_code_version": r"[0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,3}",
        "taskId": r"[0-9]{1,3}",  # results name it too
    },
    phrases=(
        r"\A(?:API Error:(?: [45][0-9]{2}\b)?|\[ede_diagnostic\]|mcp__)",
        r"\A(?:\[Request interrupted by user(?: for tool use)?\]|<local-command-std(?:out|err)>)",
        r"\A(?:Task #[0-9]{1,3} created successfully|Updated task #[0-9]{1,3}\b)",
        r"(?m:^#[0-9]{1,3} \[(?:pending|in_progress|completed)\])",
        r"You['’]ve hit your (?:usage |weekly |session |5-hour )?limit|\(not your usage limit\)",
        r"Server is temporarily limiting requests|Unable to connect to API|Connection dropped",
        r"Invalid API key|Not logged in|No conversation found with session ID|Prompt is too long",
        r"usage credits|\b(?:529 Overloaded|ECONNRESET)\b",
    ),
)


class ClaudeLines(WireReader):
    words: ClassVar[Words] = _WORDS
    opening_kinds: ClassVar[tuple[str, ...]] = ("system/init",)
    # In recent versions `type` comes late in a result, so its first keys tell it too.
    terminal_start = r'"type": ?"result"|^\W*(?:is_error|stop_reason|duration_\w+|total_cost_usd)"'
    hints: ClassVar[Mapping[str, str]] = {
        "step-extra": "Each content block is a line of its own, and a tool result can sit between "
        "two blocks of one message. Open a step only when message.id changes.",
        "text-duplicated": "Keep what the deltas said under their message.id.",
        "subagent-leak": "An assistant or user line with parent_tool_use_id is that subagent's.",
        "tool-call-lost": "Calls are tool_use, server_tool_use and mcp_tool_use blocks.",
        "tool-result-lost": "Results are blocks of user lines, out of call order. The result of "
        "a server-side tool is a block of an assistant line.",
        "tool-result-empty": "Content can be a list of blocks, and not all have text: handle "
        "image and tool_reference.",
        "tool-outcome-wrong": "is_error may be absent, false or true.",
        "usage-wrong": "usage on assistant lines is a placeholder from the start of the message. "
        "The true figures are on message_delta, and for the whole turn on the result.",
        "ending-wrong": "A failed result can have subtype 'success', so read is_error. A stop has "
        "is_error too: tell it by terminal_reason (aborted_streaming, aborted_tools).",
        "ending-contradicts": "Do not branch on one field alone: API failures say subtype "
        "'success', and a stop exits 0.",
        "message-abandoned": "A dropped stream still gets a message_stop. Only a message_delta "
        "with a stop_reason completes a message; a retry says the text again.",
    }

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._addressed: dict[str, str | None] = {}

    @classmethod
    def label(cls, value: Object) -> str:
        kind = cls.delta_kind(value) or kind_of(value).removeprefix("stream_event/")
        blocks = objects_in(as_object(value.get("message")).get("content"))
        blocks = blocks or objects_in([as_object(value.get("event")).get("content_block")])
        body = as_object(value.get("request"))
        detail = as_text(blocks[0].get("type") if blocks else body.get("subtype"))
        return f"{kind}/{detail}" if detail else kind

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        event = value.get("event")
        if type(event) is dict:
            delta = event.get("delta")
            return as_text(delta.get("type")) if type(delta) is dict else None
        # A count follows each thinking delta, and would break up their row.
        is_count = previous == "thinking_delta" and value.get("subtype") == "thinking_tokens"
        return previous if is_count else None

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        """A streamed message needs its start, and its start needs the line that completes it."""
        start = None
        for line, value in lines:
            kind = kind_of(value)
            if kind == "stream_event/message_start":
                start = line
            elif start and kind.startswith("stream_event/"):
                yield line, start
                if kind == "stream_event/message_delta":
                    yield start, line

    @classmethod
    def calls_named(cls, value: Object) -> list[str]:
        request = as_object(value.get("request"))
        ids = (value.get("parent_tool_use_id"), (request or value).get("tool_use_id"))
        return list(filter(None, map(as_text, ids)))

    @classmethod
    def input_deltas(cls, lines: Lines) -> list[list[Fragment]]:
        groups: list[list[Fragment]] = []
        growing: dict[str, list[Fragment]] = {}
        for line, value in lines:
            event = as_object(value.get("event"))
            block, delta = repr(event.get("index")), as_object(event.get("delta"))
            if event.get("type") == "message_start":
                growing.clear()
            elif event.get("type") in ("content_block_start", "content_block_stop"):
                growing.pop(block, None)
            elif isinstance(delta.get("partial_json"), str):
                if block not in growing:
                    groups.append(growing.setdefault(block, []))
                growing[block].append(Fragment(line, delta, "partial_json"))
        return groups

    @classmethod
    def state_lines(cls, lines: Lines) -> list[int]:
        return [line for line, value in lines if value.get("type") == "rate_limit_event"][-1:]

    def _address(self, value: Object) -> tuple[str, str | None]:
        kind = value.get("type")
        if kind == "stream_event":
            scope, event = scope_of(value), as_object(value.get("event"))
            if event.get("type") == "message_start":
                self._addressed[scope] = as_text(as_object(event.get("message")).get("id"))
            return scope, self._addressed.get(scope)
        if kind == "assistant":
            return scope_of(value), as_text(as_object(value.get("message")).get("id"))
        # The heartbeats of a slow call name it as their parent, although it is no subagent.
        return (MAIN if kind == "tool_progress" else scope_of(value)), None


def scope_of(value: Object) -> str:
    return as_text(value.get("parent_tool_use_id")) or MAIN


def text_of(value: Object) -> str:
    """Return the text of the message in a user or assistant line."""
    return text_and_attachments(as_object(value.get("message")).get("content"))[0]
