"""The user's code is copied as it was at a git revision. Their repository is only read."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from hetero_lab._util.errors import TraceError
from hetero_lab.adapters.child import words_of
from hetero_lab.adapters.choose import python_file, python_module
from hetero_lab.adapters.javascript import existing_file

_PACKAGES = "node_modules"


class Revision:
    """The whole repository is copied, so that the files that a module imports are old too."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._folder = TemporaryDirectory(prefix="hetero-lab-", ignore_cleanup_errors=True)
        self._copies: dict[Path, Path] = {}  # by the root of each repository

    def __enter__(self) -> "Revision":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def module(self, given: str | os.PathLike[str]) -> str:
        """This takes and returns an adapter or a reducer, as the user names one."""
        text = os.fspath(given)
        if imported := python_module(text):
            top = imported[0].partition(".")[0]
            self._file(Path(top if os.path.isdir(top) else f"{top}.py").absolute())
            return f"{self._copy_of(Path.cwd())}{os.sep}{text}"
        file, name = python_file(text) or (text, None)
        return f"{self._file(existing_file(file))}{f':{name}' * bool(name)}"

    def command(self, given: str | Sequence[str]) -> list[str]:
        """Each word that names a file of the repository is replaced by its copy."""
        words = words_of(given) if isinstance(given, str) else list(given)
        earlier = list(map(self._tracked, words))
        if earlier == words:
            raise TraceError(
                f"The command names no file that git has at {self._name}, so it would run the "
                "same code twice. Build the earlier program, and give it as --against-cmd."
            )
        return earlier

    def _tracked(self, word: str) -> str:
        file = Path(os.path.abspath(os.path.expanduser(word)))
        if not (
            os.path.isfile(file)
            and self._git(file.parent, "ls-files", "--", file.name, may_fail=True)
        ):
            return word
        return str(self._file(file))

    def _file(self, path: Path) -> Path:
        copy = self._copy_of(path.parent) / path.name
        if not copy.exists():
            raise TraceError(f"{path}: git does not have this file at {self._name}.")
        return copy

    def _copy_of(self, folder: Path) -> Path:
        root = Path(self._git(folder, "rev-parse", "--show-toplevel")).resolve()
        if root not in self._copies:
            verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
            tree = self._git(root, *verify, f"{self._name}^{{tree}}", may_fail=True)
            if not tree:
                raise TraceError(f"{root} has no revision {self._name!r}. In CI, fetch it first.")
            copy = self._copies[root] = Path(self._folder.name, str(len(self._copies)), root.name)
            copy.mkdir(parents=True)
            index = str(copy.parent / f"{root.name}.index")  # not the user's own
            self._git(root, "read-tree", tree, index=index)
            self._git(root, "checkout-index", "--all", f"--prefix={copy}/", index=index)
            _link_packages(root, copy)
        return self._copies[root] / folder.resolve().relative_to(root)

    def _git(self, folder: Path, *arguments: str, index: str = "", may_fail: bool = False) -> str:
        settings = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        # Large files would be downloaded, and a partial clone would fetch what it lacks.
        offline = {"GIT_LFS_SKIP_SMUDGE": "1", "GIT_NO_LAZY_FETCH": "1"}
        environment = os.environ | offline | ({"GIT_INDEX_FILE": index} if index else {})
        try:
            command = ["git", "-C", str(folder), *settings, *arguments]
            done = subprocess.run(command, env=environment, capture_output=True, check=False)
        except OSError as error:
            raise TraceError(f"git cannot be started: {error.strerror}") from None
        if done.returncode and not may_fail:
            raise TraceError(f"{folder}: git failed: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).rstrip("\n")


def _link_packages(root: Path, copy: Path) -> None:
    """Installed packages are shared. A package of the repository itself comes from the copy."""
    for folder in [Path(parent) for parent, _, _ in os.walk(copy)]:
        installed = root / folder.relative_to(copy) / _PACKAGES
        if not installed.is_dir() or (folder / _PACKAGES).exists():
            continue
        for package in _packages_in(installed):
            target = package.resolve()
            if target.is_relative_to(root) and _PACKAGES not in target.relative_to(root).parts:
                target = copy / target.relative_to(root)
            link = folder / _PACKAGES / package.relative_to(installed)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)


def _packages_in(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        yield from entry.iterdir() if entry.name.startswith("@") and entry.is_dir() else [entry]
