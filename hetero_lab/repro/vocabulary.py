"""The allow-list: the words of the protocols, which say nothing about anyone's work."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


KEYS = _words("""
    Err Ok aborted action additionalDetails agentSessionId agentType agent_id agents agents_states
    agentsStates aggregatedOutput aggregated_output apiKeySource api_error api_error_params
    api_error_status api_error_type args arguments attempt cacheWriteInputTokens cache_creation
    cache_creation_input_tokens cache_read_input_tokens cache_write_input_tokens cachedInputTokens
    cached_input_tokens caller capabilities changes claude_code_version cliVersion code
    codexErrorInfo command commandActions compact_metadata completed container content contentItems
    content_block context_management createdAt cwd data delta description diff dir durationMs
    duration_api_ms duration_ms elapsed_time_seconds ephemeral_1h_input_tokens
    ephemeral_5m_input_tokens error error_status errors estimated_tokens estimated_tokens_delta
    event exitCode exit_code fast_mode_state five_hour heartbeat hook_event hook_id hook_name
    httpConnectionFailed httpStatusCode id index inference_geo initialModel input inputTokens
    input_tokens isError isReplay isSynthetic isUsingOverage is_api_error_message is_backgrounded
    is_error item itemId item_id items iterations jsonrpc kind last last_tool_name max_retries
    mcp_servers media_type memory_paths message method mimeType model modelUsage msg name num_turns
    outcome output outputTokens output_file output_style output_tokens output_tokens_details
    overageDisabledReason overageInUse overageStatus params parent_tool_use_id partial_json patch
    path permissionMode permission_denials phase plan plugins prompt qodercli_version queries query
    rateLimitType rate_limit_info reason reasoningOutputTokens reasoning_output_tokens
    receiverThreadIds receiver_thread_ids request request_id resetsAt response
    responseStreamConnectionFailed responseStreamDisconnected responseTooManyFailedAttempts result
    resume resumeSessionId retry_delay_ms role senderThreadId sender_thread_id server
    server_tool_use service_tier sessionID sessionId sessionUpdate session_id seven_day signal
    signature skills slash_commands source speed status stderr stdout step stop_details stop_reason
    stop_sequence structured_content subagent_type subtype success summary surpassedThreshold
    task_id task_type tasks terminal_reason text thinking thinking_tokens thread threadId thread_id
    timestamp tokenUsage tool toolCallId tool_input tool_name tool_use_id tool_use_result tool_uses
    tools total totalTokens total_cost_usd total_tokens trigger turn turnId type unifiedWindows
    update usage utilization uuid verifiedModel web_fetch_requests web_search_requests willRetry
""")
# Below these, and below any unknown key, the keys are the user's data too.
DATA_KEYS = _words("input arguments tool_input tool_use_result structured_content modelUsage")
# What `system/init` lists of the user's setup.
INVENTORIES = _words("agents capabilities mcp_servers plugins skills slash_commands tools")
# The parameters of the CLI's own tools that adapters read.
TOOL_KEYS = _words("""
    activeForm command content description file_path prompt run_in_background status subagent_type
    subject taskId todos
""")
ID_KEY = re.compile(r"(?:^|_)(?:id|uuid)s?$|[a-z]I[dD]s?$|^resume$")
ID_PREFIX = re.compile(r"(?:msg|toolu|srvtoolu|item|call|req)_")

_TOOLS = _words("""
    Agent AskUserQuestion Bash BashOutput Edit EnterPlanMode ExitPlanMode Glob Grep KillShell
    Monitor MultiEdit NotebookEdit Read ScheduleWakeup Skill Task TaskCreate TaskGet TaskList
    TaskOutput TaskStop TaskUpdate TodoWrite ToolSearch WebFetch WebSearch Write
""")
_ERRORS = _words("""
    api_error authentication_error authentication_failed billing_error connection_failed
    invalid_request invalid_request_error overloaded overloaded_error rate_limit rate_limit_error
    server_error unknown usage_limit_reached
""")
_STATUSES = _words("""
    allowed allowed_warning cancelled compacting completed connected declined deleted disabled error
    failed inProgress in_progress interrupted killed pending pending_init rejected requesting
    running stopped
""")
_TYPES = _words("""
    agentMessage agent_message assistant auth_status base64 collabAgentToolCall collab_tool_call
    commandExecution command_execution content_block_delta content_block_start content_block_stop
    control_cancel_request control_request control_response direct document dynamicToolCall error
    file-history-snapshot fileChange file_change image input_json_delta item.agent_message.delta
    item.command_execution.output_delta item.completed item.started item.updated keep_alive
    mcpToolCall mcp_tool_call message message_delta message_start message_stop ping
    prompt_suggestion rate_limit_event reasoning redacted_thinking result search server_tool_use
    session.configured session_configured signature_delta stream_event system text text_delta
    thinking thinking_delta thread.started todo_list tool_progress tool_reference tool_result
    tool_use tool_use_summary turn.completed turn.failed turn.started user userMessage webSearch
    web_search
