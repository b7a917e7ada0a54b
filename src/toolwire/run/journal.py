"""A run's entries on disk.

The first line names the format and its version. Each further line is `{"crc":N,"entry":{...}}`,
where N is the CRC-32 of all the entries so far, so that a changed, lost or moved line shows.
"""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from typing import IO
from zlib import crc32

import msgspec

from toolwire._util.file_lock import close_locked, open_locked
from toolwire._util.paths import expand_path, restrict_permissions
from toolwire.errors import JournalError
from toolwire.run.entries import Entry, Started, decode_entry
from toolwire.run.record import RunRecord

VERSION = 1
_HEADER = b'{"format":"toolwire-journal","version":%d}\n' % VERSION


class _Header(msgspec.Struct):
    format: str
    version: int


class _Line(msgspec.Struct):
    crc: int
    entry: msgspec.Raw


_decode_line = msgspec.json.Decoder(_Line).decode


def read_journal(path: str | os.PathLike[str]) -> list[Entry]:
    """Read a journal, even while a run is writing it.

    Args:
        path: The journal's path.

    Returns:
        Its entries. The first is `Started`.

    Raises:
        JournalError: The file is unreadable, empty, damaged or not a journal.
    """
    try:
        entries, _, _ = _parse_journal(expand_path(path).read_bytes(), path)
    except OSError as error:
        raise JournalError(f"Cannot read the journal {path}: {error.strerror}") from error
    if not entries:
        raise JournalError(f"The journal {path} holds no run.")
    return entries


class Journal(RunRecord):
    """The exclusive writer of a journal. The file is unchanged until the first flush."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool) -> None:
        super().__init__(f"journal {path}")
        self._path = expand_path(path)
        self._create = create
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        """A cancelled async run closes its journal while a worker may still be writing it."""
        self._is_closed = self._is_writing = self._needs_sync = False

    def try_open(self) -> bool:
        with self._lock:
            if self._is_closed:
                return True
            try:
                if self._create:
                    self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._file = open_locked(self._path, create=self._create)
                data = self._file.read()
            except BlockingIOError:
                raise JournalError(f"Another run is writing the {self.name}.") from None
            except OSError as error:
                raise JournalError(f"Cannot open the {self.name}: {error.strerror}") from error
            self.entries, self._crc, self._valid_length = _parse_journal(data, self._path)
            self._prefix: bytes | None = _HEADER
            if self._valid_length:
                self._prefix = b"" if data[self._valid_length - 1] == ord("\n") else b"\n"
            self._is_new = not self.entries
            return True

    def flush(self, is_durable: bool) -> None:
        with self._lock:
            # After an interrupted write the checksum is unknown, so more lines would be corrupt.
            if self._file is None or self._is_writing:
                return
            try:
                if self.buffer:
                    self._write_lines(self._file)
                if is_durable and self._needs_sync:
                    self._sync_to_disk(self._file)
            except OSError as error:
                raise JournalError(f"Cannot write the {self.name}: {error.strerror}") from error

    def _write_lines(self, file: IO[bytes]) -> None:
        self._is_writing = self._needs_sync = True
        lines = []
        for _, text in (batch := self.buffer[:]):
            self._crc = crc32(text, self._crc)
            lines.append(b'{"crc":%d,"entry":%b}\n' % (self._crc, text))
        del self.buffer[: len(batch)]
        if self._prefix is not None:
            restrict_permissions(file)
            file.seek(file.truncate(self._valid_length))
            lines.insert(0, self._prefix)
            self._prefix = None
        file.write(b"".join(lines))
        file.flush()
        self._is_writing = False

    def _sync_to_disk(self, file: IO[bytes]) -> None:
        os.fsync(file.fileno())
        if self._is_new and sys.platform != "win32":  # A new name is directory data.
            directory = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
        self._is_new = self._needs_sync = False

    def close(self) -> None:
        with self._lock:
            file, self._file, self._is_closed = self._file, None, True
            if file:
                with suppress(OSError):  # A failed write has already been reported.
                    close_locked(file)


def _parse_journal(data: bytes, path: object) -> tuple[list[Entry], int, int]:
    """Return the entries, their checksum, and the length of `data` without a torn last line."""
    if _HEADER.startswith(data):
        return [], 0, 0
    first, *lines = data.split(b"\n")
    try:
        header = msgspec.json.decode(first.decode("utf-8-sig"), type=_Header)
    except ValueError:
        header = None
    if header is None or header.format != "toolwire-journal":
        raise JournalError(f"{path} is not a Toolwire journal. It was left unchanged.")
    if header.version != VERSION:
        raise JournalError(f"The journal {path} has version {header.version}. Upgrade Toolwire.")
    entries: list[Entry] = []
    crc = 0
    for number, text in enumerate(lines, 2):
        if not text.strip():
            continue
        try:
            line = _decode_line(text)
        except (ValueError, RecursionError):
            if number == len(lines) + 1:  # Without a newline, the line is torn.
                return entries, crc, len(data) - len(text)
            raise _create_damage_error(path, number) from None
        crc = crc32(line.entry, crc)
        try:
            entries.append(decode_entry(line.entry))
        except (ValueError, RecursionError):
            raise _create_damage_error(path, number) from None
        if crc != line.crc or isinstance(entries[-1], Started) != (len(entries) == 1):
            raise _create_damage_error(path, number)
    return entries, crc, len(data)


def _create_damage_error(path: object, line: int) -> JournalError:
    return JournalError(f"The journal {path} is damaged at line {line}. It was left unchanged.")
