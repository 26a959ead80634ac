"""`mxnet.recordio` on laymap, so that a script moves by changing one import. See docs/mxnet.md."""

import contextlib
import io
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self, TextIO

import numpy as np
from numpy.typing import NDArray

from laymap.errors import ClosedError, LaymapError, TruncatedError
from laymap.formats import recordio
from laymap.formats.recordio.frames import frame_record
from laymap.formats.recordio.idx import checked_key, parse_index
from laymap.formats.recordio.paths import index_places
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.writer import require_length, snapshot
from laymap.layout import decode, encode
from laymap.storage import Source, StrPath, require_writable, threads
from laymap.storage.atomic import open_new, write_all
from laymap.storage.lazy import cached_property


class IRHeader(NamedTuple):
    """The image header. `label` is a number, or a float32 array of `flag` values."""

    flag: int
    label: Any
    id: int
    id2: int


class MXRecordIO:
    """Reads or writes records in order, as `bytes`.

    A record is in the file when `write` returns, so it is kept however the script ends.

    Args:
        uri: The `.rec` file.
        flag: "r" to read, or "w" to write.
    """

    is_open = False

    def __init__(self, uri: StrPath, flag: str) -> None:
        self.uri = os.path.abspath(os.fspath(uri).removeprefix("file://"))
        self.flag = flag
        self.handle: RecordFile | io.FileIO | None = None
        self.pid: int | None = None
        self.is_open = False
        self.open()

    def open(self) -> None:
        """Open the file, at its start. Opening it for writing empties it."""
        if self.flag not in ("r", "w"):
            raise ValueError(f"Invalid flag {self.flag}")
        if self.is_open:
            self.close()
        self.writable = self.flag == "w"
        if self.writable:
            self._lock, self._owner = threading.RLock(), threads.process
            self.handle = self._create()
        else:
            self.handle = RecordFile(Source.open(self.uri))
        self._offset, self.pid, self.is_open = 0, os.getpid(), True
        self._was_read = False
        """Whether the cursor is in fact past the record at `_offset`."""

    def reset(self) -> None:
        """Close and open again."""
        self.close()
        self.open()

    def close(self) -> None:
        """Close the file."""
        handle, self.handle, self.pid, self.is_open = self.handle, None, None, False
        if isinstance(handle, io.FileIO):
            handle.close()

    def write(self, buf: bytes) -> None:
        """Append a record."""
        file = self._require_writer()
        require_length(len(payload := buf if type(buf) is bytes else snapshot(buf)))
        stored = frame_record(payload)
        with self._lock:
            start = self._offset
            try:
                write_all(file, stored)
                self._offset = start + len(stored)
            except BaseException:  # Half a record would hide all that the script writes after it.
                if file.seekable():
                    self._offset = file.seek(start)
                    file.truncate()
                raise

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        reader = self.handle
        if not isinstance(reader, RecordFile):
            self._refuse("reading")
        if self.tell() == reader.size:
            return None
        payload, self._offset = reader.read(self._offset)
        return payload.tobytes()

    def tell(self) -> int:
        """The offset of the next record."""
        if self._was_read and isinstance(self.handle, RecordFile):
            self._offset, self._was_read = self.handle.parts(self._offset)[1], False
        return self._offset

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self.is_open:
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable and self.is_open:
            raise LaymapError(f"{self.uri}: an open writer cannot be pickled")
        return vars(self) | {"handle": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_open=False)
        if state["is_open"]:
            self.open()

    def _create(self) -> io.FileIO:
        """Empty the file, and remove the indexes that described it."""
        # An empty one describes nothing: it is open for this file's lines.
        stale = [
            place
            for place in index_places(self.uri)
            if os.path.isfile(place) and os.path.getsize(place)
        ]
        for path in (self.uri, *stale):
            require_writable(path)
        for place in dict.fromkeys(stale):
            os.unlink(place)
        return open_new(self.uri)

    def _require_writer(self) -> io.FileIO:
        if not isinstance(self.handle, io.FileIO):
            self._refuse("writing")
        if self._owner is not threads.process:
            raise RuntimeError(f"{self.uri}: only the process that opened a writer can use it")
        return self.handle

    def _refuse(self, use: str) -> NoReturn:
        raise ClosedError(f"{self.uri} is not open for {use}")


