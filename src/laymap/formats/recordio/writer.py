"""Writing a record set, byte for byte as MXNet does, so that it appears whole or not at all."""

import os
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from laymap.errors import ClosedError, LaymapError, LimitError
from laymap.formats.recordio.frames import MAX_LENGTH, frame_records
from laymap.formats.recordio.idx import checked_key, format_index
from laymap.formats.recordio.paths import index_path, index_places
from laymap.storage import AtomicFile, StrPath, require_writable, threads
from laymap.storage.atomic import commit_with_sidecar

_BLOCK_BYTES = 1 << 22
_RECORD_OVERHEAD = 512
"""Counted for each record, so that a block of small ones stays in the processor's cache."""


class AtomicSet:
    """The next version of a `.rec` file and its index, invisible until `commit`."""

    def __init__(self, path: StrPath, index: StrPath | bool = True) -> None:
        self._path = os.path.abspath(path)
        place = index_path(path) if isinstance(index, bool) else os.fspath(index)
        self._index_paths = [] if index is False else [os.path.abspath(place)]
        if os.path.realpath(place).lower() == os.path.realpath(path).lower():
            raise ValueError(f"{self._path} cannot be its own index")
        for existing in index_places(path):
            require_writable(existing)  # Now, rather than after hours of writing.
        self.data = AtomicFile(path)
        self.index = None
        try:
            self.index = None if index is False else AtomicFile(place)
        except BaseException:
            self.discard()
            raise

    def commit(self) -> None:
        """Publish. Every index that a reader could find is replaced too, or removed."""
        places = sorted({*self._index_paths, *index_places(self._path)})
        commit_with_sidecar(self.data, self.index, places)

    def discard(self) -> None:
        """Drop whatever is not published."""
        self.data.discard()
        if self.index and not self.data.committed:  # Otherwise it may be the keys' only copy.
            self.index.discard()


class _Written(NamedTuple):
    """How much of a set is in its files."""

    records: int = 0
    data_bytes: int = 0
    index_bytes: int = 0


