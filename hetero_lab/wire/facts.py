"""The vocabulary in which every protocol reports what one run did."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hetero_lab._util.values import dumps

MAIN = "main"

StepState = Literal["complete", "abandoned", "synthetic"]
Outcome = Literal["ok", "error", "unanswered"]
Voice = Literal["text", "reasoning"]
Ending = Literal[
    "completed",
    "usage_limit",
    "throttled",
    "overloaded",
    "network",
    "auth",
    "max_turns",
    "interrupted",
    "resume_failed",
    "failed",
    "cut_off",
    "running",
]


class Usage(NamedTuple):
    line: int
    input_tokens: int | None  # cached ones included
    output_tokens: int | None


@dataclass(slots=True, eq=False)
class Step:
    """One model message."""

    scope: str
    number: int  # from 1, within its scope
    message_id: str | None
    first_line: int
    last_line: int
    why: str  # what makes its first line a boundary
    state: StepState = "complete"
    usage: Usage | None = None  # authoritative
    echoed_output_tokens: int | None = None
    garbled: bool = False  # some of its lines cannot be parsed as they stand


@dataclass(slots=True, eq=False)
class Passage:
    """One block of text or reasoning, in the pieces in which it arrived."""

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
    input: Any = None
    result_line: int | None = None
    outcome: Outcome = "unanswered"
    result_summary: str = ""  # the start of the result; blank if it has no content
    todos: list[Todo] | None = None  # what the list must hold after this result
    todos_are_whole: bool = True  # else earlier runs may have added others
    deleted_todos: tuple[str, ...] = ()  # labels that the list must no longer hold
    firm_outcome: bool = True  # false where an adapter may fairly settle it otherwise
    garbled: bool = False


class Terminal(NamedTuple):
    """A line that ends a turn."""

    line: int
    ending: Ending
    text: str = ""
    usage: Usage | None = None
    contradiction: str | None = None  # between its own fields
    first_said: int | None = None  # an earlier error line with the same text


class Incident(NamedTuple):
    line: int
    detail: str
    call_id: str | None = None


def quoted_start(text: str) -> str:
    """How a retry's text stands in its incident."""
    return dumps(text[:80])


@dataclass
class Facts:
    cli_version: str | None = None
    model: str | None = None
    cli_session: str | None = None
    usage_is_cumulative: bool = False  # over a thread, not over this run
    openings: list[int] = field(default_factory=list)  # lines that announce the run
    steps: list[Step] = field(default_factory=list)
    content: list[Passage | Call] = field(default_factory=list)  # in wire order, all scopes
    calls: dict[str, Call] = field(default_factory=dict)  # the latest of each id
    terminals: list[Terminal] = field(default_factory=list)
    other_items: dict[str, Incident] = field(default_factory=dict)  # with ids, but no tool calls
    stray_results: list[Incident] = field(default_factory=list)
    reused_ids: list[Incident] = field(default_factory=list)
    retries: list[Incident] = field(default_factory=list)
    unknown: dict[str, list[int]] = field(default_factory=dict)  # lines by event kind
    garbled_lines: set[int] = field(default_factory=set)
