"""Telling states from the ids, times, counts and prose around them."""

import re

from hetero_lab.fields.paths import Path, last_key
from hetero_lab.fields.tally import Tally

_MOST_STATES = 24
_ID_OR_TIME_KEY = re.compile(
    r"(?:^|_)(?:ids?|uuids?|timestamp|ts|time|at|date|signature)$|[a-z](?:Ids?|ID|At|AtMs|Time)$"
)
_ID_OR_TIME_VALUE = re.compile(
    r'"?(?:[0-9a-f]{8}-[0-9a-f]{4}|\d{4}-\d\d-\d\d|1\d{9}|\w*?(?=[A-Za-z]*\d)[A-Za-z0-9]{16})'
)
_CODE_KEY = re.compile(r"(?i)(?:status|code|level|state|kind|type)$")
_WORD = re.compile(r'"[\w<>.:\[\]-]{0,40}"')


def is_id_or_time(path: Path, tally: Tally) -> bool:
    values = [value for value in tally.values or () if value != "null"]
    by_value = bool(values) and all(map(_ID_OR_TIME_VALUE.match, values))
    return by_value or bool(_ID_OR_TIME_KEY.search(last_key(path)))


def states_of(path: Path, tally: Tally) -> list[str]:
    """The values, as JSON text, of a path that holds a state; empty for any other path."""
    values = sorted(value for value in tally.values or () if value != "null")
    if len(values) > _MOST_STATES or is_id_or_time(path, tally):
        return []
    is_code = bool(_CODE_KEY.search(last_key(path)))
    is_state = (
        value in ("true", "false") or _WORD.fullmatch(value) or (is_code and value[0] != '"')
        for value in values
    )
    return values if all(is_state) else []
