"""TFRecord for the record engine. The index keeps each payload's place and its checksum."""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any, TypeVar

import attrs
import google_crc32c
import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.tfrecord.example import Example, parse_examples
from laymap.formats.tfrecord.frame import CRC_BYTES, HEAD_BYTES, Frame, starts_with_frame, unmasked
from laymap.records import Container, Entries, Shard, frame_runs
from laymap.storage import Bytes, Source

Item = TypeVar("Item")

_SNIFFED_BYTES = 1 << 12


@attrs.define(slots=False)
class TFRecord(Container[Item]):
    """What raw records and Examples share, which includes their index."""

    verify: bool

    name = "tfrecord"
    suffixes = (".tfrecord", ".tfrecords", ".tfrec")
    sidecar_suffixes = (".idx", ".index", ".tfindex")
    columns = ("crc32c",)

    @property
    def index_options(self) -> None:
        return None

    def entries(self, shard: Shard) -> Iterator[Entries]:
        file = shard.file
        # A length can look like the magic of a compression, so its checksum is tried first.
        if not starts_with_frame(file.read(0, HEAD_BYTES)):
            _refuse_zlib(file)
        for offsets, sizes in frame_runs(Frame, file):
            crcs = unmasked(_words_at(file, offsets + sizes - CRC_BYTES))
            lengths = sizes - (HEAD_BYTES + CRC_BYTES)
            yield Entries(offsets + HEAD_BYTES, lengths, columns={"crc32c": crcs})


class Payloads(TFRecord[Bytes]):
    """Items are the payloads."""

    gives_bytes = True
    gives_views = True

    @property
    def decodes(self) -> bool:
        return self.verify

    def decode(self, payload: Bytes, crc: int) -> Bytes:  # type: ignore[override]
        return _verified(payload, crc)

    def decode_batch(self, payloads: list[Any], *columns: list[int]) -> list[Bytes]:
        if list(map(google_crc32c.value, payloads)) == columns[0]:
            return payloads
        return super().decode_batch(payloads, *columns)


@attrs.define(slots=False)
class Examples(TFRecord[Example]):
    """Items are the features of an Example or a SequenceExample: all, or those named."""

    features: frozenset[str] | None

    def decode(self, payload: Bytes, crc: int) -> Example:  # type: ignore[override]
        checked = _verified(payload, crc) if self.verify else payload
        return parse_examples([checked], self.features)[0]

    def decode_batch(self, payloads: list[Any], *columns: list[int]) -> list[Example]:
        checked = map(_verified, payloads, *columns) if self.verify else payloads
        return parse_examples(checked, self.features)


def _verified(payload: Bytes, crc: int) -> Bytes:
    if (found := google_crc32c.value(payload)) == crc:
        return payload
    edited = "if you edit records in memory, open the set with verify=False"
    raise FormatError(
        "the payload does not match its checksum",
        expected=f"CRC-32C {crc:#010x}",
        found=f"{found:#010x}",
        hint=edited if payload.flags.writeable else None,
    )


def _words_at(file: Source, offsets: NDArray[np.int64]) -> NDArray[np.uint32]:
    """The checksums that end a run of frames. The last frame may be huge, so it is not fetched."""
    first, others = int(offsets[0]), offsets[:-1]
    words = np.empty(len(offsets), np.uint32)
    words[-1] = int.from_bytes(file.read(int(offsets[-1]), CRC_BYTES), "little")
    if len(others):
        span = int(others[-1]) - first
        every = np.ndarray(span + 1, "<u4", file.slice(first, span + CRC_BYTES), strides=(1,))
        words[:-1] = every[others - first]
    return words


def _refuse_zlib(file: Source) -> None:
    """TensorFlow also writes bare zlib streams, which the engine cannot know by a magic."""
    with contextlib.suppress(zlib.error):
        stream = zlib.decompressobj()
        if stream.decompress(file.read(0, _SNIFFED_BYTES), HEAD_BYTES) or stream.eof:
            raise FormatError(
                "it is compressed as a whole with zlib, which allows no random access",
                hint="unpack it with `pigz -dz < FILE > UNPACKED`",
            )
