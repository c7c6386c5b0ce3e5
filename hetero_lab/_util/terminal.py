"""Untrusted text is made safe to print in a terminal and to paste into a shell."""

import re

# Control characters but the tab and the newline, bidirectional overrides, and half surrogates.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Of these, the ones that are no kind of line end or direction mark.
_COMMANDS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f]")
_BARE = re.compile(r"[\w./-][\w@%+=:,./-]*", re.ASCII)


def safe(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _ACTIVE.sub(_spelled_out, text)


def without_commands(text: str) -> str:
    """Spell out only terminal commands. Piped data may still reach a terminal through `head`."""
    return _COMMANDS.sub(_spelled_out, text)


def _spelled_out(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def safe_json(text: str) -> str:
    """Escape what `safe` would, without changing what the JSON text means."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def quote(text: str, *, always: bool = False) -> str:
    """Quote a shell word. Unlike `shlex.quote`, spell out line breaks and invisible characters."""
    if _BARE.fullmatch(text) and not always:
        return text
    if text.isprintable():
        return "'" + text.replace("'", r"'\''") + "'"
    return "$'" + "".join(map(_escaped, text)) + "'"


def _escaped(character: str) -> str:
    # No `\'`: a shell that does not know $'…' would take it for the end of the word.
    if character.isprintable() and character not in "'\\!":
        return character
    if character == "\n":
        return r"\n"
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))
