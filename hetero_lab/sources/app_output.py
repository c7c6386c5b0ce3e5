"""The JSON objects in a file that the app wrote: an event dump or a row export."""

from collections.abc import Iterator

from hetero_lab._util.errors import TraceError
from hetero_lab._util.values import Object
from hetero_lab.sources.files import drain, is_pipe
from hetero_lab.sources.framing import Flaw
from hetero_lab.sources.records import read_records
from hetero_lab.sources.session import file_at


def objects_of(path: str, *, may_end_torn: bool) -> Iterator[Object]:
    """A damaged object is refused: left out, it would look like something that the app lost."""
    torn, found = None, False
    for records in read_records(drain(path) if is_pipe(path) else file_at(path)):
        for index, value in enumerate(records.values):
            if records.flaws.get(index) is Flaw.TORN:
                torn = torn or records.lines[index]
            if value is None:
                continue  # the CLI's stderr passes through `lh hetero exec`
            if torn:
                raise _damaged(path, torn)
            found = True
            yield value
    if torn and not (may_end_torn and found):
        raise _damaged(path, torn)


def _damaged(path: str, line: int) -> TraceError:
    return TraceError(
        f"{path}:{line}: the object that starts here breaks off, or is not valid JSON, so the file "
        "is damaged. Save it again."
    )
