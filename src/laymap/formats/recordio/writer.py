"""Writing a record set, byte for byte as MXNet does, so that it appears whole or not at all."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from laymap.errors import ClosedError, LaymapError, LimitError
from laymap.formats.recordio.frames import MAX_LENGTH, Offsets, frame_records
from laymap.formats.recordio.idx import UNFINISHED, checked_key, format_index
from laymap.formats.recordio.paths import index_path, index_places
from laymap.storage import AtomicFile, StrPath
from laymap.storage.atomic import commit_with_sidecar

_BLOCK_BYTES = 1 << 22
_RECORD_OVERHEAD = 512
"""Counted for each record, so that a block of small ones stays in the processor's cache."""


class SetDraft:
    """The next version of a `.rec` file and its index, filled with framed records."""

    def __init__(self, path: StrPath, index: StrPath | bool = True) -> None:
        self.size = 0
        self._path = os.path.abspath(path)
        self._process = os.getpid()
        place = index_path(path) if isinstance(index, bool) else os.fspath(index)
        self._index_path = os.path.abspath(place) if index is not False else None
        if self._index_path and os.path.realpath(self._index_path) == os.path.realpath(path):
            raise ValueError(f"{self._path} cannot be its own index")
        self._data = AtomicFile(path)
        self._index = None
        try:
            self._index = AtomicFile(self._index_path) if self._index_path else None
        except BaseException:
            self.discard()
            raise

    def append(self, stored: memoryview) -> None:
        """Add stored records."""
        self._write(self._data, stored)
        self.size += stored.nbytes

    def list_in_index(self, offsets: Offsets, keys: Sequence[int | str]) -> None:
        """Add lines to the index."""
        if self._index is not None and len(keys):
            self._write(self._index, format_index(keys, offsets))

    def _write(self, draft: AtomicFile, data: bytes | memoryview) -> None:
        self._require_owner()
        draft.file.write(data)
        draft.file.flush()  # A forked child must inherit nothing that it could write again.

    def commit(self) -> None:
        """Publish. Every index that a reader could find is replaced too, or removed."""
        self._require_owner()
        places = {self._index_path, *index_places(self._path)}
        commit_with_sidecar(self._data, self._index, sorted(filter(None, places)), UNFINISHED)

    def discard(self) -> None:
        """Drop whatever is not published."""
        if os.getpid() == self._process:
            for draft in filter(None, (self._data, self._index)):
                draft.discard()

    def _require_owner(self) -> None:
        if os.getpid() != self._process:
            raise LaymapError(f"{self._path}: only the process that opened a writer can use it")


class Writer:
    """Writes a `.rec` file and its index, which appear on `close()` or at the end of `with`.

    `index` names another place for the index; False writes none. An exception in the `with` block
    publishes nothing. Use a writer from one thread at a time.
    """

    def __init__(self, path: StrPath, index: StrPath | bool = True) -> None:
        self.path = os.fspath(path)
        self._draft: SetDraft | None = SetDraft(path, index)
        self._payloads: list[bytes] = []
        self._keys: dict[int, int | str] = {}
        self._flushed = 0
        self._room = _BLOCK_BYTES

    def write(self, payload: Any, key: int | str | None = None) -> None:
        """Add the bytes of any buffer as one record. Its key is its position unless given."""
        if type(payload) is not bytes:
            payload = _snapshot(payload)
        if key is not None and type(key) is not int:
            key = checked_key(key)
        room = self._room - len(payload) - _RECORD_OVERHEAD
        if room < 0:
            _require_length(len(payload))
            self._flush()
            room = _BLOCK_BYTES - len(payload)
        if key is not None:
            self._keys[len(self._payloads)] = key
        self._payloads.append(payload)
        self._room = room

    def __len__(self) -> int:
        return self._flushed + len(self._payloads)

    def __repr__(self) -> str:
        return (
            f"<Writer of {self.path!r}: {len(self):,} records{'' if self._draft else ', closed'}>"
        )

    def tell(self) -> int:
        """The offset of the next record."""
        return self._flush().size

    def close(self) -> None:
        """Publish the set."""
        if self._draft is not None:
            try:
                self._flush().commit()
            finally:
                self.discard()

    def discard(self) -> None:
        """Close without publishing."""
        if self._draft is not None:
            self._draft.discard()
        self._draft, self._room = None, -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            self.discard()
        self.close()

    def __del__(self) -> None:
        if getattr(self, "_draft", None) is not None:
            self.discard()
            warnings.warn(f"{self.path} was not written: its Writer was never closed", stacklevel=1)

    def _flush(self) -> SetDraft:
        if self._draft is None:
            raise ClosedError(f"the writer of {self.path} is closed")
        if self._payloads:
            try:
                words, offsets = frame_records(self._payloads)
                self._draft.list_in_index(*self._listed(offsets + self._draft.size))
                self._draft.append(words.data)
            except BaseException:  # Part of a block may be written, so none of it can be trusted.
                self.discard()
                raise
            self._flushed, self._payloads, self._keys = len(self), [], {}
        return self._draft

    def _listed(self, offsets: Offsets) -> tuple[Offsets, list[int | str]]:
        """The offsets and keys that the index gets for a block."""
        if len(self._keys) == len(offsets):
            return offsets, list(self._keys.values())
        keys: list[int | str] = list(range(self._flushed, len(self)))
        for place, key in self._keys.items():
            keys[place] = key
        return offsets, keys


def _snapshot(buffer: Any) -> bytes:
    """Copy a payload, which its owner may change before the block is written."""
    view = memoryview(buffer)
    if isinstance(buffer, np.ndarray) and buffer.dtype.hasobject:
        raise TypeError("an array of Python objects has no bytes to store")
    _require_length(view.nbytes)
    return view.tobytes()


def _require_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise LimitError(f"a payload of {length:,} bytes is past RecordIO's limit of 2^29 - 1")
