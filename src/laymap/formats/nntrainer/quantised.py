"""Quantised weights, as the parts that are stored."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.nntrainer.values import Shape
from laymap.layout import array, built, call, given, layout, u16, when


class Encoding(NamedTuple):
    """How one quantised type is stored."""

    element: type[np.generic]
    block: int = 1
    """The number of weights that are packed together."""
    block_bytes: int | None = None
    """The size of a block of a GGML type, which holds its own scales."""
    schemes: tuple[int, int] | None = (0, 1)
    """The lowest and the highest scheme; None if none is stored."""
    scale: type[np.generic] | None = np.float32
    scale_items: int = 1
    """How many of those make one scale."""
    scale_axes: tuple[int, ...] = (3,)
    """Per-channel scales follow these axes, with one for each `scale_group` elements."""
    scale_group: int = 1
    has_zero_points: bool = False


ENCODINGS = {
    "QINT8": Encoding(np.int8),
    "QINT16": Encoding(np.int16, scale_axes=(2,)),
    "UINT8": Encoding(np.uint8, has_zero_points=True),
    "UINT16": Encoding(np.uint16, has_zero_points=True),
    # Two bytes are stored for each scale. Int4Utils writes float16 there, but Int4QTensor the
    # first half of its array of float32, and the file does not say which. So they stay bytes.
    "QINT4": Encoding(
        np.uint8, 2, scale=np.uint8, scale_items=2, scale_axes=(2, 3), scale_group=32
    ),
    "UINT4": Encoding(np.uint8, 2, scale_axes=(2,), has_zero_points=True),
    "Q4_0": Encoding(np.uint8, 32, 18, schemes=None, scale=None),
    "Q6_K": Encoding(np.uint8, 256, 210, schemes=None, scale=None),
    "Q4_K": Encoding(np.uint8, 256, 144, schemes=(3, 3), scale=None),
}


def packed_shape(encoding: Encoding, shape: Shape) -> Shape:
    """The shape in which a weight's values are stored."""
    blocks = -(-math.prod(shape) // encoding.block)
    if encoding.block_bytes:
        return blocks, encoding.block_bytes
    return shape if encoding.block == 1 else (blocks,)


def _encoding(dtype: str, shape: Shape) -> Encoding:
    if dtype not in ENCODINGS:
        raise FormatError(f"the layout of {dtype} weights is not known")
    encoding = ENCODINGS[dtype]
    if encoding.block_bytes and math.prod(shape) % encoding.block:
        raise FormatError(f"{dtype} needs whole blocks of {encoding.block}", found=shape)
    return encoding


def _scheme(encoding: Encoding) -> int | None:
    lowest, highest = encoding.schemes or (0, 0)
    return when(encoding.schemes, u16(min=lowest, max=highest))


def _values(encoding: Encoding, shape: Shape) -> NDArray[Any]:
    return array(encoding.element, packed_shape(encoding, shape))


def _scales(encoding: Encoding, shape: Shape, scheme: int | None) -> NDArray[Any] | None:
    per_channel = math.prod(shape[axis] for axis in encoding.scale_axes) // encoding.scale_group
    count = (per_channel if scheme else 1) * encoding.scale_items
    return when(encoding.scale, array(encoding.scale or np.uint8, count))


@layout
class Quantised:
    """A quantised weight. Its parts are views of the file; nothing is decoded."""

    dtype: str = given()
    """NNTrainer's name for the type, such as "QINT8"."""
    shape: tuple[int, ...] = given()
    """The four axes of the weight that it stands for."""
    scheme: int | None = built(_scheme, call(_encoding, dtype, shape))
    """0 for one scale, 1 for one in each channel, 3 in Q4_K."""
    values: NDArray[Any] = built(_values, call(_encoding, dtype, shape), shape)
    """In the weight's shape; for 4-bit types flat, two in a byte; for GGML types a block a row."""
    scales: NDArray[Any] | None = built(_scales, call(_encoding, dtype, shape), shape, scheme)
    """float32; for QINT4 the stored bytes, whose meaning depends on the program that wrote them."""
    zero_points: NDArray[np.uint32] | None = when(
        call(_encoding, dtype, shape).has_zero_points, array(np.uint32, call(np.size, scales))
    )

    def parts(self) -> dict[str, NDArray[Any]]:
        """What is stored, by name and in file order."""
        parts = {
            "scheme": None if self.scheme is None else np.array([self.scheme], np.uint16),
            "values": self.values,
            "scales": self.scales,
            "zero_points": self.zero_points,
        }
        return {name: part for name, part in parts.items() if part is not None}
