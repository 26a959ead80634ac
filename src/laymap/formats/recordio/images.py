"""A record set read through the image header: bodies with their labels."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.container import IndexOption, files_of, open_catalog
from laymap.formats.recordio.faces import declared_counts, hidden_rows, image_rows, require_one_set
from laymap.formats.recordio.frames import ALIGNMENT, FRAME_BYTES, MAGIC, whole_framing
from laymap.formats.recordio.header import HEADER_BYTES, Label, header_framing, unpack_image
from laymap.formats.recordio.heads import Heads
from laymap.formats.recordio.labels import are_classes, class_of, read_labels
from laymap.formats.recordio.summary import describe_records
from laymap.layout import ByteOrder
from laymap.records import Container, LabelledSet, Paths, ShardPaths
from laymap.records.catalog import Catalog
from laymap.records.copying import slices
from laymap.records.filestore import FileStore
from laymap.records.opening import reopener
from laymap.records.payloads import VECTOR_MIN
from laymap.records.selection import Rows, Selection
from laymap.storage import Bytes
from laymap.storage.cache import CacheOption
from laymap.storage.lazy import cached_property

Image: TypeAlias = tuple[Bytes, Label]

_ANY_WIDTH = 1 << 32
_ORDER_BY_FIRST_BYTE = {MAGIC & 0xFF: ByteOrder.LITTLE, MAGIC >> 24: ByteOrder.BIG}


class ImageStore(FileStore[Image]):
    """Splits each payload at the end of its header and labels."""

    def __init__(self, catalog: Catalog, faces: bool | None, are_classes: bool) -> None:
        super().__init__(catalog)
        self.heads = Heads(self)
        self.hidden = (
            np.empty(0, np.int64) if faces is False else hidden_rows(self.heads, bool(faces))
        )
        self.is_face_set = bool(faces) or len(self.hidden) > 0
        self.shown = image_rows(self.count, self.hidden)
        self._class_width = _ANY_WIDTH if self.is_face_set else int(are_classes)
        self._order = self.heads.reader(0).order
        self._addresses = catalog.spans[:, 0].data
        self._locators, self._payload = self.payloads.single_reader(range(self.count))

    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Image]]:
        is_usual = self.catalog.joined.data is not None and not self._class_width
        read = self._usual_reader() if is_usual else self._image
        return selection if isinstance(selection, range) else selection.data, read

    def _usual_reader(self) -> Callable[[int], Image]:
        """Like `_image`, with no view made of a payload that is whole and has one label."""
        joined, addresses, general = self.catalog.joined, self._addresses, self._image
        data, limits, shift = cast(Bytes, joined.data), joined.limits, joined.shift
        frame = whole_framing(self._order).values("valid", "data.start", "data.stop")
        header = header_framing(self._order).values("flag", "label", "end")
        buffer = data.data

        def read(row: int) -> Image:
            address = addresses[row]
            if address + FRAME_BYTES + HEADER_BYTES <= (limit := limits[address >> shift]):
                valid, start, stop = frame(buffer, address)
                flag, label, body = header(buffer, start)
                if valid and not flag and body <= stop <= limit:
                    return data[body:stop], label
            return general(row)

        return read

    def _image(self, row: int) -> Image:
        payload = self._payload(self._locators[row])
        try:
            order = self._order if len(self.files) == 1 else self._order_at(self._addresses[row])
            body, label, _, _ = unpack_image(payload, order)
            return body, class_of(label, self._class_width) if self._class_width else label
        except FormatError as error:
            raise self.located(error, row) from None

    def _order_at(self, address: int) -> ByteOrder:
        return _ORDER_BY_FIRST_BYTE[self.payloads.view(address, address + 1).item()]

    @cached_property
    def _header_columns(self) -> Callable[[Rows], tuple[Any, ...]]:
        data, names = (
            cast(Bytes, self.catalog.joined.data),
            ("flag", "label", "labels.start", "end"),
        )
        return header_framing(self._order).columns(data, *names, alignment=ALIGNMENT)

    def read(self, rows: Rows) -> list[Image]:
        data = self.catalog.joined.data
        if data is None or len(rows) < VECTOR_MIN:
            return list(map(self._image, rows.tolist()))
        starts, stops, unusual = self.payloads.bounds(rows)
        flags, numbers, vectors, bodies = self._header_columns(starts)
        needs_scalar_read = bodies > stops
        labels: list[Any]
        if self._class_width:
            if flags.any():
                firsts = self._floats(data).take(vectors // ALIGNMENT, mode="clip")
                numbers = np.where(flags, firsts, numbers)
            needs_scalar_read |= (flags > self._class_width) | ~are_classes(numbers)
            labels = np.where(needs_scalar_read, 0, numbers).astype(np.int64).tolist()
        elif flags.any():
            needs_scalar_read |= (flags == 0) | (not self._floats(data).dtype.isnative)
            labels = slices(self._floats(data), vectors // ALIGNMENT, bodies // ALIGNMENT)
        else:
            labels = numbers.tolist()
        images: list[Image] = list(zip(slices(data, bodies, stops), labels, strict=True))
        for place in {*unusual, *needs_scalar_read.nonzero()[0].tolist()}:
            images[place] = self._image(rows.item(place))
        return images

    def _floats(self, data: Bytes) -> NDArray[np.float32]:
        return data[: len(data) - len(data) % ALIGNMENT].view(f"{self._order}f4")

    def spans(self, rows: Rows) -> None:
        return None

    def column(self, name: str, selection: Selection) -> NDArray[Any]:
        if name != "label":
            return super().column(name, selection)

        def read(position: int) -> None:
            try:
                self._image(int(selection[position]))
            except FormatError as error:
                error.field = f"record {position}"
                raise

        return read_labels(self.heads, selection, self._class_width, read)


class Images(LabelledSet[Bytes, Label]):
    """Pairs of a body, such as a JPEG file, as a uint8 view, and a label.

    A label is a float or a float32 vector as stored, or a class as an integer. In `labels`, vectors
    are rows, padded to the longest with NaN.
    """

    @property
    def is_face_set(self) -> bool:
        """Whether this is an InsightFace set, whose labels are classes."""
        return cast(ImageStore, self._store).is_face_set

    def summary(self) -> dict[str, Any]:
        """Facts for `laymap info`."""
        return super().summary() | describe_records(self)


def open_images(
    paths: Paths,
    index: IndexOption = None,
    *,
    faces: bool | None = None,
    label_type: type[int] | None = None,
    key_type: type[int] | type[str] | None = None,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> Images:
    """Open RecordIO files whose payloads start with MXNet's image header.

    Args:
        paths: As for `open`, and so are `index`, `key_type`, `mmap`, `writable` and `cache`.
        faces: Whether it is an InsightFace set, of which only the images are shown, each with its
            class. By default its meta record or its `property` file tells.
        label_type: `int` gives classes that are stored as floats as integers.

    Returns:
        A record set whose items are `(body, label)`.

    Raises:
        FormatError: As for `open`; or the files are of several face sets. On reading: a payload
            has no header, or a label that should be a class is a fraction or a vector.
    """
    if label_type not in (None, int):
        raise ValueError(f"label_type is int or None, not {label_type!r}")
    files = files_of(paths)
    catalog = open_catalog(
        files, index, key_type=key_type, mmap=mmap, writable=writable, cache=cache
    )
    names = [os.fspath(file) for file in files]
    images = images_of(catalog, names[0], faces, label_type is int)
    if len(files) > 1 and faces is not False:
        store = cast(ImageStore, images._store)
        require_one_set(store.heads, store.hidden, names)
    return images


def images_of(
    catalog: Catalog, path: str, faces: bool | None = None, are_classes: bool = False
) -> Images:
    """View a catalog as images; `path` is where to look for a `property` file."""
    store = ImageStore(
        catalog, True if faces is None and declared_counts(path) else faces, are_classes
    )
    return Images(store, reopener(_reopen, catalog, store.is_face_set, are_classes))


def _reopen(
    name: str,
    shards: Sequence[ShardPaths],
    container: Container[Any],
    faces: bool,
    are_classes: bool,
    **options: Any,
) -> Images:
    return images_of(Catalog.of(shards, container, **options), name, faces, are_classes)
