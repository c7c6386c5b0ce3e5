"""JSON-RPC over two pipes. This base pairs requests with responses and keeps their direction.

Both sides number their requests alike, so an id alone identifies nothing. The host's half may be
in `stdin.txt`, among the CLI's lines (bare, or in a logger's envelope), or nowhere.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from hetero_lab._util.values import Object, as_object, as_text, dumps
from hetero_lab.sources.session import Session
from hetero_lab.wire.facts import Answer, Facts, HostRequest
from hetero_lab.wire.kinds import unwrapped
from hetero_lab.wire.reader import NEW_RUN, WireReader


class Message(NamedTuple):
    """A message is a request if it has an id, and otherwise a notification."""

    id: str | None  # as JSON text, since 1 and "1" are different ids
    method: str
    params: Object
    line: int | None  # None if it is in stdin.txt


class _Stdin(NamedTuple):
    messages: list[Message]
    requests: dict[str, list[Message]]
    responses: dict[str, list[Object]]


@dataclass
class _Connection:
    """The runs of one file share this, as they share its `stdin.txt`."""

    host_requests: dict[str, Message] = field(default_factory=dict)  # open, among the lines
    cli_requests: dict[str, HostRequest] = field(default_factory=dict)  # open
    # Ids start again with each process, so the nth use of an id pairs with the nth in stdin.txt.
    responses_seen: Counter[str] = field(default_factory=Counter)
    requests_seen: Counter[str] = field(default_factory=Counter)
    is_two_way: bool = False  # the lines hold the host's half
    # What the logger calls each direction, from "host" or "cli". Loggers disagree on "in".
    senders: dict[str, Literal["host", "cli"]] = field(default_factory=dict)


class JsonRpcReader(WireReader):
    """A protocol overrides the `_on_` methods. Each may return NEW_RUN before it changes state."""

    host_methods: ClassVar[tuple[str, ...]] = ()  # how the host's methods begin

    def __init__(self, session: Session, earlier: WireReader | None = None) -> None:
        super().__init__(session, earlier)
        self._facts.stays_open = True
        self._connection: _Connection = (
            earlier._connection if isinstance(earlier, JsonRpcReader) else _Connection()
        )
        self._unanswered: dict[HostRequest, tuple[str, int, Message]] = {}

    def _is_from_host(self, message: Message) -> bool:
        return message.method.startswith(self.host_methods)

    def _on_notification(
        self, line: int, method: str, params: Object, value: Object
    ) -> bool | None:
        """The CLI tells the host something. `value` is the whole line, for `_unknown`."""
        return None

    def _on_request(self, line: int, request: Message) -> None:
        """The CLI asks the host something. An override calls `_ask` with the right kind."""
        self._ask(request, "other")

    def _on_response(
        self, line: int, request: Message | None, result: Object, error: Object | None
    ) -> bool | None:
        """The CLI answers the host. `request` is None if the trace lacks the host's half."""
        return None

    def _on_host_message(self, line: int, message: Message) -> bool | None:
        """The host's request or notification stands among the lines. See also `_host_messages`."""
        return None

    def _decision(self, request: Message, result: Object) -> Answer:
        """Say what the host's result means, for a request that `_ask` recorded."""
        return "answered"

    def _guess_answer(self, request: HostRequest) -> Answer | None:
        """What the CLI's lines tell of an answer that is nowhere in the trace."""
        return "unanswered" if self._has_host_half and request.closed_line is None else None

    def _ask(
        self,
        request: Message,
        kind: Literal["permission", "input", "other"],
        call_id: str | None = None,
    ) -> HostRequest:
        key, connection = request.id or "", self._connection
        asked = HostRequest(key.strip('"'), kind, request.line or 0, call_id, method=request.method)
        self._facts.requests.append(asked)
        connection.cli_requests[key] = asked
        self._unanswered[asked] = (key, connection.requests_seen[key], request)
        connection.requests_seen[key] += 1
        return asked

    def _close_request(self, request_id: object, line: int) -> None:
        """The CLI says that it no longer waits for this answer."""
        if asked := self._connection.cli_requests.pop(dumps(request_id), None):
            asked.closed_line = line

    @property
    def _host_messages(self) -> list[Message]:
        """Give the host's requests and notifications in `stdin.txt`, for the whole file."""
        return self._stdin.messages

    @property
    def _has_host_half(self) -> bool:
        return self._connection.is_two_way or bool(self._stdin.messages)

    def facts(self) -> Facts:
        facts = super().facts()
        for asked, (key, nth, _) in list(self._unanswered.items()):
            if response := self._stdin.responses.get(key, [])[nth : nth + 1]:
                self._take_answer(asked, response[0])
            else:
                asked.answer = self._guess_answer(asked)
        return facts

    @property
    def _stdin(self) -> _Stdin:
        stdin: _Stdin | None = self._read_once.get("messages")
        if stdin is not None:
            return stdin
        stdin = self._read_once["messages"] = _Stdin([], defaultdict(list), defaultdict(list))
        for value in map(unwrapped, self._sent):
            if message := _message(value, None):
                stdin.messages.append(message)
                if message.id:
                    stdin.requests[message.id].append(message)
            elif _is_response(value):
                stdin.responses[dumps(value["id"])].append(value)
        return stdin

    def _on_event(self, line: int, value: Object) -> bool | None:
        body, connection = unwrapped(value), self._connection
        direction = None if body is value else as_text(value.get("dir"))
        if message := _message(body, line):
            from_host = self._is_from_host(message)
            if direction:
                sender = connection.senders.setdefault(direction, "host" if from_host else "cli")
                from_host = sender == "host"
            if from_host:
                if self._on_host_message(line, message):
                    return NEW_RUN
                connection.is_two_way = True
                if message.id:
                    connection.host_requests[message.id] = message
            elif message.id:
                self._on_request(line, message)
            else:
                return self._on_notification(line, message.method, message.params, value)
        elif _is_response(body):
            return self._pair(line, body, connection.senders.get(direction or ""))
        else:
            self._unknown(line, value)
        return None

    def _pair(self, line: int, response: Object, sender: str | None) -> bool | None:
        key, connection = dumps(response["id"]), self._connection
        request, asked = connection.host_requests.get(key), connection.cli_requests.get(key)
        if sender is None and connection.is_two_way and asked:
            # With both open, the later request is the one that blocks the other.
            sender = "host" if not request or asked.line > (request.line or 0) else "cli"
        if sender == "host":
            if asked in self._unanswered:
                self._take_answer(asked, response)
            self._close_request(response["id"], line)
            return None
        if request is None:
            nth = connection.responses_seen[key]
            request = next(iter(self._stdin.requests.get(key, [])[nth : nth + 1]), None)
        if self._on_response(line, request, as_object(response.get("result")), _error(response)):
            return NEW_RUN
        connection.host_requests.pop(key, None)
        connection.responses_seen[key] += 1
        return None

    def _take_answer(self, asked: HostRequest, response: Object) -> None:
        _, _, request = self._unanswered.pop(asked)
        if _error(response) is None:
            asked.answer = self._decision(request, as_object(response.get("result")))
        else:
            asked.answer = "denied" if asked.kind == "permission" else "answered"


def _message(value: Object, line: int | None) -> Message | None:
    method = value.get("method")
    if not isinstance(method, str):
        return None
    key = None if value.get("id") is None else dumps(value["id"])
    return Message(key, method, as_object(value.get("params")), line)


def _is_response(value: Object) -> bool:
    return "id" in value and ("result" in value or "error" in value)


def _error(response: Object) -> Object | None:
    error = response.get("error")
    return error if error is None or isinstance(error, dict) else {"message": error}
