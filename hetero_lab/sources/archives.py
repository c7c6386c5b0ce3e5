"""Zip and tar files, unpacked into memory and never onto the disk."""

import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from hetero_lab.sources.files import File, check_unpacked_size, unreadable

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", *_TAR_SUFFIXES))


def members(archive: File) -> list[File]:
    """Each has the path `<archive>/<member>`."""
    unpack = _from_zip if archive.path.lower().endswith(".zip") else _from_tar
    files = []
    try:
        with open(archive.path, "rb") as stream:
            for name, content in unpack(archive.path, stream):
                inner = posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
                files.append(File(f"{archive.path}/{inner}", len(content), content=content))
    # RuntimeError is an encrypted zip, or a compression method that Python lacks.
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, tarfile.TarError) as e:
        raise unreadable(archive.path, e) from e
    return files


def _from_zip(path: str, stream: BinaryIO) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(stream) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        check_unpacked_size(path, sum(entry.file_size for entry in entries))
        for entry in entries:
            with archive.open(entry) as member:
                yield entry.filename, member.read(entry.file_size)


def _from_tar(path: str, stream: BinaryIO) -> Iterator[tuple[str, bytes]]:
    total = 0
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for entry in archive:
            total += entry.size + tarfile.BLOCKSIZE
            check_unpacked_size(path, total)
            if entry.isfile() and (member := archive.extractfile(entry)):
                yield entry.name, member.read()
