"""Which keys are data, not names, and so stand as one `*` in the census."""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from hetero_lab.fields.paths import Path, Wildcard

MOST_KEYS = 100  # beyond which an object is a map
_KNOWN_MAPS = ("modelUsage", "agents_states", "agentsStates")
_KEY_START = 200
# A number, an id, a versioned name such as a model's, or a file path.
_DATA = re.compile(
    r"^\d{3,}$|(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|^[a-z][a-z./-]+-[a-z]?\d|^(?:[a-z]+_)?\d{3,}|^/\w+/"
    r"|[0-9a-f]{8}-[0-9a-f]{4}-"
)
# Words with a number among them, which is long enough to pass for an id: `ephemeral5mInputTokens`.
_WORDS = r"(?:[A-Z][a-z]+)*"
_CAMEL_CASE = re.compile(
    rf"(?=.*[A-Z][a-z]{{3}})[A-Za-z][a-z]+{_WORDS}[A-Z]?\d{{1,3}}[a-z]?{_WORDS}[A-Z]{{0,4}}"
)


class Folds(NamedTuple):
    """`*` is any key. So once an object has it, its named keys must be counted under it too."""

    maps: frozenset[Path] = frozenset()  # objects that have only `*`
    mixed: frozenset[Path] = frozenset()  # objects that have `*` and their named keys

    def revised(self, paths: Collection[Path], maps: set[Path]) -> "Folds | None":
        """None if a pass with these folds, which found these paths and maps, counted rightly."""
        named = Counter(path[:-1] for path in paths if isinstance(path[-1], str) and path[1:])
        late = {path for path, keys in named.items() if is_map(path, keys) or path in maps}
        mixed = {path for path in named if (*path, Wildcard.KEY) in paths} - self.mixed
        late |= {path for path in mixed if Wildcard.KEY in path}  # or paths double at each level
        return Folds(self.maps | late, self.mixed | mixed) if late or mixed else None


def is_map(path: Path, named_keys: int) -> bool:
    return named_keys > MOST_KEYS or path[-1] in _KNOWN_MAPS


@lru_cache(maxsize=4096)
def is_data(key: str) -> bool:
    start = key[:_KEY_START]
    return bool(_DATA.search(start)) and not _CAMEL_CASE.fullmatch(start)
