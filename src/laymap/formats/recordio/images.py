"""A record set read through the image header: bodies with their labels."""

import functools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LimitError
from laymap.formats.recordio.catalog import Catalog, IndexOption
from laymap.formats.recordio.faces import declared_counts, hidden_rows, image_rows
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.header import (
    HEADER_BYTES,
    Label,
    first_labels,
    headers_in,
    unpack_image,
)
from laymap.formats.recordio.keys import Selection
from laymap.formats.recordio.paths import Paths, expand
from laymap.formats.recordio.shard import VECTOR_MIN
from laymap.formats.recordio.view import Positions, SetView, Step, narrowed
from laymap.layout import Streamed, array, built, i64, layout
from laymap.storage import Bytes
from laymap.storage.cache import CacheOption

Image: TypeAlias = tuple[Bytes, Label]

MAX_LABEL_EXPANSION = 16
"""`labels` pads all vectors to the longest; past 1 GiB it may be this many times the data."""

_HEADS_BYTES = 1 << 18
_PAGE_BYTES = 1 << 12


def _label_array(count: int, width: int) -> Any:
    if width > 0:
        return array(np.float32, count, width)
    return array(np.int64 if width else np.float32, count)


@layout(byte_order="=")
class Labels:
    count: int = i64()
    width: int = i64()
    """0 for one number each, and -1 for one class each."""
    values: NDArray[Any] = built(_label_array, count, width)


class Images(SetView[Image]):
    """Pairs of a body, such as a JPEG file, as a uint8 view, and a label.

    A label is a float or a float32 vector as stored, or in a face set the class as an integer.
    """

    def __init__(
        self, catalog: Catalog, reopen: functools.partial[Any], selection: Selection
    ) -> None:
        super().__init__(catalog, reopen, selection)
        self.is_face_set: bool = reopen.keywords["faces"]

    @overload
    def __getitem__(self, position: int | np.integer[Any]) -> Image: ...
    @overload
    def __getitem__(self, position: slice) -> Self: ...
    @overload
    def __getitem__(self, position: Positions) -> list[Image]: ...
    def __getitem__(self, position: Any) -> Any:
        try:
            return self._image(self._offsets.item(operator.index(position)))
        except (TypeError, IndexError, OverflowError, FormatError):
            return self._selected(position)

    def by_key(self, key: int | str) -> Image:
        """The image that the index calls `key`; of several, the last."""
        return self[self.position_of(key)]

    @functools.cached_property
    def labels(self) -> NDArray[Any]:
        """All labels, from the headers alone, and from the cache after the first time.

        A face set gives int64 classes, and numbers a float32 array. Vectors are rows, padded to
        the longest with NaN.
        """
        options = (self.is_face_set, self._steps)
        return self._catalog.derived(
            Labels, self._read_labels, len(self) * _PAGE_BYTES, options
        ).values

    def _read_labels(self) -> Labels:
        if self.is_face_set:
            classes = Streamed((len(self),), np.dtype(np.int64), self._class_blocks())
            return Labels(count=len(self), width=-1, values=classes)  # type: ignore[arg-type]
        numbers, width = [np.empty(0, np.float32)], 0
        for _, flags, block in self._label_blocks(1):
            numbers.append(block[:, 0].copy())
            width = max(width, int(flags.max()))
        if not width:
            return Labels(count=len(self), width=0, values=np.concatenate(numbers))
        if (size := 4 * width * len(self)) > max(1 << 30, MAX_LABEL_EXPANSION * self.stored_bytes):
            raise LimitError(
                f"{self.paths[0]}: padding every label to {width:,} values would take {size:,} "
                "bytes; read them image by image"
            )
        blocks = (block for _, _, block in self._label_blocks(width))
        rows = Streamed((len(self), width), np.dtype(np.float32), blocks)
        return Labels(count=len(self), width=width, values=rows)  # type: ignore[arg-type]

    def _class_blocks(self) -> Iterator[NDArray[np.float32]]:
        for start, _, block in self._label_blocks(1):
            for place in np.flatnonzero(~_are_classes(block)):
                self._item(start + int(place))  # Raises, with the record's place.
            yield block

    def _label_blocks(self, width: int) -> Iterator[tuple[int, Offsets, NDArray[np.float32]]]:
        """Runs of (first position, label counts, the first `width` labels of each image)."""
        size = HEADER_BYTES + 4 * width
        step = max(_HEADS_BYTES // size, 1)
        for start in range(0, len(self), step):
            heads, lengths = self._heads(np.arange(start, min(start + step, len(self))), size)
            headers, bodies = headers_in(heads, lengths)
            flags = headers["flag"].astype(np.int64)
            for place in np.flatnonzero(bodies < 0):
                self._item(start + int(place))  # Raises, with the record's place.
            vectors = heads[:, HEADER_BYTES:].view("<f4")
            block = np.where(np.arange(width) < flags[:, None], vectors, np.float32("nan"))
            np.copyto(block[:, 0], headers["label"], where=flags == 0)
            yield start, flags, block

    def _image(self, offset: int) -> Image:
        only = self._shards.only
        shard, offset = (only, offset) if only else self._shards.locate(offset)
        try:
            body, label, _, _ = unpack_image(shard.payload(offset), shard.order)
            return body, _class_of(label) if self.is_face_set else label
        except FormatError as error:
            error.path, error.offset = shard.path, offset
            raise

    def _items(self, offsets: Offsets) -> list[Image]:
        shard = self._shards.only
        if shard is None or shard.words is None or len(offsets) < VECTOR_MIN:
            return list(map(self._image, offsets.tolist()))
        starts, stops, unusual = shard.bounds(offsets)
        flags, numbers = first_labels(shard.words, starts >> 2)
        starts += HEADER_BYTES + 4 * flags
        singly = (starts > stops) | (~_are_classes(numbers) if self.is_face_set else flags > 0)
        singly[unusual] = True
        labels = np.where(singly, 0, numbers).astype(np.int64) if self.is_face_set else numbers
        images = list(zip(shard.slices(starts, stops), labels.tolist(), strict=True))
        for place in singly.nonzero()[0].tolist():
            images[place] = self._image(int(offsets[place]))
        return images


def _are_classes(numbers: NDArray[np.float32]) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):
        return np.asarray((np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers)))


