"""Trace text on its way to a terminal."""

import re

# Control characters but the tab and the newline, bidirectional overrides, and half surrogates.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def safe_json(text: str) -> str:
    """The same, in a way that leaves JSON text meaning what it did."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
