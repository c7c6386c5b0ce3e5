"""A protocol module declares these things about its lines, besides how to read them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from hetero_lab._util.values import Object
from hetero_lab.wire.kinds import kind_of, type_and_subtype

if TYPE_CHECKING:
    from hetero_lab.wire.reader import WireReader


Lines = Sequence[tuple[int, Object]]  # the events of one run, each with its line


class Fragment(NamedTuple):
    """`holder[key]` is a piece of the JSON text of a call's input."""

    line: int
    holder: Object
    key: str


class Agent(NamedTuple):
    name: str | None
    adapter_type: str | None  # what the user's `createAdapter` is asked for
    reader: "type[WireReader]"
    transport: str | None = None

    @property
    def is_understood(self) -> bool:
        return bool(self.reader.agent_types)


class Words(NamedTuple):
    """The protocol's own words say nothing about anyone's work, so a fixture may keep them.

    Each text is a list of words, separated by white space.
    """

    keys: str = ""
    data_keys: str = ""  # below these, the keys are the user's data too
    tool_keys: str = ""  # parameters of the CLI's own tools
    code_keys: str = ""  # their small numbers are codes or positions
    inventories: str = ""  # these list the user's setup
    enums: Mapping[str, str] = {}  # the values that stay, by key
    forms: Mapping[str, str] = {}  # by key: the pattern of values that stay, such as a version
    phrases: Sequence[str] = ()  # patterns of the text that the CLI writes itself


class Protocol:
    """The defaults suit any JSON Lines. A protocol overrides what it knows better."""

    # The values of `agent=` and of `agentType` in meta.json that name it. The first is its own.
    agent_types: ClassVar[tuple[str, ...]] = ()
    hints: ClassVar[Mapping[str, str]] = {}  # by finding code: how this wire misleads adapters
    words: ClassVar[Words] = Words()
    opening_kinds: ClassVar[tuple[str, ...]] = ()  # of lines that show where one of its runs begins
    terminal_start: ClassVar[str] = ""  # a pattern that is found early in a terminal event's text

    @classmethod
    def fits(cls, value: Object) -> bool:
        """Whether this line has a shape that the protocol prints. Others may print it too."""
        return False

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        """Say whether this line sets the protocol apart from others that fit the same lines."""
        return False

    @classmethod
    def is_started_by(cls, meta: Object) -> bool:
        """Say whether the command in `meta.json` starts the CLI with this protocol."""
        return False

    @classmethod
    def type_and_subtype(cls, value: Object) -> tuple[str | None, str | None]:
        return type_and_subtype(value)

    @classmethod
    def label(cls, value: Object) -> str:
        """Return the line's kind, as the workbench names it."""
        return kind_of(value)

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        """Neighbouring deltas of one kind fold into one row. Any other line gives None."""
        return None

    @classmethod
    def needs(cls, lines: Lines) -> Iterator[tuple[int | None, int]]:
        """Pairs of a line and a line that a cut of the run must keep with it.

        The facts already tie calls to results and deltas to blocks. A line that is needed by
        None stays in every cut.
        """
        return iter(())

    @classmethod
    def calls_named(cls, value: Object) -> list[str]:
        """The ids of calls that this line may belong to. A cut keeps those calls with it."""
        return []

    @classmethod
    def input_deltas(cls, lines: Lines) -> list[list[Fragment]]:
        """For each call whose input is streamed, the pieces that spell it."""
        return []

    @classmethod
    def state_lines(cls, lines: Lines) -> list[int]:
        """The lines by which an adapter may judge the ending, however early they came."""
        return []
