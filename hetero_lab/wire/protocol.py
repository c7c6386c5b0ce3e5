"""What a protocol module declares about its lines, besides how to read them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from hetero_lab._util.values import Object
from hetero_lab.wire.kinds import kind_of, type_and_subtype

if TYPE_CHECKING:
    from hetero_lab.wire.reader import WireReader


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
    phrases: Sequence[str] = ()  # patterns of the text that the CLI writes itself


class Protocol:
    """The defaults suit any JSON Lines. A protocol overrides what it knows better."""

    # The values of `agent=` and of `agentType` in meta.json that name it. The first is its own.
    agent_types: ClassVar[tuple[str, ...]] = ()
    hints: ClassVar[Mapping[str, str]] = {}  # by finding code: how this wire misleads adapters
    words: ClassVar[Words] = Words()

    @classmethod
    def fits(cls, value: Object) -> bool:
        """Whether this line has a shape that the protocol prints. Others may print it too."""
        return False

    @classmethod
    def is_unmistakable(cls, value: Object) -> bool:
        """Whether this line sets the protocol apart from others that fit the same lines."""
        return False

    @classmethod
    def is_started_by(cls, meta: Object) -> bool:
        """Whether the command in `meta.json` asks for this protocol, of several that it has."""
        return False

    @classmethod
    def type_and_subtype(cls, value: Object) -> tuple[str | None, str | None]:
        return type_and_subtype(value)

    @classmethod
    def label(cls, value: Object) -> str:
        """The line's kind, as the workbench names it."""
        return kind_of(value)

    @classmethod
    def delta_kind(cls, value: Object, previous: str | None = None) -> str | None:
        """Neighbouring deltas of one kind fold into one row. Any other line gives None."""
        return None

    @classmethod
    def needs(cls, lines: Sequence[tuple[int, Object]]) -> Iterator[tuple[int | None, int]]:
        """Pairs of a line and a line that a cut of the run must keep with it.

        The facts already tie calls to results and deltas to blocks. A line that is needed by
        None stays in every cut.
        """
        return iter(())
