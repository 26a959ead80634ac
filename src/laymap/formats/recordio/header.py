"""The image header: labels and ids in front of a body. Nothing in a file says that it is used."""

import functools
import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError
from laymap.layout import ByteOrder, Framing, Layout, array, f32, layout, native, u32, u64
from laymap.storage import Bytes

Label: TypeAlias = int | float | NDArray[np.float32]


@layout
class ImageHeader(Layout):
    """MXNet's `IRHeader`. The body follows it."""

    flag: int = u32()
    label: float = f32()
    """The label when `flag` is 0."""
    id: int = u64()
    id2: int = u64()
    labels: NDArray[np.float32] = array(np.float32, flag)


@functools.cache
def header_framing(order: ByteOrder = ByteOrder.LITTLE) -> Framing:
    """The header with its labels, compiled."""
    return Framing(ImageHeader, order)


HEADER_BYTES = header_framing().head.itemsize

_VALUES = {
    order: header_framing(order).values("flag", "label", "id", "id2", "end") for order in ByteOrder
}
_LABELS = {order: np.dtype(f"{order}f4") for order in ByteOrder}
_EXACT_UP_TO = 1 << 24


def pack_image(body: Any, label: ArrayLike, id: int = 0, id2: int = 0) -> bytes:
    """A payload of an image header and a body, as `im2rec` makes it.

    Args:
        body: Any bytes, usually an encoded image.
        label: A number or a vector. It is stored as float32, so an integer that this would change
            is refused.
        id: The header's first id, usually the record's key.
        id2: Its second id.
    """
    pack = header_framing().head_codec.pack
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
    """Split an image record's payload, without copying.

    Args:
        payload: A record of `recordio.open`, or any bytes.
        order: The byte order of its header.

    Returns:
        The body, the label, and the two ids.
    """
    size = len(payload)
    flag, label, id, id2, start = (
        _VALUES[order](payload, 0) if size >= HEADER_BYTES else (0, 0, 0, 0, HEADER_BYTES)
    )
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


def headers_in(heads: Bytes) -> NDArray[np.void]:
    """View rows of first bytes as little-endian headers, without their label vectors."""
    return heads[:, :HEADER_BYTES].view(header_framing().head)[:, 0]


def boxes(label: ArrayLike) -> NDArray[np.float32]:
    """The objects of a detection label, one to a row: class, xmin, ymin, xmax, ymax, extras.

    Args:
        label: An image's label vector.

    Raises:
        FormatError: It is no detection label.
    """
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
