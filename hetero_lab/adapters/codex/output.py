"""Command output, capped at the length that the app keeps."""

from hetero_lab.adapters.javascript import concatenated, head, length, whole_head
from hetero_lab.values import Object

_CAP = 25_000


def _with_notice(kept: str, total: int) -> str:
    omitted = total - length(kept)
    return (
        f"{kept}\n\n[Output truncated: {omitted} characters omitted."
        f" Original length: {total} characters]"
    )


def output_state(output: str) -> Object:
    """The state of a command that has ended with this output."""
    total = length(output)
    if total <= _CAP:
        return {"isBackground": False, "output": output, "stdout": output}
    kept = whole_head(output, _CAP)
    shown = _with_notice(kept, total)
    return {
        "isBackground": False,
        "output": shown,
        "stdout": shown,
        "outputTruncated": True,
        "omittedOutputCharacters": total - length(kept),
        "originalOutputLength": total,
    }


class StreamedOutput:
    """The output of a command that is still running."""

    def __init__(self, *, whole_characters: bool) -> None:
        self._cut = whole_head if whole_characters else head
        self._kept = ""
        self._kept_length = self._total = 0

    def state_after(self, delta: str) -> Object | None:
        """None once a truncated state has gone out."""
        if self._total > self._kept_length:
            return None
        piece = self._cut(delta, _CAP - self._kept_length)
        self._kept = concatenated((self._kept, piece))
        self._kept_length += length(piece)
        self._total += length(delta)
        is_cut = self._total > self._kept_length
        shown = _with_notice(self._kept, self._total) if is_cut else self._kept
        return {"isBackground": False, "output": shown, "stdout": shown}
