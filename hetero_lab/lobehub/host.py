"""LobeHub does more around an adapter than pass lines on. This does the same for any adapter."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hetero_lab._util.javascript import at_path, truthy
from hetero_lab._util.values import Object, as_object, as_text, objects_in
from hetero_lab.adapters.contract import AdapterRun, AdapterSource, Instance, Order, Output, Spawn
from hetero_lab.adapters.spies import ReadLog, Reads
from hetero_lab.lobehub.adapters.codex_steps import app_server_usage, exec_usage
from hetero_lab.wire.protocols import acp_updates as acp
from hetero_lab.wire.protocols.codex import USAGE_KEYS

_Input = tuple[Any, int | None]  # for `adapt`, with the line behind it


def start(
    source: AdapterSource, spawn: Spawn, read_log: ReadLog | None = None
) -> AdapterRun | None:
    """Drive an adapter as LobeHub does. None if the source has no adapter for this agent."""
    transport = _TRANSPORTS.get(spawn.adapter_type, _PlainRun)
    order = Order(spawn, Output(), None, read_log)
    if transport is _AppServerRun:
        model = as_text(spawn.meta.get("model"))
        order = order._replace(initial_model=model, initial_cumulative_usage=_baseline(spawn))
    first = source.instance(order)
    return transport(order, first, source) if first else None


def is_plain(spawn: Spawn) -> bool:
    """Whether one adapter gets every line unchanged, and the host adds nothing."""
    return spawn.adapter_type not in _TRANSPORTS


def _baseline(spawn: Spawn) -> Object | None:
    """The usage of a resumed Codex thread before this run, in LobeHub's form."""
    usage = spawn.earlier_usage
    return (usage and exec_usage(dict(zip(USAGE_KEYS, usage[1:], strict=True)))) or None


class _PlainRun:
    def __init__(self, order: Order, first: Instance, source: AdapterSource) -> None:
        self.output = order.output
        self._order, self._instance, self._source = order, first, source
        self._begin(order.spawn)

    def _begin(self, spawn: Spawn) -> None:
        pass

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        self._instance.feed(values, lines)

    def finish(self) -> None:
        self._instance.finish(validate=self._order.spawn.exit().code == 0)

    def _pass_on(self, inputs: Sequence[_Input]) -> None:
        self._instance.feed([value for value, _ in inputs], [line for _, line in inputs])

    def _add(self, kind: str, data: Object, line: int | None = None) -> None:
        self.output.events.append({"type": kind, "stepIndex": 0, "data": data})
        self.output.lines.append(line)


class _CodexRun(_PlainRun):
    """Codex prints neither its model nor its earlier usage, so the host tells the adapter."""

    def _begin(self, spawn: Spawn) -> None:
        verified = spawn.verified_model
        configured = spawn.meta.get("model") or verified.get("initialModel")
        confirmed = verified.get("verifiedModel") or spawn.meta.get("verifiedModel")
        models = dict.fromkeys(filter(None, map(as_text, (configured, confirmed))))
        told: list[Object] = [{"model": model} for model in models]
        if baseline := _baseline(spawn):
            told[:1] = [(told[0] if told else {}) | {"initialCumulativeUsage": baseline}]
        self._pass_on([({"type": "session_configured", **facts}, None) for facts in told])


class _SdkRun(_PlainRun):
    """The SDK can print many results, so the run ends when the transport closes."""

    _failed = False

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        self._watch_for_error(partial(super().feed, values, lines))

    def finish(self) -> None:
        self._watch_for_error(super().finish)
        if not self._failed:
            self._add("agent_runtime_end", {"reason": "complete", "transport": "claude-sdk"})

    def _watch_for_error(self, work: Callable[[], None]) -> None:
        before = len(self.output.events)
        work()
        self._failed |= any(event.get("type") == "error" for event in self.output.events[before:])


