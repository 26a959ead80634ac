"""The image headers of many records, read without their bodies."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.header import HEADER_BYTES, headers_in
from laymap.formats.recordio.reader import RecordFile
from laymap.layout import ByteOrder
from laymap.records import RecordSet
from laymap.records.filestore import FileStore
from laymap.records.payloads import FramedPayloads


class Heads:
    """Reads the starts of the payloads of a store."""

    def __init__(self, store: FileStore[Any]) -> None:
        self.catalog = store.catalog
        self.payloads = cast(FramedPayloads, store.payloads)

    @classmethod
    def of(cls, records: RecordSet[Any]) -> "Heads":
        """Those of the store behind an opened RecordIO set."""
        return cls(cast(FileStore[Any], records._store))

    def reader(self, number: int) -> RecordFile:
        """The reader of one of the files."""
        return cast(RecordFile, self.payloads.reader(number))

    def owners(self, rows: Offsets) -> NDArray[np.intp]:
        """Which file holds each record."""
        return self.catalog.joined.placement.owners_of(self.catalog.spans[rows, 0])

    def read(self, rows: Offsets, labels: int = 0) -> tuple[NDArray[np.void], Offsets, Any]:
        """Each header, its body's length (negative if no header fits), and `labels` floats."""
        stored, lengths = self.payloads.heads(rows, HEADER_BYTES + 4 * labels)
        headers, vectors = headers_in(stored), stored[:, HEADER_BYTES:].view("<f4")
        owners = self.owners(rows)
        numbers = np.flatnonzero(np.bincount(owners)).tolist()
        if big := [number for number in numbers if self.reader(number).order is ByteOrder.BIG]:
            swapped = np.isin(owners, big)
            headers[swapped] = headers[swapped].byteswap()
            vectors[swapped] = vectors[swapped].byteswap()
        return headers, lengths - HEADER_BYTES - 4 * headers["flag"].astype(np.int64), vectors
