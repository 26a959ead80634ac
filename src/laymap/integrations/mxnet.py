"""`mxnet.recordio` on laymap, so that a script moves by changing one import. See docs/mxnet.md."""

import functools
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from laymap.errors import ClosedError, LaymapError
from laymap.formats import recordio
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.shard import Shard
from laymap.storage import StrPath
from laymap.storage.random_access import RandomAccessFile


class IRHeader(NamedTuple):
    """The image header. `label` is a number, or a float32 array of `flag` values."""

    flag: int
    label: Any
    id: int
    id2: int


class _KeyedWriter(recordio.Writer):
    """Lists only the records that were given a key, as MXNet does, and remembers their offsets."""

    def __init__(self, path: StrPath, index: StrPath | bool) -> None:
        super().__init__(path, index)
        self.offsets: list[int] = []

    def _listed(self, offsets: Offsets) -> tuple[Offsets, list[int | str]]:
        listed = offsets[list(self._keys)]
        self.offsets += listed.tolist()
        return listed, list(self._keys.values())


def _publish(writer: recordio.Writer, handled_at_opening: int) -> None:
    """Close a writer that its script left open, unless the process is ending in an exception."""
    in_main = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    in_worker = id(sys.exception()) not in (id(None), handled_at_opening)
    if multiprocessing.util.is_exiting() and (in_main or in_worker):
        writer.discard()
    writer.close()


class MXRecordIO:
    """Reads (`flag` "r") or writes ("w") records in order, as `bytes`.

    A written file appears on `close()`, when the object is dropped, or when the process ends with
    no uncaught exception.
    """

    def __init__(self, uri: StrPath, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"Invalid flag {flag}")
        self.uri = os.path.abspath(uri)
        self.flag = flag
        self.writable = flag == "w"
        self._shard: Shard | None = None
        self._writer: _KeyedWriter | None = None
        self._offset = 0
        self.open()

    @property
    def is_open(self) -> bool:
        """Whether it can read or write."""
        return self._shard is not None or self._writer is not None

    def open(self) -> None:
        """Open the file, at its start."""
        self.close()
        self._offset = 0
        if self.writable:
            self._writer = _KeyedWriter(self.uri, self._written_index())
            # Unlike `weakref.finalize`, this also runs in a worker process, and never in a fork.
            self._finalise = multiprocessing.util.Finalize(
                self, _publish, [self._writer, id(sys.exception())], exitpriority=0
            )
        else:
            self._shard = self._open_shard()

    def reset(self) -> None:
        """Close and open again."""
        self.open()

    def close(self) -> None:
        """Close the file; a written one is published."""
        writer, self._writer, self._shard = self._writer, None, None
        if writer is not None:
            self._finalise.cancel()
            writer.close()

    def write(self, buf: bytes) -> None:
        """Append a record."""
        self._require_writer().write(buf)

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        shard = self._shard or self._refuse("reading")
        if self._offset == shard.size:
            return None
        payload, self._offset = shard.read(self._offset)
        return payload.tobytes()

    def tell(self) -> int:
        """The offset of the next record."""
        return self._require_writer().tell() if self.writable else self._offset

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None and self._writer is not None:
            self._writer.discard()
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise LaymapError(f"{self.uri}: a writer cannot be pickled")
        return vars(self) | {"_shard": None, "_records": None, "_idx": {}, "keys": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.open()

    def _written_index(self) -> StrPath | bool:
        return False

    def _open_shard(self) -> Shard:
        return Shard(RandomAccessFile(self.uri, mmap=True, writable=False))

    def _require_writer(self) -> _KeyedWriter:
        return self._refuse("writing") if self._writer is None else self._writer

    def _refuse(self, use: str) -> NoReturn:
        raise ClosedError(f"{self.uri} is not open for {use}")


class MXIndexedRecordIO(MXRecordIO):
    """`MXRecordIO` with an index. `keys` and `idx` are built only if they are used."""

    def __init__(
        self, idx_path: StrPath, uri: StrPath, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path = os.path.abspath(idx_path)
        self.key_type = key_type
        self._records: recordio.Records | None = None
        super().__init__(uri, flag)

    def open(self) -> None:
        """Open both files, at their start."""
        vars(self).pop("keys", None)
        self._idx: dict[Any, int] = {}
        self._idx_size = 0
        super().open()
        self._offsets: Any = self._writer.offsets if self._writer is not None else None

    @functools.cached_property
    def keys(self) -> list[Any]:
        """The keys, in the order of the index."""
        return self._stored_keys()

    @property
    def idx(self) -> dict[Any, int]:
        """The offset of each key."""
        if self._records is not None and not self._idx:
            self._idx = dict(zip(self._stored_keys(), self._records.offsets.tolist(), strict=True))
        elif self.writable:
            if self.is_open:
                self.tell()
            self._idx.update(
                zip(self.keys[self._idx_size :], self._offsets[self._idx_size :], strict=True)
            )
            self._idx_size = len(self.keys)
        return self._idx

    @idx.setter
    def idx(self, offsets: dict[Any, int]) -> None:
        self._idx = offsets

    def seek(self, idx: Any) -> None:
        """Move to the record with a key."""
        if self._shard is None or self._records is None:
            self._refuse("reading")
        if self._idx or self.key_type not in (int, str):
            self._offset = self.idx[idx]
        else:
            self._offset = self._records.offsets.item(self._records.position_of(idx))

    def read_idx(self, idx: Any) -> bytes | None:
        """The record with a key."""
        self.seek(idx)
        return self.read()

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Append a record under a key."""
        key = self.key_type(idx)
        self._require_writer().write(buf, key if type(key) is int else str(key))
        self.keys.append(key)

    def _stored_keys(self) -> list[Any]:
        return (
            [] if self._records is None else list(map(self.key_type, self._records.keys.tolist()))
        )

    def _written_index(self) -> StrPath | bool:
        return self.idx_path

    def _open_shard(self) -> Shard:
        key_type = int if self.key_type is int else str
        self._records = recordio.open([self.uri], self.idx_path, key_type=key_type)
        return self._records._shards.members[0]


def pack(header: Any, s: bytes) -> bytes:
    """Put an image header, or a tuple of its four values, in front of `s`."""
    _, label, id, id2 = header
    return recordio.pack_image(s, label, id, id2)


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """Split a record into its header and the rest."""
    body, label, id, id2 = recordio.unpack_image(np.frombuffer(s, np.uint8))
    flag = len(label) if isinstance(label, np.ndarray) else 0
    return IRHeader(flag, label, id, id2), body.tobytes()


def pack_img(header: Any, img: NDArray[Any], quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Encode a BGR image with OpenCV and pack it. For PNG, `quality` is the compression level."""
    import cv2

    jpeg, png = cv2.IMWRITE_JPEG_QUALITY, cv2.IMWRITE_PNG_COMPRESSION
    setting = {".jpg": jpeg, ".jpeg": jpeg, ".png": png}.get(img_fmt.lower())
    encoded, buffer = cv2.imencode(img_fmt, img, [] if setting is None else [setting, quality])
    if not encoded:
        raise ValueError(f"OpenCV cannot encode this image as {img_fmt}")
    return pack(header, buffer.tobytes())


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    """Split a record, and decode its body with OpenCV into a BGR array."""
    import cv2

    header, body = unpack(s)
    return header, cv2.imdecode(np.frombuffer(body, np.uint8), iscolor)
