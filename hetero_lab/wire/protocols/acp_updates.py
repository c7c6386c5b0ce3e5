"""This decodes ACP messages for the wire's reader, the app's vocabulary and LobeHub's host."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hetero_lab._util.values import Object, as_count, as_object, as_text, objects_in
from hetero_lab.wire.facts import MAIN, Todo, Usage, Voice
from hetero_lab.wire.protocols.bases import text_of, texts, todos_of

VOICES: dict[str, Voice] = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}


@dataclass(slots=True, eq=False)
class CallState:
    """This is a call with all of its partial updates so far merged."""

    id: str
    scope: str
    name: str | None = None
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    input: Any = None
    raw_output: Any = None
    content: list[Object] = field(default_factory=list)  # of its output, not its description
    terminal: list[str] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def output(self) -> str:
        """`rawOutput` comes first, as `content` is often a formatted copy of it."""
        raw = as_object(self.raw_output)
        inner = raw.get("formatted_output") or raw.get("output") or self.raw_output
        text = "".join(self.terminal) or text_of(inner) or self.display
        streams = (as_text(raw.get(key)) for key in ("content", "stdout", "stderr", "message"))
        return text or "\n".join(filter(None, streams))

    @property
    def display(self) -> str:
        return text_of(self.content)

    @property
    def attachments(self) -> tuple[str, ...]:
        """The kinds of the result's parts that are no text."""
        blocks = (as_object(part.get("content")) or part for part in self.content)
        return tuple(kind for block in blocks if (kind := block.get("type")) in ("image", "audio"))


class Opened(NamedTuple):
    """A session is ready for prompts. A loaded one may not repeat its id."""

    session_id: str | None
    model: str | None


class Chunk(NamedTuple):
    scope: str
    voice: Voice
    text: str
    message_id: str | None


class CallUpdate(NamedTuple):
    call: CallState
    is_new: bool
    ends: bool  # this update is the result; more can follow it
    update: Object


class Plan(NamedTuple):
    scope: str
    todos: list[Todo]


class Subagent(NamedTuple):
    """A child session stands in for the call that started it. `scope` is that call's id."""

    parent_scope: str
    scope: str
    title: str | None
    prompt: str | None


class Asked(NamedTuple):
    """The agent sends a request to its client."""

    id: Any
    method: str
    call_id: str | None
    params: Object


class Answered(NamedTuple):
    """The response to a prompt. `usage_of` reads its usage."""

    stop_reason: str
    result: Object


class Failed(NamedTuple):
    """An error response does not name its request."""

    code: int | None
    text: str  # the message, and the reason in `data`
    data: Object
    in_setup: bool  # no session is ready, so it cannot be a prompt's


class Other(NamedTuple):
    """Any other live update, such as `usage_update` or a vendor's own."""

    scope: str
    kind: str
    update: Object


class Replayed(NamedTuple):
    """This update belongs to an earlier run, or was already delivered."""


Event = Opened | Chunk | CallUpdate | Plan | Subagent | Asked | Answered | Failed | Other | Replayed


