"""Every protocol reports what one run did with these classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

MAIN = "main"

StepState = Literal["complete", "abandoned", "synthetic", "retracted"]
Outcome = Literal["ok", "error", "unanswered"]
Voice = Literal["text", "reasoning"]
Answer = Literal["allowed", "denied", "answered", "unanswered"]
Ending = Literal[
    "completed",
    "usage_limit",
    "throttled",
    "overloaded",
    "network",
    "auth",
    "max_turns",
    "refused",
    "too_long",
    "interrupted",
    "resume_failed",
    "failed",
    "cut_off",
    "running",
]


class Usage(NamedTuple):
    line: int
    input_tokens: int | None  # cached ones included
    output_tokens: int | None  # reasoning included
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    def minus(self, earlier: "Usage | None") -> "Usage":
        """Return what was used since an earlier running total."""
        pairs = zip(self[1:], earlier[1:] if earlier else (0,) * 5, strict=True)
        return Usage(self.line, *(now and now - (before or 0) for now, before in pairs))


class Terminal(NamedTuple):
    """This is how a turn ends."""

    line: int
    ending: Ending
    text: str = ""  # the reason, in the wire's own words
    usage: Usage | None = None
    contradiction: str | None = None  # how its own fields mislead
    first_said: int | None = None  # an earlier error line with the same text
    status: int | None = None  # HTTP
    cost_usd: float | None = None  # of this turn alone
    resets_at: int | None = None  # when a usage limit ends, in seconds since 1970


@dataclass(slots=True, eq=False)
class Turn:
    """A turn runs from a prompt, or from the wake-up by a background task, to its end."""

    number: int  # from 1, within its run
    origin: Literal["prompt", "task"]
    first_line: int
    last_line: int
    prompt: str | None = None
    terminal: Terminal | None = None  # the event that ends it
    inferred: Terminal | None = None  # without such an event: what the process and its log say
    usage: Usage | None = None  # its own, even where the terminal's is a total over the thread
    waits_for: str | None = None  # what the CLI last said that it sleeps for
    torn_end: int | None = None  # a torn line that looks like its missing terminal event

    def close(self, terminal: Terminal) -> None:
        self.terminal, self.last_line, self.usage = terminal, terminal.line, terminal.usage

    @property
    def end(self) -> Terminal | None:
        """Every turn has one once the reader has been settled."""
        return self.inferred or self.terminal


@dataclass(slots=True, eq=False)
class Step:
    """A step is one model message."""

    scope: str
    number: int  # from 1, within its scope
    message_id: str | None
    first_line: int
    last_line: int
    why: str  # what makes its first line a boundary
    turn: Turn | None = None
    model: str | None = None
    woken_by: str | None = None  # the call whose background task woke the model
    is_inferred: bool = False  # the wire does not mark its boundary, so an app may cut otherwise
    may_merge: bool = False  # its boundary is easy to miss, so an app may join it to the last
    state: StepState = "complete"
    usage: Usage | None = None  # authoritative
    echoed: Usage | None = None  # from the start of the message: only its input is true
    echoed_output_tokens: int | None = None
    garbled: bool = False  # its lines are damaged or mislead, so no adapter is to blame for it


@dataclass(slots=True, eq=False)
class Passage:
    """A passage is one block of text or reasoning, in the pieces in which it arrived."""

    voice: Voice
    step: Step
    pieces: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    block_line: int | None = None  # where it was printed whole
    garbled: bool = False  # its deltas and its whole block disagree
    may_open_step: bool = False  # the wire leaves open which step it belongs to
    item_id: str | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def line(self) -> int:
        return self.lines[0]


class Todo(NamedTuple):
    labels: tuple[str, ...]  # any of which may be shown
    status: Literal["pending", "in_progress", "completed", "open"]


@dataclass(slots=True, eq=False)
class Call:
    id: str
    name: str | None
    step: Step
    line: int
    input: Any = None  # the model's arguments; None if the wire does not show them
    input_line: int | None = None  # if they came later than the call
    result_line: int | None = None
    outcome: Outcome = "unanswered"
    result: str = ""  # all of its text
    display: str = ""  # another whole text of the result, which the wire gives for showing
    attachments: tuple[str, ...] = ()  # the kinds of its parts that are no text, such as "image"
    details: list[Any] = field(default_factory=list)  # all else that the wire says of it, raw
    subagent: str | None = None  # for a call that starts one, its description; may be empty
    is_optional: bool = False  # it is the CLI's doing or no real tool, so an app need not show it
    is_counted: bool = True  # false if it is no call of the model's that the wire shows
    is_deferred: bool = False  # the turn ends before it runs, by design
    todos: Sequence[Todo] | None = None  # what the list must hold after this result
    changed_todos: Sequence[Todo] = ()  # of a list that is built up by calls: what this one set
    todos_are_whole: bool = True  # else earlier runs may have added others
    deleted_todos: tuple[str, ...] = ()  # the labels that this call took off the list
    firm_outcome: bool = True  # false where an adapter may fairly settle it otherwise
    garbled: bool = False

    @property
    def result_summary(self) -> str:
        """The start of the result. It is blank only if the result has no content."""
        return self.result.lstrip()[:200] or " ".join(f"[{a} block]" for a in self.attachments)


class TodoUpdate(NamedTuple):
    """This is a whole todo list that the wire sends outside a call's result."""

    line: int
    todos: list[Todo]
    call_id: str | None = None


