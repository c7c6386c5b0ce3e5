"""Trace text on its way to a terminal."""

import re

# Control characters but the tab and the newline, bidirectional overrides, and half surrogates.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Of these, the ones that are no kind of line end or direction mark.
_COMMANDS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f]")


def safe(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _ACTIVE.sub(_spelled_out, text)


def without_commands(text: str) -> str:
    """For data, which may still reach a terminal through `head`: ordinary text stays exact."""
    return _COMMANDS.sub(_spelled_out, text)


def _spelled_out(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def safe_json(text: str) -> str:
    """The same, in a way that leaves JSON text meaning what it did."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
