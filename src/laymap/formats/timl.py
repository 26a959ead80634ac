"""The saved states of TIML's nonlinear layers, whose sizes the caller gives. See docs/timl.md."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, overload

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.layout import (
    REMAINING,
    REST,
    ByteOrder,
    Opened,
    array,
    built,
    given,
    given_order,
    layout,
    nested,
    resolve,
    save,
    when,
)
from laymap.storage import Source, StrPath

__all__ = ["Layer", "State", "States", "open_states", "save_states"]

BUFFERS = ("feature_map", "delta", "derivative")


def _count(value: Any) -> int:
    if (number := operator.index(value)) < 0:
        raise ValueError(f"a size or an offset cannot be negative, as {number} is")
    return number


def _shape(sizes: Iterable[int] | None) -> tuple[int, ...] | None:
    return None if sizes is None else tuple(map(_count, sizes))


@attrs.frozen
class Layer:
    """What TIML knows of a nonlinear layer from memory, and its file does not hold."""

    max_batch_size: int = attrs.field(converter=_count)
    row: int = attrs.field(converter=_count)
    col: int = attrs.field(converter=_count)
    channel: int = attrs.field(converter=_count)
    allocator_level: int = attrs.field(default=1, converter=_count, kw_only=True)
    """Only at level 1 (`Util_AllocatorLevel1`) are delta and derivative stored."""
    feature_map: bool = attrs.field(default=True, converter=bool, kw_only=True)
    """Whether the layer has this buffer; likewise the next two."""
    delta: bool = attrs.field(default=True, converter=bool, kw_only=True)
    derivative: bool = attrs.field(default=True, converter=bool, kw_only=True)
    gap: int = attrs.field(default=0, converter=_count, kw_only=True)
    """The bytes to pass over before this layer's block, such as those of other layers."""
    shape: tuple[int, ...] | None = attrs.field(default=None, converter=_shape, kw_only=True)
    """The shape to give each array, in C order; by default flat, as TIML's order is unknown."""

    def __attrs_post_init__(self) -> None:
        if math.prod(self.array_shape) != self.size:
            raise ValueError(f"the shape {self.shape} does not hold {self.size:,} elements")

    @property
    def size(self) -> int:
        """The number of elements in each array."""
        return self.max_batch_size * self.row * self.col * self.channel

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The shape that each array is given."""
        return (self.size,) if self.shape is None else self.shape


LayerLike: TypeAlias = Layer | Mapping[str, Any] | Sequence[int]


@functools.lru_cache(maxsize=1024)
def _floats(shape: tuple[int, ...]) -> NDArray[np.float32]:
    return array(np.float32, shape)


@layout
class State:
    """The block of one layer. An array that is not stored is None."""

    layer: Layer = given()
    gap: NDArray[np.uint8] | None = when(layer.gap, array(np.uint8, layer.gap))
    feature_map: NDArray[np.float32] | None = when(
        layer.feature_map, built(_floats, layer.array_shape)
    )
    delta: NDArray[np.float32] | None = when(
        (layer.allocator_level == 1) & layer.delta, built(_floats, layer.array_shape)
    )
    derivative: NDArray[np.float32] | None = when(
        (layer.allocator_level == 1) & layer.derivative, built(_floats, layer.array_shape)
    )


def _blocks(layers: Sequence[Layer]) -> list[State]:
    return [nested(State, {"layer": layer}) for layer in layers]


@layout
class StatesFile:
    layers: tuple[Layer, ...] = given()
    offset: int = given(0)
    byte_order: ByteOrder = given_order()
    before: NDArray[np.uint8] | None = when(offset, array(np.uint8, offset))
    states: tuple[State, ...] = built(_blocks, layers)
    after: NDArray[np.uint8] | None = when(REMAINING, array(np.uint8, REST))


class States(Opened, Sequence[State]):
    """One `State` for each layer that the caller described."""

    def __init__(self, reopen: functools.partial[Any], file: StatesFile) -> None:
        super().__init__(reopen, [file])
        self._file = file

    def __len__(self) -> int:
        return len(self._file.states)

    @overload
    def __getitem__(self, index: int) -> State: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[State, ...]: ...
    def __getitem__(self, index: int | slice) -> State | tuple[State, ...]:
        return self._file.states[index]

    def __iter__(self) -> Iterator[State]:
        return iter(self._file.states)

    def save(self, path: StrPath) -> None:
        """Write the whole file with any edits, keeping the bytes before, between and after.

        Args:
            path: The new file.
        """
        save(path, self._file)

    def summary(self) -> dict[str, Any]:
        rows = [
            {"elements": state.layer.size}
            | {name: getattr(state, name) is not None for name in BUFFERS}
            for state in self
        ]
        return {"byte_order": self._file.byte_order.name.lower(), "layers": rows}

    def __repr__(self) -> str:
        return f"<TIML states {self._reopen.args[0]!r}: {len(self):,} layers>"


def _layers(layers: Iterable[LayerLike]) -> tuple[Layer, ...]:
    def described(layer: LayerLike) -> Layer:
        if isinstance(layer, Layer):
            return layer
        return Layer(**layer) if isinstance(layer, Mapping) else Layer(*layer)

    return tuple(map(described, layers))


def open_states(
    path: StrPath,
    layers: Iterable[LayerLike],
    *,
    mmap: bool = True,
    writable: bool = False,
    offset: int = 0,
    byte_order: ByteOrder | str = ByteOrder.LITTLE,
) -> States:
    """Open the blocks of `layers`, which follow each other from `offset` on.

    Args:
        path: The file, which has no header. Bytes after the last block are normal.
        layers: For each layer a `Layer`, a mapping of its arguments, or just its four sizes.
        mmap: False reads the file instead of mapping it.
        writable: True gives private copy-on-write pages; the file never changes.
        offset: Where the first block starts.
        byte_order: "little" or "big".

    Returns:
        A sequence with one `State` for each layer.

    Raises:
        TruncatedError: The file ends inside a block.
    """
    described = _layers(layers)
    options: dict[str, Any] = {"offset": _count(offset), "byte_order": ByteOrder(byte_order)}
    source = Source.open(path, mmap=mmap, writable=writable)
    try:
        file = resolve(StatesFile, source, layers=described, **options)
    except TruncatedError as error:
        error.hint = "is the file cut short, or is a size, a buffer or the allocator level wrong?"
        raise
    reopen = functools.partial(
        open_states, source.path, described, mmap=mmap, writable=writable, **options
    )
    return States(reopen, file)


def save_states(
    path: StrPath,
    layers: Iterable[LayerLike],
    states: Iterable[State | Mapping[str, ArrayLike | None]],
    *,
    offset: int = 0,
    byte_order: ByteOrder | str = ByteOrder.LITTLE,
) -> None:
    """Write a new file that `open_states` reads with the same arguments; gaps hold zeros.

    Args:
        path: The new file.
        layers: As for `open_states`, and so are `offset` and `byte_order`.
        states: For each layer a `State`, or a mapping with the arrays that it stores, by name.
    """
    described = _layers(layers)
    blocks = tuple(_state(layer, arrays) for layer, arrays in zip(described, states, strict=True))
    save(path, StatesFile(described, offset, ByteOrder(byte_order), _zeros(offset), blocks, None))


def _state(layer: Layer, arrays: State | Mapping[str, ArrayLike | None]) -> State:
    if isinstance(arrays, State):
        arrays = {name: getattr(arrays, name) for name in BUFFERS}
    shaped = {}
    for name, values in arrays.items():
        if name not in BUFFERS:
            raise FormatError(expected=f"one of {', '.join(BUFFERS)}", found=repr(name))
        if values is not None:
            if (size := np.size(values)) != layer.size:
                raise FormatError(field=name, expected=f"{layer.size:,} elements", found=size)
            shaped[name] = np.reshape(values, layer.array_shape)
    return State(layer, _zeros(layer.gap), **shaped)


def _zeros(size: int) -> NDArray[np.uint8] | None:
    return np.broadcast_to(np.uint8(0), _count(size)) if size else None
