"""The image header: labels and ids in front of a body. Nothing in a file says that it is used."""

import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError
from laymap.layout import ByteOrder, dtype_of, f32, layout, native, struct_of, u32, u64
from laymap.storage import Bytes

Label: TypeAlias = int | float | NDArray[np.float32]


@layout
class ImageHeader:
    """MXNet's `IRHeader`. `flag` float32 labels follow it, then the body."""

    flag: int = u32()
    label: float = f32()
    """The label when `flag` is 0."""
    id: int = u64()
    id2: int = u64()


HEADER_BYTES = dtype_of(ImageHeader).itemsize

_HEADERS = {order: dtype_of(ImageHeader, order) for order in ByteOrder}
_WORD_OF = {name: place[1] // 4 for name, place in (dtype_of(ImageHeader).fields or {}).items()}
_STRUCTS: dict[ByteOrder, Any] = {order: struct_of(ImageHeader, order) for order in ByteOrder}
_LABELS = {order: np.dtype(f"{order}f4") for order in ByteOrder}
_EXACT_UP_TO = 1 << 24


def pack_image(body: Any, label: ArrayLike, id: int = 0, id2: int = 0) -> bytes:
    """A payload of a header and `body`, with a number or a vector for its label.

    Labels are stored as float32, so an integer that this would change is refused.
    """
    pack = _STRUCTS[ByteOrder.LITTLE].pack
    if not (0 <= id < 1 << 64 and 0 <= id2 < 1 << 64):
        raise FormatError(field="id", expected="ids from 0 to 2^64 - 1", found=(id, id2))
    if type(label) in (int, float) and abs(label) <= _EXACT_UP_TO:  # type: ignore[arg-type]
        return b"".join((pack(0, label, id, id2), body))
    stored = _as_float32(label)
    if isinstance(label, numbers.Number):
        return b"".join((pack(0, stored[0], id, id2), body))
    return b"".join((pack(stored.size, 0, id, id2), stored.tobytes(), body))


def _as_float32(label: ArrayLike) -> NDArray[np.float32]:
    given = np.asarray(label, np.float64).reshape(-1)
    with np.errstate(over="ignore"):
        stored = given.astype(_LABELS[ByteOrder.LITTLE])
    for place in np.flatnonzero(np.isfinite(given) & (np.abs(given) > _EXACT_UP_TO)):
        value, kept = np.asarray(label, object).reshape(-1)[place], float(stored[place])
        is_integer = isinstance(value, numbers.Integral) or (
            given[place].is_integer() and abs(value) < 1 << 53
        )
        if np.isinf(kept) or (is_integer and int(value) != kept):
            raise FormatError(f"float32 would change {value} to {kept:.0f}", field="label")
    return stored


def unpack_image(
    payload: Any, order: ByteOrder = ByteOrder.LITTLE
) -> tuple[Bytes, Label, int, int]:
    """Split a payload into body, label, id and id2, without copying."""
    size = len(payload)
    flag, label, id, id2 = (
        _STRUCTS[order].unpack_from(payload) if size >= HEADER_BYTES else (0,) * 4
    )
    start = HEADER_BYTES + 4 * flag
    if start > size:
        raise FormatError(
            field="record",
            expected=f"an image header of {start:,} bytes",
            found=f"a payload of {size:,}",
            hint="if these are not image records, use recordio.open",
        )
    if flag:
        label = native(np.frombuffer(payload, _LABELS[order], flag, HEADER_BYTES))
    return payload[start:], label, id, id2


def headers_in(
    heads: Bytes, lengths: NDArray[np.int64], order: ByteOrder = ByteOrder.LITTLE
) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """The headers in rows of first bytes, and each body's length, negative if none fits."""
    headers = heads[:, :HEADER_BYTES].view(_HEADERS[order])[:, 0]
    return headers, lengths - HEADER_BYTES - 4 * headers["flag"].astype(np.int64)


def first_labels(
    words: NDArray[np.uint32], places: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The flag and the first label of the headers at some places; anything, where there is none."""
    flags = words.take(places + _WORD_OF["flag"], mode="clip").astype(np.int64)
    label_places = places + np.where(flags, HEADER_BYTES // 4, _WORD_OF["label"])
    return flags, words.take(label_places, mode="clip").astype(np.uint32).view(np.float32)


def boxes(label: ArrayLike) -> NDArray[np.float32]:
    """The objects of a detection label, one to a row: class, xmin, ymin, xmax, ymax, extras."""
    vector = np.asarray(label, np.float32)
    leading, width = vector[:2].tolist() if vector.ndim == 1 and len(vector) >= 2 else (0.0, 0.0)
    if not (
        leading.is_integer()
        and width.is_integer()
        and 2 <= leading <= len(vector)
        and 5 <= width <= _EXACT_UP_TO
        and (len(vector) - leading) % width == 0
    ):
        raise FormatError(
            field="label",
            expected="a count of leading values, a width of 5 or more, and whole objects",
            found=vector,
            hint="is this a detection set?",
        )
    return vector[int(leading) :].reshape(-1, int(width))
