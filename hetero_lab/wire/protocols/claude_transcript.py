"""This reads the transcripts that Claude Code keeps in its `projects` folder."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import ClassVar

from hetero_lab._util.values import Object, as_count, as_object, as_text, objects_in
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import MAIN, Ending, Incident, Step, Terminal
from hetero_lab.wire.outcome import status_in
from hetero_lab.wire.protocols.bases import TranscriptReader
from hetero_lab.wire.protocols.claude import ClaudeReader
from hetero_lab.wire.protocols.claude_lines import text_of
from hetero_lab.wire.protocols.claude_turns import usage_of
from hetero_lab.wire.reader import WireReader

_BOOKKEEPING = """
    agent-name ai-title api-request api-request-blob api-request-route api-request-shape atis-latch
    attachment call-started cost-state custom-title file-history-snapshot last-prompt mode
    permission-mode progress queue-operation summary tools-used
"""
_OTHER_TYPES = frozenset(_BOOKKEEPING.split())
_LOCAL_INPUT = ("<command-", "<local-command-", "<bash-")  # the model need not answer these
_STOPS: dict[str | None, Ending | None] = {
    "tool_use": None,
    "pause_turn": None,
    "refusal": "refused",
    "model_context_window_exceeded": "too_long",
}
_STDOUT = ClaudeReader.words
_WORDS = _STDOUT._replace(
    keys=_STDOUT.keys
    + """
        agentId apiErrorStatus apiErrorType attachment compactMetadata formatted isApiErrorMessage
        isCompactSummary isMeta isSidechain leafUuid level logicalParentUuid maxRetries messageId
        operation parentUuid preTokens promptId requestId retryAttempt sessionId snapshot
        toolUseResult totalCostUSD version
    """,
    data_keys=_STDOUT.data_keys + " toolUseResult attachment snapshot",
    tool_keys=_STDOUT.tool_keys + " agentId",
    code_keys=_STDOUT.code_keys + " apiErrorStatus maxRetries retryAttempt status",
    enums={
        **_STDOUT.enums,
        "type": _STDOUT.enums["type"] + _BOOKKEEPING,
        "subtype": _STDOUT.enums["subtype"] + " api_error",
        "apiErrorType": _STDOUT.enums["error"],
        "operation": "dequeue enqueue",
    },
    forms={**_STDOUT.forms, "version": _STDOUT.forms["claude_code_version"]},
    phrases=(*_STDOUT.phrases, r"\A<(?:task-notification|command-\w+|bash-\w+)>"),
)


class ClaudeTranscriptReader(TranscriptReader, ClaudeReader):
    """Its messages are those of stdout. It has no `init` and no `result`, but has the prompts."""

    agent_types = ("claude-code-transcript",)
    words = _WORDS
    opening_kinds = ()
    terminal_start = ""
    hints: ClassVar[Mapping[str, str]] = {
        **{code: ClaudeReader.hints[code] for code in ("step-extra", "tool-result-lost")},
        "usage-wrong": "Every line of a message repeats its usage. Take the last line's alone.",
        "subagent-leak": "A line with isSidechain belongs to the subagent that agentId names.",
        "ending-wrong": "There is no result record. A failure is a message with isApiErrorMessage.",
    }

    @classmethod
    def fits(cls, value: Object) -> bool:
        if "parentUuid" in value:
            return "type" in value
        is_tied = "sessionId" in value or "leafUuid" in value or "isSnapshotUpdate" in value
        return is_tied and as_text(value.get("type")) in _OTHER_TYPES

    @classmethod
    def label(cls, value: Object) -> str:
        attached = as_text(as_object(value.get("attachment")).get("type"))
        return f"attachment/{attached}" if attached else super().label(value)

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._scopes: dict[str, str] = {}  # by agent id
        self._spawns: defaultdict[str, deque[str]] = defaultdict(deque)  # calls, by their prompt
        self._claimed: set[str] = set()  # calls whose subagent is known
        self._seen: set[str] = set()
        self._local_input: tuple[int, str] | None = None
        self._calling: Step | None = None  # the latest main message that holds a call
        self._turns_priced = 0

    def addresses(self, values: Sequence[Object | None]) -> list[tuple[str | None, str | None]]:
        return [
            (None, None)
            if value is None
            else (self._scopes.get(_agent_of(value), MAIN), self._address(value)[1])
            for value in values
        ]

    def _on_event(self, line: int, value: Object) -> bool | None:
        facts, kind, scope = self._facts, as_text(value.get("type")), self._scope_of(value)
        if scope == MAIN:
            self._last_main_line = line
            facts.cli_session = as_text(value.get("sessionId")) or facts.cli_session
            facts.cli_version = facts.cli_version or as_text(value.get("version"))
        if uuid := as_text(value.get("uuid")):
            if uuid in self._seen:
                return None
            self._seen.add(uuid)
        if kind == "assistant":
            self._on_reply(line, value | {"parent_tool_use_id": scope}, scope)
        elif kind == "user":
            details = value.get("toolUseResult")
            self._on_user(line, value | {"parent_tool_use_id": scope, "tool_use_result": details})
            self._note_subagent(value, as_text(as_object(details).get("agentId")))
        elif kind == "system":
            self._on_note(line, value, scope)
        elif kind == "cost-state":
            self._on_cost(value)
        elif kind not in _OTHER_TYPES:
            self._unknown(line, value)
        return None

    def _scope_of(self, value: Object) -> str:
        if not (agent := _agent_of(value)):
            return MAIN
        if agent not in self._scopes:
            # No result names this subagent, as after a kill. Its first line is the call's prompt.
            calls = self._spawns[text_of(value)]
            while calls and calls[0] in self._claimed:
                calls.popleft()
            unowned = f"agent-{agent}" if self._last_main_line else MAIN  # else it was loaded alone
            self._scopes[agent] = calls.popleft() if calls else unowned
        return self._scopes[agent]

    def _note_subagent(self, result: Object, agent: str | None) -> None:
        for block in objects_in(as_object(result.get("message")).get("content")) if agent else ():
            if agent and (call_id := as_text(block.get("tool_use_id"))):
                self._scopes.setdefault(agent, call_id)
                self._claimed.add(call_id)

    def _on_tool_use(self, call_id: str, block: Object, step: Step, line: int) -> None:
        super()._on_tool_use(call_id, block, step, line)
        if step.scope == MAIN and block.get("type") == "tool_use":
            self._calling = step
        prompt = as_text(as_object(block.get("input")).get("prompt"))
        if prompt and self._facts.calls[call_id].subagent is not None:
            self._spawns[prompt].append(call_id)

    def _on_reply(self, line: int, value: Object, scope: str) -> None:
        message = as_object(value.get("message"))
        is_error = bool(value.get("isApiErrorMessage") or value.get("error"))
        if message.get("model") == "<synthetic>" and not is_error:  # "No response requested."
            self._facts.remarks.append(Incident(line, text_of(value)))
            return
        if scope == MAIN:
            if self._local_input:
                self._begin_prompt(*self._local_input)
            self._reopen_turn()
        self._on_assistant(line, value | {"is_api_error_message": is_error})
        step = self._by_message.get((scope, as_text(message.get("id")))) or self._latest[scope]
        if not is_error:
            step.usage = usage_of(line, message.get("usage"))
            step.echoed_output_tokens = None  # unlike on stdout, the last line's figure is final
        if scope != MAIN:
            return
        text, stop = text_of(value), as_text(message.get("stop_reason"))
        if is_error:
            status = as_count(value.get("apiErrorStatus")) or status_in(text)
            ending = _STOPS.get(stop) or self._cause({}, text, status)
            self._end_turn(Terminal(line, ending, text, status=status))
        elif self._calling is not step and (stop or text):  # older versions give no stop reason
            end = _STOPS.get(stop, "completed")
            if end:
                self._end_turn(Terminal(line, end, "" if end == "completed" else stop or ""))

    def _on_user_text(self, line: int, value: Object) -> None:
        if value.get("isMeta") or value.get("isCompactSummary"):
            return
        self._stop_requested = False
        super()._on_user_text(line, value)
        text = text_of(value)
        if self._stop_requested:
            self._reopen_turn()
            self._end_turn(Terminal(line, "interrupted", text))
        elif not text.startswith(_LOCAL_INPUT):
            self._begin_prompt(line, text)
        elif text.startswith("<command-"):
            self._local_input = line, text

    def _begin_prompt(self, line: int, text: str) -> None:
        if text.startswith("<task-notification>"):
            self._begin_turn(line, "task")
        else:
            self._begin_turn(line, "prompt", text)
        self._local_input = self._answer_step = None

    def _on_note(self, line: int, value: Object, scope: str) -> None:
        if value.get("subtype") == "compact_boundary":
            before = as_count(as_object(value.get("compactMetadata")).get("preTokens"))
            self._note_compaction(line, before)
        elif value.get("subtype") == "api_error" and scope == MAIN:
            error = as_object(value.get("error"))
            said = error.get("formatted") or error.get("status") or "unknown cause"
            self._facts.retries.append(Incident(line, f"api_error ({said})"))
        elif text := as_text(value.get("content")):
            self._facts.remarks.append(Incident(line, text))

    def _on_cost(self, value: Object) -> None:
        """The total is written at exit, so a turn has a cost only if its process had no other."""
        turns = self._facts.turns
        cost = self._own_cost({"total_cost_usd": value.get("totalCostUSD")})
        if len(turns) == self._turns_priced + 1 and (terminal := turns[-1].terminal):
            turns[-1].terminal = terminal._replace(cost_usd=cost)
        self._turns_priced = len(turns)


def _agent_of(value: Object) -> str:
    return as_text(value.get("agentId")) or ("unnamed" if value.get("isSidechain") else "")