def _class_of(label: Label) -> int:
    number = float(label[0] if isinstance(label, np.ndarray) else label)
    if not (number.is_integer() and abs(number) < 2**63):
        raise FormatError(
            expected="a whole number for the class",
            found=number,
            hint="if this is no face set, pass faces=False",
        )
    return int(number)


def open_images(
    paths: Paths,
    index: IndexOption = None,
    *,
    faces: bool | None = None,
    key_type: type[int] | type[str] | None = None,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> Images:
    """Open a record set, as `open` does, whose payloads start with MXNet's image header.

    An InsightFace set is known by its meta record or its `property` file, unless `faces` says.
    Only its images are shown, each with its class.
    """
    options: dict[str, Any] = {
        "key_type": key_type,
        "mmap": mmap,
        "writable": writable,
        "cache": cache,
    }
    return _open(expand(paths), faces=faces, index=index, **options)


def _open(
    paths: Sequence[Any], faces: bool | None, steps: Sequence[Step] = (), **options: Any
) -> Images:
    images: Images = narrowed(
        images_of(Catalog(paths, **options), os.fspath(paths[0]), faces), steps
    )
    return images


def images_of(catalog: Catalog, path: str, faces: bool | None = None) -> Images:
    """View an open set as images; `path` is where to look for a `property` file."""
    is_declared = bool(faces or (faces is None and declared_counts(path)))
    hidden = np.empty(0, np.int64) if faces is False else hidden_rows(catalog, is_declared)
    faces = is_declared or len(hidden) > 0
    reopen = functools.partial(_open, catalog.paths, faces=faces, **catalog.options)
    return Images(catalog, reopen, image_rows(catalog.index.count, hidden))
