"""Untrusted text as one shell word that is also safe to print."""

import re

_BARE = re.compile(r"[\w./-][\w@%+=:,./-]*", re.ASCII)


def quote(text: str, *, always: bool = False) -> str:
    """Unlike `shlex.quote`, never gives a newline, a terminal escape or an invisible character."""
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
