"""Record sets with more members: those of bytes, and those of labelled items."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.records import copying
from laymap.records.recordset import Positions, RecordSet
from laymap.storage import Bytes
from laymap.storage.lazy import cached_property

Item = TypeVar("Item")
Label = TypeVar("Label")


class ByteSet(RecordSet[Bytes]):
    """A record set whose items are read-only uint8 arrays; `bytes(record)` copies one."""

    def gather(self, positions: Positions) -> tuple[Bytes, NDArray[np.int64]]:
        """Copy some payloads end to end into one new buffer.

        Args:
            positions: As for `batch`.

        Returns:
            The buffer and int64 offsets: payload `k` is `buffer[offsets[k]:offsets[k + 1]]`.
        """
        rows = self._requested(positions)
        if spans := self._store.spans(rows):
            return copying.joined(*spans)
        offsets = np.zeros(len(rows) + 1, np.int64)
        payloads = self._read(rows, positions)
        np.cumsum(_lengths(payloads), out=offsets[1:])
        return np.concatenate([np.empty(0, np.uint8), *payloads]), offsets

    def padded(
        self, positions: Positions, width: int | None = None
    ) -> tuple[Bytes, NDArray[np.int64]]:
        """Copy some payloads into the rows of one new array, followed by zeros.

        Args:
            positions: As for `batch`.
            width: The length of a row; by default, that of the longest payload.

        Returns:
            A uint8 array of shape `(len(positions), width)`, and each payload's length.

        Raises:
            ValueError: A payload is longer than `width`. None is ever cut.
        """
        rows = self._requested(positions)
        if spans := self._store.spans(rows):
            data, starts, stops = spans
            lengths = stops - starts
            return copying.padded(data, starts, lengths, _width(lengths, width, positions)), lengths
        payloads = self._read(rows, positions)
        lengths = _lengths(payloads)
        return copying.rows_of(payloads, _width(lengths, width, positions)), lengths


def _lengths(payloads: Sequence[Bytes]) -> NDArray[np.int64]:
    return np.fromiter(map(len, payloads), np.int64, len(payloads))


def _width(lengths: NDArray[np.int64], width: int | None, positions: Positions) -> int:
    longest = int(np.maximum.reduce(lengths, initial=0))
    if width is not None and operator.index(width) < longest:
        place = (
            f"record {positions[int(lengths.argmax())]} has {longest:,} bytes"
            if longest
            else "none fits"
        )
        raise ValueError(f"width is {width:,}, but {place}")
    return longest if width is None else width


class LabelledSet(RecordSet[tuple[Item, Label]]):
    """A record set whose items are pairs of a body, such as an image file, and its label."""

    @cached_property
    def labels(self) -> NDArray[Any]:
        """Every record's label, found with no body read."""
        return self.column("label")

    @property
    def classes(self) -> Sequence[str] | None:
        """The name of each class, by label; None if the files have no names for them."""
        return self._store.classes

    @cached_property
    def _class_count(self) -> int:
        """Of the whole set, so that all its subsets agree."""
        if self.classes is not None:
            return len(self.classes)
        labels = self._store.column("label", self._store.shown)
        if labels.ndim != 1 or not (labels == np.floor(labels)).all() or labels.min(initial=0) < 0:
            raise FormatError(
                "its labels are not classes, which are whole numbers from 0 up",
                path=self.paths[0],
                hint="join it without offset_labels",
            )
        return int(labels.max(initial=-1)) + 1
