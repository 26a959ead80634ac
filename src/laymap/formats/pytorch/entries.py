"""Placing a tensor in its storage's bytes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.arrays import Entry, Packing, dtype_named
from laymap.errors import FormatError
from laymap.formats.pytorch.tensors import PACKED_FLOAT4, Tensor
from laymap.storage import Bytes, Source
from laymap.storage.source import span_of

_FLOAT4 = Packing("F4", 2, 1, by_row=True)


class Place(NamedTuple):
    """Where a storage lies; `size` counts its bytes as decoded."""

    file: Source
    start: int
    size: int
    order: str = "<"
    decode: Callable[[], Bytes] | None = None
    """If it is compressed, from `stored_size` bytes."""
    stored_size: int | None = None


def entry_of(name: str, tensor: Tensor, find: Callable[[str], Place]) -> Entry:
    """A tensor's entry; `find` gives the place of the storage with a key.

    Raises:
        FormatError: The tensor reaches outside its storage.
    """
    storage, kind, offset, shape, steps, flags, quantisation = tensor
    place = find(storage.key)
    dtype = dtype_named("uint8" if kind == PACKED_FLOAT4 else kind, place.order)
    item = dtype.itemsize
    stored_item = item if kind == storage.dtype else dtype_named(storage.dtype).itemsize
    if storage.length * stored_item > place.size:
        expected = f"{storage.length * stored_item:,} bytes in the storage {storage.key!r}"
        raise FormatError(expected=expected, found=f"{place.size:,}")
    span, strides = _extent(shape, steps, item)
    # An empty tensor may point anywhere.
    first = storage.first * stored_item + offset * item if span else 0
    if first + span * item > storage.length * stored_item:
        problem = f"the shape {shape}, strides {steps} and offset {offset} reach past its storage"
        raise FormatError(problem)

    entry = Entry(name, place.file, place.start + first, dtype, shape, strides)
    if place.decode or flags:
        run = functools.partial(_run, place, first, dtype, span, flags)
        decode = functools.partial(_strided, run, shape, strides)
        entry = entry._replace(decode=decode, stored_size=span * item)
    if place.decode:
        entry = entry._replace(offset=place.start, stored_size=place.stored_size)
    if kind == PACKED_FLOAT4:
        entry = entry._replace(shape=(*shape[:-1], 2 * (shape or (1,))[-1]), packing=_FLOAT4)
    if quantisation:
        scale, zero_point = (
            entry_of(name, part, find) if isinstance(part, Tensor) else part
            for part in quantisation[:2]
        )
        dequantize = functools.partial(_dequantize, quantisation.axis, scale, zero_point)
        entry = entry._replace(dequantize=dequantize)
    return entry


@functools.lru_cache(maxsize=256)
def _extent(
    shape: tuple[int, ...], steps: tuple[int, ...], item: int
) -> tuple[int, tuple[int, ...] | None]:
    """How many elements a tensor spans, and its strides in bytes; None is C order."""
    count, is_contiguous = 1, True
    for length, step in zip(reversed(shape), reversed(steps), strict=True):
        is_contiguous &= step == count or length == 1
        count *= length
    strides = None if is_contiguous or not count else tuple(step * item for step in steps)
    return span_of(1, shape, steps), strides


def _run(
    place: Place, first: int, dtype: np.dtype[Any], count: int, flags: tuple[str, ...]
) -> NDArray[Any]:
    """The elements that a tensor spans. Overlapping strides can make its own far more."""
    content = place.decode() if place.decode else place.file.slice(place.start, place.size)
    run = Source.of_array(content, place.file.path).view(first, dtype, (count,))
    if "conj" in flags and dtype.kind == "c":
        run = run.conj()
    if "neg" in flags:
        if dtype.kind == "b":
            raise FormatError("a tensor of truth values cannot be negated")
        run = -run
    return run


def _strided(
    run: Callable[[], NDArray[Any]], shape: tuple[int, ...], strides: tuple[int, ...] | None
) -> NDArray[Any]:
    elements = run()
    return np.ndarray(shape, elements.dtype, elements.view(np.uint8), 0, strides)


def _dequantize(
    axis: int | None, scale: Any, zero_point: Any, codes: NDArray[Any], ids: NDArray[np.intp]
) -> NDArray[np.float32]:
    if axis is not None:
        shape = (-1, *(1,) * (codes.ndim - 1 - axis))
        chosen = ids if axis == 0 else slice(None)
        scale, zero_point = (part.read()[chosen].reshape(shape) for part in (scale, zero_point))
    # Torch rounds a scale for the whole tensor to float32 first, and a channel's only afterwards.
    scale = np.float32(scale) if axis is None else scale
    values: NDArray[Any] = (np.asarray(codes[ids], np.float64) - zero_point) * scale
    return values.astype(np.float32)