class _AppServerRun(_PlainRun):
    """One adapter per turn, fed the notifications of that turn alone."""

    _thread: str | None = None
    _turn: str | None = None
    _turn_is_over = False

    def _begin(self, spawn: Spawn) -> None:
        self._announced: dict[str | None, Object] = {}
        self._refusal: tuple[Object, int] | None = None  # an error response, until a turn starts

    def finish(self) -> None:
        """The adapter sees no responses, so the host reports a request that was refused."""
        self._instance.finish()
        if self._refusal:
            error, line = self._refusal
            self._add("error", {"message": error.get("message")}, line)

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        passed: list[Any] = []
        passed_lines: list[int] = []
        for value, line in zip(values, lines, strict=True):
            error = as_object(value).get("error")
            if isinstance(error, dict) and (self._turn_is_over or not self._turn):
                self._refusal = (error, line)
            if not self._is_for_thread(value):
                continue
            method, params = value["method"], value["params"]
            is_edge = method in ("turn/started", "turn/completed")
            turn = as_text(at_path(params, "turn.id") if is_edge else params.get("turnId"))
            if method == "turn/started" and self._turn_is_over:
                self._instance.feed(passed, passed_lines)
                passed, passed_lines = [], []
                self._next_turn()
            if method == "turn/started":
                self._turn, self._refusal = self._turn or turn, None
            if not (turn and self._turn and turn != self._turn):
                passed.append(value)
                passed_lines.append(line)
                self._turn_is_over |= _ends_turn(method, params)
                if method == "thread/tokenUsage/updated":  # it is the next turn's baseline
                    total = app_server_usage(at_path(params, "tokenUsage.total")) or None
                    self._order = self._order._replace(initial_cumulative_usage=total)
        self._instance.feed(passed, passed_lines)

    def _is_for_thread(self, value: Any) -> bool:
        """The host's thread is the first that works, and is no child or helper of another."""
        message = as_object(value)
        params = message.get("params")
        if not self._thread and (told := as_object(params or message.get("result")).get("thread")):
            self._announced[as_text(as_object(told).get("id"))] = as_object(told)
        if "id" in message or not as_text(message.get("method")) or not isinstance(params, dict):
            return False
        thread = as_text(params.get("threadId"))
        if self._thread or not thread:
            return thread in (None, self._thread)
        told = self._announced.get(thread, {})
        has_lasting = not all(other.get("ephemeral") for other in self._announced.values())
        if told.get("parentThreadId") or (told.get("ephemeral") and has_lasting):
            return False
        if message["method"].startswith(("turn/", "item/")):
            self._thread = thread
        return True

    def _next_turn(self) -> None:
        if following := self._source.instance(self._order):
            self._instance.finish()
            self._instance = following
        self._turn, self._turn_is_over = None, False


def _ends_turn(method: str, params: Object) -> bool:
    return method == "turn/completed" or (method == "error" and not truthy(params.get("willRetry")))


class _GrokRun(_PlainRun):
    """The adapter gets whole messages, but no replays. It is flushed only after a success."""

    def _begin(self, spawn: Spawn) -> None:
        self._decoder = acp.Decoder()
        self._has_succeeded = False

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        inputs: list[_Input] = []
        for value, line in zip(values, lines, strict=True):
            message = as_object(value)
            if "method" in message:
                if not acp.is_marked_as_replay(as_object(message.get("params"))):
                    inputs.append((message, line))
                continue
            for event in self._decoder.decode(message):
                self._has_succeeded = isinstance(event, acp.Answered)
                if isinstance(event, acp.Failed):
                    message = message | {"requestMethod": _failed_method(event, self._order.spawn)}
            inputs.append((message, line))
        self._pass_on(inputs)

    def finish(self) -> None:
        self._instance.finish(flush=self._has_succeeded)