class Decoder:
    """One instance decodes the agent's messages of one process, in order."""

    def __init__(self, *, echoes_prompts: bool = True) -> None:
        """An app may echo the prompt. An agent sends user messages only to replay a history."""
        self._echoes_prompts = echoes_prompts
        self._calls: dict[str, CallState] = {}
        self.is_loading = False  # `session/load` replays the history before its response
        self._may_sign_in = False
        self._sessions: dict[str | None, str] = {}  # the scope of each
        self._announced: dict[str | None, tuple[str, str | None]] = {}  # parent scope and title
        self._event_ids: set[str] = set()
        self._plans: dict[tuple[str, str | None], list[Todo]] = {}

    def decode(self, message: Object) -> Sequence[Event]:
        method, params = message.get("method"), as_object(message.get("params"))
        if isinstance(method, str):
            if "id" in message:
                return [Asked(message["id"], method, call_asked_about(params), params)]
            return self.notification(params)
        error = message.get("error")
        result = as_object(message.get("result"))
        return self.response(result, as_object(error) if error else None) if "id" in message else ()

    def notification(self, params: Object) -> Sequence[Event]:
        update = as_object(params.get("update"))
        kind = update.get("sessionUpdate")
        if not isinstance(kind, str):
            return ()
        session = as_text(params.get("sessionId"))
        self._may_sign_in = False
        if kind == "user_message_chunk" and (self._sessions or not self._echoes_prompts):
            self.is_loading |= session not in self._sessions and session not in self._announced
        has_meta = "_meta" in params or "_meta" in update
        if self.is_loading or (has_meta and self._is_repeat(params)):
            self._sessions.setdefault(session, MAIN)
            return [Replayed()]
        if session in self._announced and (kind in VOICES or kind.startswith("tool_call")):
            child = self._adopt(session, None, None)  # no message has named its call
            return [child, *self._update(child.scope, kind, update)]
        return self._update(self._sessions.get(session, MAIN), kind, update)

    def _is_repeat(self, params: Object) -> bool:
        event_id = as_text(as_object(params.get("_meta")).get("eventId"))
        is_repeat = event_id in self._event_ids or is_marked_as_replay(params)
        if event_id:
            self._event_ids.add(event_id)
        return is_repeat

    def response(
        self, result: Object, error: Object | None, method: str | None = None
    ) -> Sequence[Event]:
        """`method` is that of the client's request, if the client's half was recorded."""
        may_sign_in, self._may_sign_in = self._may_sign_in and result.keys() <= {"_meta"}, False
        is_other_setup = "sessions" in result or (
            method == "authenticate" if method else may_sign_in
        )
        if error is not None:
            in_setup = method != "session/prompt" if method else self.is_loading
            data = as_object(error.get("data"))
            reason = as_text(error.get("data")) or as_text(data.get("details"))
            text = ": ".join(filter(None, (as_text(error.get("message")), reason)))
            return [Failed(as_count(error.get("code")), text, data, in_setup)]
        if "protocolVersion" in result:
            self.is_loading, self._may_sign_in = True, bool(result.get("authMethods"))
        elif reason := as_text(result.get("stopReason")):
            self.is_loading = False
            return [Answered(reason, result)]
        elif "sessionId" in result or (self.is_loading and not is_other_setup):
            self.is_loading = False
            if session := as_text(result.get("sessionId")):
                self._sessions[session] = MAIN
            return [Opened(session or next(reversed(self._sessions), None), model_of(result))]
        return ()

    def _update(self, scope: str, kind: str, update: Object) -> Sequence[Event]:
        if "_meta" in update:
            claude = as_object(as_object(update["_meta"]).get("claudeCode"))
            scope = as_text(claude.get("parentToolUseId")) or scope
        if voice := VOICES.get(kind):
            text = text_of(update.get("content"))
            return [Chunk(scope, voice, text, as_text(update.get("messageId")))]
        if kind in ("tool_call", "tool_call_update") and as_text(update.get("toolCallId")):
            return [self._merge(scope, update)]
        if kind in ("plan", "plan_update", "plan_removed"):
            plan = as_object(update.get("plan")) or update
            if plan.get("type") != "markdown":
                self._plans[scope, as_text(plan.get("planId"))] = todos_of(plan.get("entries"))
                lists = (todos for (owner, _), todos in self._plans.items() if owner == scope)
                return [Plan(scope, [todo for todos in lists for todo in todos])]
        elif kind == "subagent_update" and as_text(update.get("sessionId")) not in self._sessions:
            child = as_text(update.get("sessionId"))
            self._announced.setdefault(child, (scope, as_text(update.get("title"))))
        elif (child := as_text(update.get("recipientSessionId"))) and child in self._announced:
            # The first message to a child has the id of the call that started it.
            call_id = (as_text(update.get("messageId")) or "").partition(":")[0]
            return [self._adopt(child, call_id, text_of(update.get("content")) or None)]
        return [Other(scope, kind, update)]

    def scope_of(self, session: Any) -> str:
        return self._sessions.get(as_text(session), MAIN)

    def _adopt(self, session: str | None, call_id: str | None, prompt: str | None) -> Subagent:
        parent, title = self._announced.pop(session)
        scope = self._sessions[session] = call_id or session or "subagent"
        return Subagent(parent, scope, title, prompt)

    def _merge(self, scope: str, update: Object) -> CallUpdate:
        call_id, status = update["toolCallId"], as_text(update.get("status"))
        call = self._calls.get(call_id)
        is_opening = update["sessionUpdate"] == "tool_call"
        # Some agents open a call twice, so only an id whose call has ended is used anew.
        is_new = call is None or (is_opening and call.has_ended and status != call.status)
        if call is None or is_new:
            call = self._calls[call_id] = CallState(call_id, scope)
        had_ended, meta = call.has_ended, as_object(update.get("_meta"))
        named = update.get("name") or (meta and as_object(meta.get("claudeCode")).get("toolName"))
        call.name = as_text(named) or call.name
        call.title = as_text(update.get("title")) or call.title
        call.kind = as_text(update.get("kind")) or call.kind
        if status and (not had_ended or status in ("completed", "failed")):
            call.status = status
        if (arguments := update.get("rawInput", update.get("parameters"))) is not None:
            call.input = arguments
        if (output := update.get("rawOutput", update.get("output"))) is not None:
            call.raw_output = output
        is_running = call.status != "pending" and not is_opening
        if isinstance(update.get("content"), list) and (call.has_ended or is_running):
            call.content = objects_in(update["content"])
        if piece := meta.get("terminal_output_delta") or meta.get("terminal_output"):
            call.terminal += texts(as_object(piece).get("data"))
        return CallUpdate(call, is_new, call.has_ended and not had_ended, update)


def is_marked_as_replay(params: Object) -> bool:
    """Grok marks its replays, on the notification or on the update."""
    meta = as_object(params.get("update")).get("_meta")
    return as_object(params.get("_meta")).get("isReplay", as_object(meta).get("isReplay")) is True


def call_asked_about(params: Object) -> str | None:
    return as_text((as_object(params.get("toolCall")) or params).get("toolCallId"))


def model_of(result: Object) -> str | None:
    """Return the model that a session's response or a `config_option_update` names."""
    for option in objects_in(result.get("configOptions")):
        if "model" in (option.get("category"), option.get("id")):
            return as_text(option.get("currentValue"))
    return as_text(as_object(result.get("models")).get("currentModelId"))


def usage_of(
    line: int, holder: Object, *, input_has_cache: bool = False, thoughts_apart: bool = False
) -> Usage | None:
    """Agents disagree on what input and output include. The total often shows it."""
    usage = as_object(holder.get("usage") or as_object(holder.get("_meta")).get("usage"))
    counts = {key.replace("_", "").lower(): as_count(value) for key, value in usage.items()}
    given, output = counts.get("inputtokens"), counts.get("outputtokens")
    if given is None or output is None:
        return None
    read = counts.get("cachedreadtokens", counts.get("cachereadinputtokens"))
    written = counts.get("cachedwritetokens", counts.get("cachecreationinputtokens"))
    thoughts = counts.get("thoughttokens", counts.get("reasoningtokens"))
    if not input_has_cache and counts.get("totaltokens") != given + output:
        given += (read or 0) + (written or 0)
    if thoughts and (thoughts_apart or counts.get("totaltokens") == given + output + thoughts):
        output += thoughts
    return Usage(line, given, output, read, written, thoughts)
