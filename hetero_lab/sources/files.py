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
from hetero_lab._util.errors import TraceError, UnreadableError, looked_in
from hetero_lab._util.progress import advance
from hetero_lab._util.values import parsed_or_text

_BLOCK_BYTES = 1 << 17  # stays in the processor's cache over several passes
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BEST_RATIO = 1032
_LINES_TRIED = 4  # for a place to cut; the first of them is usually half a line
# A named pipe must not make us wait for its writer.
_READ_ONLY = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

STDIN = "-"
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class LineTooLongError(Exception):
    """This has no line number, which only the reader of the blocks knows."""


class ChangedError(TraceError):
    """A file is no longer the one that was loaded, so frames would contradict each other."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}: was changed or deleted after it was loaded. "
            "Call reload(), or run the command again."
        )


class Stamp(NamedTuple):
    """A stamp tells a file that has only grown from one that was rewritten."""

    size: int
    identity: tuple[int, int, int]  # the inode, and the times of the last write and change
    window: int  # how many bytes at each end the checksum covers
    checksum: int

    def holds_for(self, descriptor: int) -> bool:
        now = os.fstat(descriptor)
        if (now.st_size, _identity(now)) == self[:2]:
            return True
        if self.size > 2 * self.window:  # the checksum says nothing about the middle
            was_rewritten = now.st_size == self.size and now.st_mtime_ns != self.identity[1]
            if was_rewritten or now.st_ino != self.identity[0]:
                return False
        ends = _ends(descriptor, self.size, self.window)
        return now.st_size >= self.size and zlib.crc32(ends) == self.checksum


class File(NamedTuple):
    """Bytes `start` to `end` of a file. The end is fixed, so a growing file reads the same."""

    path: str
    end: int
    start: int = 0
    content: bytes | None = None  # of an archive member or a pipe, which cannot be reopened
    stamp: Stamp | None = None
    rest: "tuple[File, ...]" = ()  # the files of subagents, whose lines follow this file's

    @property
    def size(self) -> int:
        own = self.end - self.start
        return own + sum(file.size for file in self.rest) if self.rest else own

    @property
    def pieces(self) -> "list[File]":
        return [self._replace(rest=()), *self.rest] if self.rest else [self]

    def read(self) -> bytes:
        """Return the bytes of this file alone."""
        if self.content is not None and not self.content.startswith(_GZIP_MAGIC):
            return self.content[self.start : self.end]
        return b"".join(self._chunks())

    def text(self) -> str:
        content = self.read()
        return content.decode(json.detect_encoding(content), "replace")

    def head(self, size: int) -> Iterator[bytes]:
        """Yield about the first `size` bytes, in chunks of UTF-8."""
        return islice(self._utf8_chunks(), size // _BLOCK_BYTES)

    def start_of(self, size: int) -> bytes:
        """Return at most the first `size` bytes of UTF-8, for the price of one small read."""
        return next(self.clipped(size)._utf8_chunks(), b"")[:size]

    def blocks(self) -> Iterator[bytes]:
        """Yield whole lines. Only the last block of a file may lack its newline."""
        pieces: list[bytes] = []
        held, is_one_line = 0, not self.start
        for chunk in self._utf8_chunks():
            if cut := chunk.rfind(b"\n") + 1:
                yield b"".join([*pieces, memoryview(chunk)[:cut]]) if held else chunk[:cut]
                pieces, held, is_one_line = [], 0, False
            pieces.append(chunk[cut:])
            held += len(chunk) - cut
            if held > limits.LINE_BYTES:
                raise LineTooLongError
        if held:
            last = b"".join(pieces)
            yield last.replace(b"\r", b"\n") if is_one_line else last
        for file in self.rest:
            yield from file.blocks()

    def clipped(self, size: int) -> "File":
        return self._replace(end=min(self.end, self.start + size), rest=())

    def split(self, size: int) -> list["File"]:
        """Cut parts of about `size` bytes, which are framed as they are within the whole.

        Each cut is before a line that is exactly one object, as no record runs across that.
        """
        if self.rest:
            return [part for file in self.pieces for part in file.split(size)]
        if self.size < 2 * size or self.content is not None:
            return [self]
        cuts = [self.start]
        # A file that cannot be read stays whole, and is reported by whoever reads it.
        with suppress(OSError), open(os.open(self.path, _READ_ONLY), "rb") as stream:
            if stream.read(2) != b'{"':
                return [self]
            for position in range(self.start + size, self.end - size // 2, size):
                stream.seek(position)
                previous = b""
                for _ in range(_LINES_TRIED):
                    at, line = stream.tell(), stream.readline(min(size // 8, _BLOCK_BYTES))
                    is_line = previous.endswith(b"\n") and line.endswith(b"\n")
                    if is_line and at + len(line) <= self.end and _is_one_object(line):
                        cuts.append(at)
                        break
                    previous = line
        return [self._replace(start=a, end=b) for a, b in pairwise([*cuts, self.end])]

    def _utf8_chunks(self) -> Iterator[bytes]:
        chunks = self._chunks()
        first = next(chunks, b"")
        encoding = json.detect_encoding(first)
        chunks = chain([first], chunks)
        if encoding == "utf-8":
            return chunks
        return (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))

    def _chunks(self) -> Iterator[bytes]:
        if self.end <= self.start:  # nor is a pipe or a device ever read, which could hang
            return
        try:
            with io.FileIO(self.path) if self.content is None else io.BytesIO(self.content) as raw:
                yield from self._chunks_of(raw)
        except (OSError, EOFError, zlib.error) as error:
            if self.stamp and not os.path.isfile(self.path):
                raise ChangedError(self.path) from error
            raise unreadable(self.path, error) from error

    def _chunks_of(self, stream: io.FileIO | io.BytesIO) -> Iterator[bytes]:
        at = self.start and stream.seek(self.start)
        while at < self.end:
            chunk = stream.read(min(self.end - at, _BLOCK_BYTES))
            is_first, at = at == self.start, at + len(chunk)
            if is_first or at == self.end:
                self._check(stream)
            if not chunk:
                raise ChangedError(self.path)
            if is_first and not self.start and chunk.startswith(_GZIP_MAGIC):
                yield from self._unpacked(stream)
                return
            advance(len(chunk))
            yield chunk

    def _check(self, stream: io.FileIO | io.BytesIO) -> None:
        if self.stamp and self.content is None and not self.stamp.holds_for(stream.fileno()):
            raise ChangedError(self.path)

    def _unpacked(self, packed: io.FileIO | io.BytesIO) -> Iterator[bytes]:
        if self.stamp and packed.seek(0, os.SEEK_END) != self.stamp.size:
            raise ChangedError(self.path)  # gzip would read on past our end
        packed.seek(0)
        stream = gzip.GzipFile(fileobj=packed)
        if self.end * _GZIP_BEST_RATIO > limits.UNPACKED_BYTES:
            check_unpacked_size(self.path, stream.seek(limits.UNPACKED_BYTES + 1))
            stream.rewind()
        while chunk := stream.read(_BLOCK_BYTES):
            yield chunk
        advance(self.end)


def file_at(path: str, window: int = 4096, *, keep: bool = False) -> File:
    """Fix a file as it is now. With `keep`, a file that fits the windows is held in memory."""
    try:
        descriptor = os.open(path, _READ_ONLY)
        try:
            now = os.fstat(descriptor)
            ends = _ends(descriptor, now.st_size, window)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable(path, error) from error
    if keep and len(ends) == now.st_size:
        return File(path, len(ends), 0, ends)
    stamp = Stamp(now.st_size, _identity(now), window, zlib.crc32(ends))
    return File(path, now.st_size, 0, None, stamp)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _ends(descriptor: int, size: int, window: int) -> bytes:
    """Read both ends of the first `size` bytes, or all of them if the ends meet."""
    if size <= 2 * window:
        return _read_at(descriptor, size, 0) if size else b""
    return _read_at(descriptor, window, 0) + _read_at(descriptor, window, size - window)


def _read_at(descriptor: int, size: int, position: int) -> bytes:
    if sys.platform != "win32":
        return os.pread(descriptor, size, position)
    before = os.lseek(descriptor, 0, os.SEEK_CUR)
    os.lseek(descriptor, position, os.SEEK_SET)
    content = os.read(descriptor, size)
    os.lseek(descriptor, before, os.SEEK_SET)
    return content


def _is_one_object(line: bytes) -> bool:
    return line.startswith(b'{"') and isinstance(
        parsed_or_text(line.decode(errors="replace")), dict
    )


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
    cause = getattr(error, "strerror", None) or error
    where = looked_in(path) if isinstance(error, FileNotFoundError) else ""
    return UnreadableError(f"{path}: cannot be read: {cause}{where}")


def check_unpacked_size(path: str, size: int) -> None:
    if size > limits.UNPACKED_BYTES:
        raise UnreadableError(
            f"{path}: unpacks to more than the limit of {limits.UNPACKED_BYTES // limits.MIB} MiB. "
            "If you trust it, unpack it and load the result."
        )


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", *_TAR_SUFFIXES))


def members(archive: File) -> list[File]:
    """Unpack the files of an archive. Each gets the path `<archive>/<member>`."""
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