class _TraeRun(_PlainRun):
    """The adapter gets the bare updates of the prompt, between two inputs of the host's own."""

    _prefix = "trae"

    def _begin(self, spawn: Spawn) -> None:
        self._decoder = acp.Decoder()
        self._session: Object | None = None  # until the setup is over
        self._held: list[_Input] = []  # updates that may lie before or after the prompt
        self._end: _Input | None = None

    def feed(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        inputs: list[_Input] = []
        for value, line in zip(values, lines, strict=True):
            message = as_object(value)
            if message.get("method") == "session/update":
                if not self._decoder.is_loading:
                    self._on_update(as_object(as_object(message.get("params")).get("update")), line)
            else:
                inputs += self._on_message(message, line)
            if self._held and not self._end and not (self._session and self._is_in_setup()):
                inputs += self._released()
        self._pass_on(inputs)

    def finish(self) -> None:
        """TRAE's host waits for a quiet moment, so late updates come before the completion."""
        failure = self._order.spawn.exit().process_error
        if failure and not self._end:
            self._end = {"type": f"{self._prefix}_error", "message": failure}, None
        self._pass_on([*self._released(), *filter(None, [self._end])])
        self._instance.finish()
        if log := self._order.read_log:
            log.reads = _as_reads_of_lines(log.reads)

    def _is_in_setup(self) -> bool:
        kind = as_text(self._held[-1][0].get("sessionUpdate")) or ""
        return not kind.startswith(("agent_", "tool_call", "plan"))

    def _released(self) -> list[_Input]:
        opening = [(value, None) for value in self._opening(self._session)] if self._session else []
        held, self._held, self._session = self._held, [], None
        return [*opening, *held]

    def _opening(self, session: Object) -> list[Object]:
        model = session.get("model")
        return [{"type": "session_configured", "model": model}, session] if model else [session]

    def _on_update(self, update: Object, line: int) -> None:
        if model := acp.model_of(update):  # of a config_option_update
            self._held.append(({"type": "session_configured", "model": model}, line))
        self._held.append((update, line))

    def _on_request(self, request: acp.Asked, line: int) -> None:
        pass

    def _ending(self, event: acp.Answered | acp.Failed) -> Object:
        if isinstance(event, acp.Answered):
            return {"type": f"{self._prefix}_prompt_completed", "stopReason": event.stop_reason}
        spawn = self._order.spawn
        said = f"ACP request failed ({_failed_method(event, spawn)}): {event.text}"
        return {"type": f"{self._prefix}_error", "message": spawn.exit().process_error or said}

    def _on_message(self, message: Object, line: int) -> list[_Input]:
        spawn, model = self._order.spawn, acp.model_of(as_object(message.get("result")))
        event = next(iter(self._decoder.decode(message)), None)
        if isinstance(event, acp.Asked):
            self._on_request(event, line)
        elif isinstance(event, acp.Answered | acp.Failed):
            earlier, self._end = self._end, (self._ending(event), line)
            return [*([earlier] if earlier else []), *self._released()]
        elif "result" in message and (isinstance(event, acp.Opened) or self._session):
            opened = event.session_id if isinstance(event, acp.Opened) else None
            self._session = self._session or {
                "type": f"{self._prefix}_session",
                "sessionId": opened or spawn.meta.get("resumeSessionId"),
            }
            self._session |= {"model": model} if model else {}
            self._held = []  # the prompt has not been sent yet
        return []


class _CursorRun(_TraeRun):
    """Cursor's host shows the agent's requests as questions, and takes no late updates."""

    _prefix = "cursor"

    def finish(self) -> None:
        self._held = [] if self._end else self._held
        super().finish()

    def _opening(self, session: Object) -> list[Object]:
        return [{key: session[key] for key in ("type", "sessionId")}]

    def _on_update(self, update: Object, line: int) -> None:
        questions = as_object(update.get("rawInput")).get("questions")
        is_question = questions and update.get("sessionUpdate") == "tool_call"
        call = _question(update.get("toolCallId"), questions) if is_question else update
        self._held.append((call, line))

    def _on_request(self, request: acp.Asked, line: int) -> None:
        params = request.params
        if request.method == "cursor/ask_question":
            self._held.append((_question(request.call_id, params.get("questions")), line))
        elif request.method in ("session/request_permission", "cursor/create_plan"):
            kind = "plan" if request.method == "cursor/create_plan" else "permission"
            call_id = f"cursor-{kind}-{request.id}-{request.call_id}"
            asked = params.get("plan") or as_object(params.get("toolCall")).get("title")
            options = [{"label": one.get("name")} for one in objects_in(params.get("options"))]
            answer = {"status": "completed", "rawOutput": "(the answer is not recorded)"}
            self._held += [
                (_question(call_id, [{"question": asked, "options": options}]), line),
                ({"sessionUpdate": "tool_call_update", "toolCallId": call_id, **answer}, line),
            ]


def _as_reads_of_lines(reads: Reads) -> Reads:
    """The adapter read bare updates, whose paths in the trace begin with `params.update`."""
    root, moved = ("params", "update"), Reads()
    for counts, into in ((reads.found, moved.found), (reads.missed, moved.missed)):
        for (kind, path), lines in counts.items():
            if kind.startswith("session/update"):  # the rest are the host's own inputs
                into[kind, (*root, *path)] = lines
                moved.found.update([(kind, ("method",)), (kind, root[:1]), (kind, root)])
    moved.whole = {(kind, (*root, *path)) for kind, path in reads.whole}
    return moved


def _question(call_id: Any, questions: Any) -> Object:
    return {
        "sessionUpdate": "tool_call",
        "title": "askUserQuestion",
        "identifier": "claude-code",
        "toolCallId": call_id,
        "rawInput": {"questions": questions},
    }


def _failed_method(error: acp.Failed, spawn: Spawn) -> str:
    """The host knows what it asked for. A trace tells it in `process-error.json`, if at all."""
    if stated := re.match(r"ACP request failed \((\S+)\)", spawn.exit().process_error or ""):
        return stated[1]
    if not error.in_setup:
        return "session/prompt"
    return "session/load" if spawn.meta.get("resumeSessionId") else "session/new"


_TRANSPORTS: dict[str, type[_PlainRun]] = {
    "codex": _CodexRun,
    "claude-code-sdk": _SdkRun,
    "codex-app-server": _AppServerRun,
    "grok-build": _GrokRun,
    "trae": _TraeRun,
    "cursor-acp": _CursorRun,
}
