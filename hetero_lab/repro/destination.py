"""The folder that a fixture is written to."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from hetero_lab.errors import TraceError
from hetero_lab.repro.specimen import SIDE_FILES
from hetero_lab.sources.session import STDOUT, Session


def relative(path: str | os.PathLike[str], folder: Path) -> str:
    """As a test in `folder` names it, so that the test works in any checkout."""
    target = Path(path).expanduser().resolve()
    try:
        return Path(os.path.relpath(target, folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return target.as_posix()


class Destination:
    def __init__(self, folder: Path, source: Session, *, overwrite: bool) -> None:
        self.folder = folder
        self._overwrite = overwrite
        if os.path.realpath(folder / STDOUT) == os.path.realpath(source.path):
            raise TraceError(f"{folder}: holds the trace itself. Choose another folder.")
        self._claim([])  # before the work, rather than after it

    def write(self, files: Mapping[str, str]) -> list[Path]:
        taken = self._claim(files)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for path in taken:
                path.unlink()  # a link is replaced, not written through
            for name, text in files.items():
                with open(self.folder / name, "xb") as file:
                    file.write(text.encode(errors="replace"))
        except OSError as error:
            raise TraceError(f"{error.filename}: cannot be written: {error.strerror}") from error
        return [self.folder / name for name in files]

    def _claim(self, names: Iterable[str]) -> list[Path]:
        """Side files count even if none is written: one left over would be read with the rest."""
        paths = (self.folder / name for name in dict.fromkeys([STDOUT, *SIDE_FILES, *names]))
        taken = list(filter(os.path.lexists, paths))
        if folders := [path for path in taken if path.is_dir() and not path.is_symlink()]:
            raise TraceError(f"{folders[0]}: is a folder. Choose another place for the fixture.")
        if taken and not self._overwrite:
            raise TraceError(
                f"{taken[0]}: already exists, so nothing was written. Choose another folder, "
                "or pass overwrite=True or --overwrite."
            )
        return taken