class MXIndexedRecordIO(MXRecordIO):
    """`MXRecordIO` with an index. A reader builds `keys` and `idx` only if they are used.

    Args:
        idx_path: The index.
        uri: The `.rec` file.
        flag: "r" to read, or "w" to write.
        key_type: Makes a key from its text.
    """

    def __init__(
        self, idx_path: StrPath, uri: StrPath, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path = os.path.abspath(idx_path)
        self.key_type = key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        """Open both files, at their start."""
        super().open()
        self._records: recordio.Records | None = None
        if self.writable:
            self.keys, self.idx = [], {}
            return
        for name in ("keys", "idx", "fidx"):
            vars(self).pop(name, None)
        stored_as = int if self.key_type is int else str
        if os.path.getsize(self.idx_path):
            with contextlib.suppress(TruncatedError):
                self._records = recordio.open([self.uri], self.idx_path, key_type=stored_as)
        if self._records is None:
            self._list_unfinished_set(stored_as)

    def close(self) -> None:
        """Close both files."""
        super().close()
        if (fidx := vars(self).get("fidx")) is not None:
            fidx.close()

    @cached_property
    def keys(self) -> list[Any]:
        """The keys, in the order of the index."""
        return self._stored_keys()

    @cached_property
    def idx(self) -> dict[Any, int]:
        """The offset of each key."""
        offsets = [] if self._records is None else self._records.offsets.tolist()
        return dict(zip(self._stored_keys(), offsets, strict=True))

    @cached_property
    def fidx(self) -> TextIO:
        """The index as a text file, at its end."""
        text = io.StringIO(decode(bytes(Source.open(self.idx_path).buffer)), newline=None)
        text.seek(0, io.SEEK_END)
        return text

    def seek(self, idx: Any) -> None:
        """Move to the record with a key."""
        self._seek(idx)

    def _seek(self, idx: Any) -> int | None:
        """Also gives the record's position in `_records`, unless the script's own `idx` decides."""
        if not isinstance(self.handle, RecordFile):
            self._refuse("reading")
        position = None
        if self._records is None or "idx" in vars(self) or self.key_type not in (int, str):
            self._offset = self.idx[idx]
        elif isinstance(idx, str) != (self.key_type is str) or isinstance(idx, list):
            raise KeyError(idx)
        else:
            position = self._records.position_of(idx)
            self._offset = self._records.offsets.item(position)
        self._was_read = False
        return position

    def read_idx(self, idx: Any) -> bytes:
        """The record with a key."""
        position = self._seek(idx)
        if self._records is not None:  # A record set prefetches, so it reads only what is asked.
            if position is None and self.key_type in (int, str):
                with contextlib.suppress(KeyError):
                    position = self._records.position_of(idx)
            if position is not None and self._records.offsets.item(position) == self._offset:
                payload, self._was_read = self._records[position], True
                return payload.tobytes()
        record = self.read()
        if record is None:
            problem = f"the file ends before the record with the key {idx!r}"
            raise TruncatedError(problem, path=self.uri, offset=self._offset)
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Append a record.

        Args:
            idx: Its key.
            buf: Its bytes.
        """
        self._require_writer()
        key = self.key_type(idx)
        text = key if type(key) is int else checked_key(str(key))
        with self._lock:
            offset = self._offset
            self.write(buf)
            write_all(self._index_file, encode(f"{text}\t{offset}\n"))
            self.idx[key] = offset
            self.keys.append(key)

    def __getstate__(self) -> dict[str, Any]:
        dropped = ("fidx", "_index_file", *(("keys", "idx") if self.is_open else ()))
        state = super().__getstate__() | ({"_records": None} if self.is_open else {})
        return {name: value for name, value in state.items() if name not in dropped}

    def _create(self) -> io.FileIO:
        for path in (self.uri, self.idx_path, *index_places(self.uri)):
            require_writable(path)
        self._index_file = open_new(self.idx_path)
        index = io.BufferedWriter(self._index_file)
        self.fidx = io.TextIOWrapper(index, "utf-8", "surrogateescape", "\n", line_buffering=True)
        return super()._create()

    def _stored_keys(self) -> list[Any]:
        keys = [] if self._records is None else self._records.keys.tolist()
        return list(map(self.key_type, keys))

    def _list_unfinished_set(self, stored_as: type) -> None:
        """Take the whole lines of the index as they are, so that only missing records fail."""
        lines, _, _ = bytes(Source.open(self.idx_path).buffer).rpartition(b"\n")
        keys, offsets, _ = parse_index(Source.from_bytes(lines + b"\n", self.idx_path), stored_as)
        texts = map(decode, keys.tolist()) if keys.dtype == object else keys.tolist()
        self.keys = list(map(self.key_type, texts))
        self.idx = dict(zip(self.keys, offsets.view(np.uint64).tolist(), strict=True))


def pack(header: Any, s: bytes) -> bytes:
    """Make an image record.

    Args:
        header: An `IRHeader`, or a tuple of its four values.
        s: The body.
    """
    _, label, id, id2 = header
    return recordio.pack_image(s, label, id, id2)


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """Split a record into its header and the rest."""
    body, label, id, id2 = recordio.unpack_image(np.frombuffer(s, np.uint8))
    flag = len(label) if isinstance(label, np.ndarray) else 0
    return IRHeader(flag, label, id, id2), body.tobytes()


def pack_img(header: Any, img: NDArray[Any], quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Encode an image with OpenCV and pack it.

    Args:
        header: As for `pack`.
        img: The pixels, in BGR order.
        quality: For JPEG from 1 to 100; for PNG, the compression level.
        img_fmt: ".jpg" or ".png".
    """
    import cv2

    jpeg, png = cv2.IMWRITE_JPEG_QUALITY, cv2.IMWRITE_PNG_COMPRESSION
    setting = {".jpg": jpeg, ".jpeg": jpeg, ".png": png}.get(img_fmt.lower())
    encoded, buffer = cv2.imencode(img_fmt, img, [] if setting is None else [setting, quality])
    if not encoded:
        raise ValueError(f"OpenCV cannot encode this image as {img_fmt}")
    return pack(header, buffer.tobytes())


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    """Split a record, and decode its body with OpenCV into a BGR array.

    Args:
        s: The record.
        iscolor: The flag for `cv2.imdecode`; by default the image keeps its channels.
    """
    import cv2

    header, body = unpack(s)
    return header, cv2.imdecode(np.frombuffer(body, np.uint8), iscolor)
