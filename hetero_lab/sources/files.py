"""A file on disk or in an archive is read as blocks of whole UTF-8 lines."""

import codecs
import gzip
import io
import json
import os
import posixpath
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import BinaryIO, NamedTuple

from hetero_lab._util import limits
from hetero_lab._util.errors import UnreadableError
from hetero_lab._util.progress import advance

_BLOCK_BYTES = 1 << 17  # stays in the processor's cache over several passes
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BEST_RATIO = 1032
_SEAM = b'}\n{"'

STDIN = "-"
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class LineTooLongError(Exception):
    """Raised without a line number, which only the reader of the blocks knows."""


class File(NamedTuple):
    """Bytes `start` to `end` of a file. The end is fixed, so a growing file reads the same."""

    path: str
    end: int
    start: int = 0
    content: bytes | None = None  # of an archive member or a pipe, which cannot be reopened

    @property
    def size(self) -> int:
        return self.end - self.start

    def read(self) -> bytes:
        return b"".join(self._chunks())

    def text(self) -> str:
        content = self.read()
        return content.decode(json.detect_encoding(content), "replace")

    def head(self, size: int) -> Iterator[bytes]:
        """About the first `size` bytes, in chunks of UTF-8."""
        return islice(self._utf8_chunks(), size // _BLOCK_BYTES)

    def start_of(self, size: int) -> bytes:
        """At most the first `size` bytes of UTF-8, for the price of one small read."""
        return next(self.clipped(size)._utf8_chunks(), b"")[:size]

    def blocks(self) -> Iterator[bytes]:
        """Each block ends with a newline, except perhaps the last."""
        pieces: list[bytes] = []
        held = 0
        for chunk in self._utf8_chunks():
            if cut := chunk.rfind(b"\n") + 1:
                yield b"".join([*pieces, memoryview(chunk)[:cut]]) if held else chunk[:cut]
                pieces, held = [], 0
            pieces.append(chunk[cut:])
            held += len(chunk) - cut
            if held > limits.LINE_BYTES:
                raise LineTooLongError
        if held:
            yield b"".join(pieces)

    def clipped(self, size: int) -> "File":
        return self._replace(end=min(self.end, self.start + size))

    def split(self, size: int) -> list["File"]:
        """Parts of about `size` bytes, cut only between two records of plain JSON Lines."""
        if self.size < 2 * size or self.content is not None:
            return [self]
        cuts = [self.start]
        # A file that cannot be read stays whole, and is reported by whoever reads it.
        with suppress(OSError), io.FileIO(self.path) as stream:
            if not stream.read(2).startswith(b'{"'):
                return [self]
            for position in range(self.start + size, self.end - _BLOCK_BYTES, size):
                stream.seek(position)
                if (seam := stream.read(_BLOCK_BYTES // 8).find(_SEAM)) >= 0:
                    cuts.append(position + seam + 2)
        return [self._replace(start=a, end=b) for a, b in pairwise([*cuts, self.end])]

    def _utf8_chunks(self) -> Iterator[bytes]:
        chunks = self._chunks()
        first = next(chunks, b"")
        encoding = json.detect_encoding(first)
        chunks = chain([first], chunks)
        if encoding != "utf-8":
            chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
        if b"\n" not in first and b"\r" in first[:-2]:
            chunks = (chunk.replace(b"\r", b"\n") for chunk in chunks)
        return chunks

    def _chunks(self) -> Iterator[bytes]:
        if not self.size:  # nor is a pipe or a device ever opened, which could hang
            return
        try:
            yield from self._chunks_of(
                io.FileIO(self.path) if self.content is None else io.BytesIO(self.content)
            )
        except (OSError, EOFError, zlib.error) as error:
            raise unreadable(self.path, error) from error

    def _chunks_of(self, stream: io.FileIO | io.BytesIO) -> Iterator[bytes]:
        with stream:
            if self.start:
                stream.seek(self.start)
            left = self.size
            while left > 0 and (chunk := stream.read(min(left, _BLOCK_BYTES))):
                if left == self.end and chunk.startswith(_GZIP_MAGIC):
                    stream.seek(0)
                    yield from self._unpacked(gzip.GzipFile(fileobj=stream))
                    return
                left -= len(chunk)
                advance(len(chunk))
                yield chunk

    def _unpacked(self, stream: gzip.GzipFile) -> Iterator[bytes]:
        if self.size * _GZIP_BEST_RATIO > limits.UNPACKED_BYTES:
            check_unpacked_size(self.path, stream.seek(limits.UNPACKED_BYTES + 1))
            stream.rewind()
        while chunk := stream.read(_BLOCK_BYTES):
            yield chunk
        advance(self.size)


def is_pipe(path: str) -> bool:
    on_disk = os.path.isfile(path) or os.path.isdir(path)
    return path == STDIN or (os.path.exists(path) and not on_disk)


def drain(path: str) -> File:
    """A pipe can be read only once, so it is held in memory."""
    is_stdin = path == STDIN
    name = "stdin" if is_stdin else path
    held = io.BytesIO()
    try:
        with io.FileIO(sys.stdin.fileno() if is_stdin else path, closefd=not is_stdin) as stream:
            while chunk := stream.read(_BLOCK_BYTES):
                held.write(chunk)
                if held.tell() > limits.UNPACKED_BYTES:
                    raise UnreadableError(
                        f"{name}: is longer than the limit of "
                        f"{limits.UNPACKED_BYTES // limits.MIB} MiB for a pipe. Save it to a file."
                    )
    except OSError as error:
        raise unreadable(name, error) from error
    return File(name, held.tell(), content=held.getvalue())


def unreadable(path: str, error: Exception) -> UnreadableError:
    return UnreadableError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}")


def check_unpacked_size(path: str, size: int) -> None:
    if size > limits.UNPACKED_BYTES:
        raise UnreadableError(
            f"{path}: unpacks to more than the limit of {limits.UNPACKED_BYTES // limits.MIB} MiB. "
            "If you trust it, unpack it and load the result."
        )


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
