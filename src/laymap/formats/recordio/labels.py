"""The labels of many images as one array, from their headers alone."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LimitError
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.header import HEADER_BYTES, Label
from laymap.formats.recordio.heads import Heads
from laymap.layout import Layout, Streamed, array, block_slices, built, i64, layout
from laymap.records.payloads import PAGE_BYTES
from laymap.records.selection import Selection, digest, rows_at

MAX_LABEL_EXPANSION = 16
"""`labels` pads all vectors to the longest; past 1 GiB it may be this many times the data."""

_HEADS_BYTES = 1 << 18


def _label_array(count: int, width: int) -> Any:
    if width > 0:
        return array(np.float32, count, width)
    return array(np.int64 if width else np.float32, count)


@layout(byte_order="=")
class Labels(Layout):
    count: int = i64()
    width: int = i64()
    """0 for one number each, and -1 for one class each."""
    values: NDArray[Any] = built(_label_array, count, width)


def read_labels(
    heads: Heads, selection: Selection, class_width: int, read: Callable[[int], object]
) -> NDArray[Any]:
    """The labels of some rows, from the cache after the first time.

    Args:
        class_width: If not 0, labels are classes: each the first of at most this many numbers.
        read: Reads the image at a place in `selection`, to raise its error.
    """
    count = len(selection)

    def blocks(width: int) -> Iterator[tuple[Offsets, NDArray[np.float32]]]:
        """Runs of label counts, with the first `width` labels of each image."""
        for part in block_slices(count, _HEADS_BYTES // (HEADER_BYTES + 4 * width)):
            rows = rows_at(selection, np.arange(part.start, part.stop))
            headers, bodies, vectors = heads.read(rows, width)
            flags = headers["flag"].astype(np.int64)
            block = np.where(np.arange(width) < flags[:, None], vectors, np.float32("nan"))
            np.copyto(block[:, 0], headers["label"], where=flags == 0)
            invalid = bodies < 0
            if class_width:
                invalid |= (flags > class_width) | ~are_classes(block[:, 0])
            for place in np.flatnonzero(invalid):
                read(part.start + int(place))
            yield flags, block

    def streamed(shape: tuple[int, ...], dtype: type, width: int) -> Any:
        return Streamed(shape, np.dtype(dtype), (block for _, block in blocks(width)))

    def build() -> Labels:
        if class_width:
            return Labels(count=count, width=-1, values=streamed((count,), np.int64, 1))
        numbers, width = [np.empty(0, np.float32)], 0
        for flags, block in blocks(1):
            numbers.append(block[:, 0].copy())
            width = max(width, int(flags.max()))
        if not width:
            return Labels(count=count, width=0, values=np.concatenate(numbers))
        stored = sum(file.size for file in heads.catalog.files)
        if (size := 4 * width * count) > max(1 << 30, MAX_LABEL_EXPANSION * stored):
            raise LimitError(
                f"{heads.catalog.files[0].path}: padding every label to {width:,} values would "
                f"take {size:,} bytes; read them image by image"
            )
        return Labels(count=count, width=width, values=streamed((count, width), np.float32, width))

    options = (class_width, digest(selection))
    return heads.catalog.derived(Labels, build, count * PAGE_BYTES, options).values


def are_classes(numbers: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which numbers are whole, and fit int64."""
    with np.errstate(invalid="ignore"):
        return np.asarray((np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers)))


def class_of(label: Label, class_width: int) -> int:
    """A label as a class: the first of at most `class_width` numbers, which must be whole."""
    is_vector = isinstance(label, np.ndarray)
    number = float(label[0] if isinstance(label, np.ndarray) else label)
    if not (number.is_integer() and abs(number) < 2**63) or (
        is_vector and np.size(label) > class_width
    ):
        remedy = "leave out label_type" if class_width == 1 else "pass faces=False"
        raise FormatError(
            expected="a whole number for the class",
            found=label if class_width == 1 else number,
            hint=f"if these labels are no classes, {remedy}",
        )
    return int(number)