""")
ENUMS = {
    "type": _TYPES | _ERRORS,
    "subtype": _words("""
        api_retry background_tasks_changed can_use_tool compact_boundary error_during_execution
        error_max_budget_usd error_max_turns hook_progress hook_response hook_started init
        permission_denied status success task_notification task_progress task_started task_updated
        thinking_tokens
    """),
    "method": _words("""
        account/rateLimits/updated error initialize initialized item/agentMessage/delta
        item/commandExecution/outputDelta item/completed item/fileChange/patchUpdated
        item/mcpToolCall/progress item/reasoning/summaryTextDelta item/reasoning/textDelta
        item/started session/update thread/start thread/started thread/status/changed
        thread/tokenUsage/updated turn/completed turn/plan/updated turn/start turn/started
    """),
    "agentType": _words("""
        amp claude-code claude-code-sdk codebuddy codex codex-app-server cursor grok-build kimi-code
        opencode pi qoder trae
    """),
    "args": _words("--resume app-server exec resume sdk-stream"),
    "codexErrorInfo": _words("""
        badRequest contextWindowExceeded cyberPolicy internalServerError serverOverloaded
        sessionBudgetExceeded unauthorized usageLimitExceeded
    """),
    "dir": _words("in out"),
    "jsonrpc": _words("2.0"),
    "kind": _words("add delete remove rename update"),
    "media_type": _words("application/pdf image/gif image/jpeg image/png image/webp"),
    "model": _words("<synthetic>"),
    "overageDisabledReason": _words("org_level_disabled out_of_credits"),
    "permissionMode": _words("acceptEdits bypassPermissions default plan"),
    "phase": _words("commentary final_answer"),
    "rateLimitType": _words("five_hour overage seven_day seven_day_opus seven_day_sonnet"),
    "reason": _words("interrupted"),
    "role": _words("assistant user"),
    "service_tier": _words("standard"),
    "signal": _words("SIGABRT SIGHUP SIGINT SIGKILL SIGSEGV SIGTERM"),
    "stop_reason": _words("end_turn max_tokens pause_turn refusal stop_sequence tool_use"),
    "subagent_type": _words("Explore Plan general-purpose"),
    "task_type": _words("local_agent local_bash"),
    "terminal_reason": _words("aborted_streaming aborted_tools api_error completed max_turns"),
    "tool": _words("close_agent send_input spawn_agent wait"),
    "trigger": _words("auto manual"),
    **dict.fromkeys(("status", "overageStatus"), _STATUSES),
    **dict.fromkeys(("error", "api_error", "api_error_type"), _ERRORS),
    **dict.fromkeys(("name", "tool_name", "last_tool_name", "tools"), _TOOLS),
}
_VERSION = re.compile(r"[0-9]{1,2}\.[0-9]{1,3}\.[0-9]{1,3}")
FORMS = {
    "claude_code_version": _VERSION,
    "cliVersion": _VERSION,
    "taskId": re.compile(r"[0-9]{1,3}"),  # results name it too: see STOCK_PHRASE
}
# Numbers that are codes or positions. They stay if they are small.
CODE_KEYS = _words("""
    api_error_status attempt code error_status exitCode exit_code httpStatusCode index max_retries
""")
LARGEST_CODE = 599
# Words that the CLIs write themselves, and that a mended adapter may go by.
STOCK_PHRASE = re.compile(
    r"\A(?:Reconnecting\.\.\.(?: [0-9]{1,2}/[0-9]{1,2}\b)?|API Error:(?: [45][0-9]{2}\b)?"
    r"|\[ede_diagnostic\]|\[Request interrupted by user(?: for tool use)?\]|mcp__"
    r"|Task #[0-9]{1,3} created successfully|Updated task #[0-9]{1,3}\b)"
    # Adapters tell failures apart by these, and each by other words of them.
    r"|You['’]ve hit your (?:usage |weekly |session |5-hour )?limit|\(not your usage limit\)"
    r"|Server is temporarily limiting requests|Unable to connect to API|Connection dropped"
    r"|Invalid API key|Not logged in|No conversation found with session ID"
    r"|stream disconnected before completion|exceeded retry limit"
    r"|\b(?:401 Unauthorized|429 Too Many Requests|529 Overloaded|ECONNRESET)\b"
    r"|^#[0-9]{1,3} \[(?:pending|in_progress|completed)\]",
    re.MULTILINE,
)