@dataclass(slots=True, eq=False)
class HostRequest:
    """The CLI asks its host something, and waits."""

    id: str
    kind: Literal["permission", "input", "other"]
    line: int
    call_id: str | None = None
    answer: Answer | None = None  # None if the trace cannot tell
    method: str | None = None  # what the protocol calls it
    closed_line: int | None = None  # where the CLI shows that it no longer waits


class Incident(NamedTuple):
    line: int
    detail: str
    call_id: str | None = None
    attempt: int | None = None  # of a retry, where a field gives it
    status: int | None = None  # HTTP, likewise


class Notice(NamedTuple):
    """The raw checks tell the user of this. `text` is a whole sentence."""

    # misleading: a status or an id says something else than what happened.
    # undone: the run looks like a success, but some work was not done.
    kind: Literal["misleading", "undone", "denied", "context"]
    line: int
    text: str
    call_id: str | None = None
    cause: str = ""  # as `Finding.cause`; notices of one kind and cause are folded


@dataclass
class Facts:
    cli_version: str | None = None
    model: str | None = None
    cli_session: str | None = None
    usage_is_cumulative: bool = False  # over a thread, not over this run
    stays_open: bool = False  # the host ends the process, so its exit code says nothing
    # How the run ended, once the reader is settled: as its last turn did, if it has one.
    end: Terminal | None = None
    failure: Terminal | None = None  # an error that came before any turn could begin
    openings: list[int] = field(default_factory=list)  # lines that announce the run
    turns: list[Turn] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    content: list[Passage | Call] = field(default_factory=list)  # in wire order, all scopes
    calls: dict[str, Call] = field(default_factory=dict)  # the latest of each id
    todo_updates: list[TodoUpdate] = field(default_factory=list)
    requests: list[HostRequest] = field(default_factory=list)
    other_items: dict[str, Incident] = field(default_factory=dict)  # with ids, but no tool calls
    stray_results: list[Incident] = field(default_factory=list)
    reused_ids: list[Incident] = field(default_factory=list)
    retries: list[Incident] = field(default_factory=list)  # `detail` is the error's whole text
    errors: list[Incident] = field(default_factory=list)  # others that need not end the turn
    # Text that is the CLI's and not the model's, such as a warning. An app may show it or not.
    remarks: list[Incident] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    unknown: dict[str, list[int]] = field(default_factory=dict)  # lines by event kind
    garbled_lines: set[int] = field(default_factory=set)
    torn_lines: list[Incident] = field(default_factory=list)  # `detail` is how each begins
    records: int = 0  # that are JSON or torn JSON; noise is not counted
    foreign_openings: list[Incident] = field(default_factory=list)  # of another agent's runs
    hints: Mapping[str, str] = field(default_factory=dict)  # the protocol's, by finding code

    @property
    def terminals(self) -> list[Terminal]:
        ends = [self.failure, *(turn.terminal for turn in self.turns)]
        return [end for end in ends if end]