class Writer:
    """Writes a `.rec` file and its index, which appear on `close()` or at the end of `with`.

    An exception that leaves the `with` block publishes nothing. Threads may share a writer;
    processes may not.

    Args:
        path: The `.rec` file.
        index: Another place for the index, or False to write none.

    Raises:
        OSError: The file or one of its indexes cannot be written.

    Example:
        >>> from laymap.formats import recordio
        >>> with recordio.Writer("train.rec") as out:
        ...     out.write(b"payload", key="first")
        >>> bytes(recordio.open("train.rec").by_key("first"))
        b'payload'
    """

    def __init__(self, path: StrPath, index: StrPath | bool = True) -> None:
        self.path = os.fspath(path)
        # What is written, then a key and a payload for each record that is not. Each change to the
        # list is one step, so `write` needs no lock, and Ctrl-C cannot lose or repeat a record.
        self._queue: list[Any] = [_Written()]
        self._queued_bytes = 0
        self._lock = threading.RLock()
        self._failure: BaseException | None = None
        self._files = AtomicSet(path, index)
        self._owner = threads.process
        self._open_in: object = threads.process

    def write(self, payload: Any, key: int | str | None = None) -> None:
        """Add one record.

        Args:
            payload: Any buffer. Its bytes are taken at once.
            key: By default, the record's position.

        Raises:
            FormatError: The key would not read back the same. The writer stays usable.
            LimitError: The payload has 2^29 bytes or more. The writer stays usable.
            OSError: Writing failed, so nothing will be published.
            LaymapError: The writer is closed, has failed, or is another process's.
        """
        if type(payload) is not bytes:
            payload = snapshot(payload)
        if key is not None and type(key) is not int:
            key = checked_key(key)
        self._queued_bytes = queued = self._queued_bytes + len(payload) + _RECORD_OVERHEAD
        if queued > _BLOCK_BYTES:
            require_length(len(payload))
            self.tell()
            self._queued_bytes += len(payload)
        self._queue.extend((key, payload))
        if self._open_in is not threads.process:  # Last, or another thread's `close` could miss it.
            self._require_open()

    def __len__(self) -> int:
        return int(self._queue[0].records) + len(self._queue) // 2

    def __repr__(self) -> str:
        state = "" if self._open_in else ", closed"
        return f"<Writer of {self.path!r}: {len(self):,} records{state}>"

    def tell(self) -> int:
        """The offset of the next record."""
        self._require_owner()
        with self._lock:
            self._require_open()
            try:
                return self._flush().data_bytes
            except Exception as error:  # On NFS it may stand for any earlier block, so no retry.
                self.discard()
                self._failure = error
                raise

    def close(self) -> None:
        """Publish every record that `write` accepted. After `discard` this does nothing.

        Raises:
            OSError: Writing failed, so the old set stays.
            LaymapError: An earlier call failed so, or the writer is another process's.
        """
        self._require_owner()
        with self._lock:
            self._require_no_failure()
            if self._open_in:
                try:
                    self._open_in = None
                    self._flush()
                    self._files.commit()
                except BaseException as error:
                    self._failure = None if self._files.data.committed else error
                    raise
                finally:
                    self.discard()

    def discard(self) -> None:
        """Close without publishing."""
        if self._owner is threads.process:
            with self._lock:
                self._open_in, self._queued_bytes = None, _BLOCK_BYTES
                self._files.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def __del__(self) -> None:
        if getattr(self, "_open_in", False) is threads.process:
            self.discard()
            warnings.warn(f"{self.path} was not written: its Writer was never closed", stacklevel=1)

    def _flush(self) -> _Written:
        """Write the queued records. If that is interrupted, the next call writes over the part."""
        self._queued_bytes = 0
        block = self._queue.copy()
        written: _Written = block[0]
        if keys := block[1::2]:
            words, offsets = frame_records(block[2::2])
            self._files.data.write_at(written.data_bytes, words.data)
            lines = b""
            if self._files.index:
                listed = _or_positions(keys, written.records)
                lines = format_index(listed, offsets + written.data_bytes)
                self._files.index.write_at(written.index_bytes, lines)
            written = _Written(
                written.records + len(keys),
                written.data_bytes + words.nbytes,
                written.index_bytes + len(lines),
            )
            self._queue[: len(block)] = [written]
        return written

    def _require_owner(self) -> None:
        if self._owner is not threads.process:
            raise LaymapError(
                f"{self.path}: only the process that opened a writer can use it; "
                "send it the records, or give each process a file of its own"
            )

    def _require_no_failure(self) -> None:
        if self._failure is not None:
            message = f"{self.path} was not written, because of an earlier {self._failure!r}"
            raise LaymapError(message) from self._failure

    def _require_open(self) -> None:
        self._require_owner()
        self._require_no_failure()
        if not self._open_in:
            raise ClosedError(f"the writer of {self.path} is closed")


def _or_positions(keys: list[Any], first: int) -> Sequence[int | str]:
    """Give the records that have no key their positions."""
    if keys == [None] * len(keys):
        return range(first, first + len(keys))
    if None not in keys:
        return keys
    return [position if key is None else key for position, key in enumerate(keys, first)]


def snapshot(buffer: Any) -> bytes:
    """Copy a payload, which its owner may change before the block is written."""
    view = memoryview(buffer)
    if isinstance(buffer, np.ndarray) and buffer.dtype.hasobject:
        raise TypeError("an array of Python objects has no bytes to store")
    require_length(view.nbytes)
    return view.tobytes()


def require_length(length: int) -> None:
    """Refuse a payload that is too long for a frame."""
    if length > MAX_LENGTH:
        raise LimitError(f"a payload of {length:,} bytes is past RecordIO's limit of 2^29 - 1")
