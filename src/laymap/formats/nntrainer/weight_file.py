"""The weight file: every weight end to end, then a tail that only its size describes."""

import collections
import contextlib
import functools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.formats.nntrainer.quantised import ENCODINGS, Quantised, packed_shape
from laymap.formats.nntrainer.rule import Weight
from laymap.formats.nntrainer.sizing import Node
from laymap.formats.nntrainer.values import Shape
from laymap.layout import (
    REST,
    Field,
    Reader,
    Writer,
    array,
    built,
    declare,
    given,
    layout,
    magic,
    nested,
    resolve,
    u32,
    when,
)
from laymap.storage import Source

Mode: TypeAlias = Literal["train", "inference"]

_TAG = b"adam"
_COUNTER_BYTES = 8
_FLOATS: dict[str, np.dtype[Any]] = {"FP32": np.dtype(np.float32), "FP16": np.dtype(np.float16)}


class Plan(NamedTuple):
    """What a graph stores when it is saved in one mode."""

    weights: dict[str, Weight]
    """By key, in file order."""
    optimised: list[str]
    """The keys of those that have Adam state."""


def plan(nodes: Iterable[Node], mode: Mode) -> Plan:
    """Place each weight: at its last trainable user if it has a gradient, or else at its first."""
    uses = [(node.name, weight) for node in nodes for weight in node.weights or ()]
    trained = [(weight.name, layer) for layer, weight in uses if weight.trainable]
    last_trainer, trainers = dict(trained), collections.Counter(name for name, _ in trained)
    first_user = {weight.name: layer for layer, weight in reversed(uses)}
    stored = Plan({}, [])
    for layer, weight in uses:
        home = last_trainer if weight.trainable and mode == "train" else first_user
        if home[weight.name] == layer:
            key = f"{weight.name}@{layer}" if weight.name in stored.weights else weight.name
            stored.weights[key] = weight
            if weight.trainable and trainers[weight.name] == 1:
                stored.optimised.append(key)
    return stored


class Tail(NamedTuple):
    """What follows the weights."""

    tag: bool = False
    state: bool = False
    counters: bool = False
    unknown: bool = False


class _TailForm(Field):
    """Tells the form of the tail from its size and its first bytes, and takes none of them."""

    def __init__(self, stored: object, allow_extra: object) -> None:
        self.expressions = (stored, allow_extra)

    def read(self, reader: Reader) -> Tail:
        stored, allow_extra = map(reader.evaluate, self.expressions)
        tagged = reader.source.read(reader.offset, len(_TAG)) == _TAG
        left = reader.remaining - tagged * len(_TAG)
        if left in (0, _COUNTER_BYTES):
            return Tail(tag=tagged, counters=bool(left))
        state_bytes = 8 * sum(math.prod(stored.weights[key].shape) for key in stored.optimised)
        if tagged and left == state_bytes + _COUNTER_BYTES:
            return Tail(tag=True, state=True, counters=True)
        if allow_extra:
            return Tail(unknown=True)
        cause = _likely_cause(reader.source.size, reader.offset, state_bytes, tagged=tagged)
        raise reader.error(
            f"{reader.remaining:,} bytes follow the weights, and fit no known tail",
            expected=f"{reader.offset:,} bytes of weights",
            found=f"a file of {reader.source.size:,}",
            hint=f"{cause} allow_extra=True opens it anyway",
        )

    def write(self, writer: Writer, value: Any) -> None:
        """The form shows in the fields that follow."""


def _likely_cause(size: int, weight_bytes: int, state_bytes: int, *, tagged: bool) -> str:
    """Why a file is longer than its weights and any known tail."""
    tag = tagged * len(_TAG)
    for tail in (tag + tagged * state_bytes + _COUNTER_BYTES, tag + _COUNTER_BYTES, tag):
        if weight_bytes and size % (weight_bytes + tail) == 0:
            copies = size // (weight_bytes + tail)
            return (
                f"it is {copies:,} times the size of one save: were the weights appended to an "
                "existing file (NNTrainer reads the first copy), or written as a wider type?"
            )
    if tagged:
        return (
            f"this graph has {state_bytes:,} bytes of Adam state: is the file cut short, or were "
            "other layers trainable?"
        )
    return "is this the wrong INI, or a file of another version?"


@functools.lru_cache(maxsize=1024)  # Deep models repeat a few shapes many times.
def _field(dtype: str, shape: Shape) -> object:
    if dtype in _FLOATS:
        return array(_FLOATS[dtype], shape)
    return nested(Quantised, {"dtype": dtype, "shape": shape})


def _weights(stored: Plan) -> dict[str, object]:
    return {key: _field(weight.dtype, weight.shape) for key, weight in stored.weights.items()}


def _moments(stored: Plan) -> dict[str, object]:
    return {key: _field("FP32", (2, *stored.weights[key].shape)) for key in stored.optimised}


@layout
class WeightFile:
    stored: Plan = given()
    allow_extra: bool = given(False)
    weights: Mapping[str, Any] = built(_weights, stored)
    tail: Tail = declare(_TailForm(stored, allow_extra))
    tag: bytes | None = when(tail.tag, magic(_TAG))
    adam: Mapping[str, NDArray[np.float32]] | None = when(tail.state, built(_moments, stored))
    epoch: int | None = when(tail.counters, u32())
    iteration: int | None = when(tail.counters, u32())
    extra: NDArray[np.uint8] | None = when(tail.unknown, array(np.uint8, REST))


def read(
    source: Source, nodes: Collection[Node], mode: Mode | None, *, allow_extra: bool
) -> WeightFile:
    """Read a weight file. Where the mode matters and is not given, the tail must show it."""
    stored = plan(nodes, mode or "train")
    names = [weight.name for node in nodes for weight in node.weights or ()]
    if mode or len(set(names)) == len(names):
        return _read(source, stored, allow_extra)
    inferring = plan(nodes, "inference")
    if list(inferring.weights) == list(stored.weights):
        return _read(source, stored, allow_extra)
    readings = {}
    for has_counters, candidate in ((True, stored), (False, inferring)):
        with contextlib.suppress(FormatError):
            readings[has_counters] = _read(source, candidate, allow_extra)
    if not readings:
        return _read(source, inferring, allow_extra)  # Raises, for the smaller of the two.
    consistent = [
        file
        for has_counters, file in readings.items()
        if not file.tail.unknown and file.tail.counters == has_counters
    ]
    if len(consistent) != 1:
        raise FormatError(
            "where shared weights lie depends on the mode of saving, which its tail does not show",
            path=source.path,
            hint='pass mode="train" or mode="inference"',
        )
    return consistent[0]


def _read(source: Source, stored: Plan, allow_extra: bool) -> WeightFile:
    try:
        return resolve(WeightFile, source, stored=stored, allow_extra=allow_extra)
    except TruncatedError as error:
        needed = sum(map(_least_bytes, stored.weights.values()))
        error.hint = (
            f"the graph's values take {needed:,} bytes and the file has {source.size:,}: "
            "is it cut short, or is this the wrong INI?"
        )
        raise


def _least_bytes(weight: Weight) -> int:
    """The size of the values alone; how many scales there are is up to the file."""
    if encoding := ENCODINGS.get(weight.dtype):
        return math.prod(packed_shape(encoding, weight.shape)) * np.dtype(encoding.element).itemsize
    return (
        math.prod(weight.shape) * _FLOATS[weight.dtype].itemsize if weight.dtype in _FLOATS else 0
    )
