"""A frame's declaration, compiled for the paths that cannot afford an object for each frame."""

import functools
import re
import struct
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.layout.declaration import declaration_of
from laymap.layout.derived import Bits
from laymap.layout.field import MISSING, Field
from laymap.layout.order import ByteOrder
from laymap.layout.scalars import Scalar
from laymap.layout.steps import NotCompilable as NotCompilable
from laymap.layout.steps import Run, Steps
from laymap.storage import Bytes
from laymap.storage.lazy import cached_property

Offsets: TypeAlias = NDArray[np.int64]

_FAULTS = (struct.error, ArithmeticError, ValueError, LookupError, AttributeError)
"""What the lines raise for a damaged frame. Reading it in the general way says what is wrong."""
_NUMBER = re.compile(r"\b\d{1,18}\b")

_HOP = """
def function(buffer, at, limit, most, add, stop=1 << 63):
    try:
        for _ in range(most):
            {lines}
            if not ({valid} and at < {end} <= limit and at < stop):
                break
            add(at)
            at = {end}
    except FAULTS:
        pass
    return at
"""
_VALUES = """
def function(buffer, at):
    {lines}
    return {results},
"""
_SLICER = """
def function(buffer, data, limits, shift, fallback, {typed}):
    def read(at):
        try:
            {lines}
        except FAULTS:
            return fallback(at)
        if {valid} and {stop} <= {limit}:
            return data[{start} : {stop}]
        return fallback(at)
    return read
"""


class Framing:
    """Fast ways through back-to-back frames of one declaration.

    Results are named as the layout's fields: `length` is a value, `data.start` and `data.stop` are
    offsets, `end` is where the next frame starts, and `valid` is whether all checks hold. Bounds
    are the caller's to check.

    Args:
        frame: A layout class, or one field.
        order: The byte order, unless the layout has its own.
        given: The values of the layout's `given()` fields.
        where: Values that some fields must have for a frame to count as `valid`.

    Raises:
        NotCompilable: A field's size is not a matter of earlier numbers, as with a terminator.
    """

    def __init__(
        self,
        frame: type | Field,
        order: ByteOrder | str = ByteOrder.LITTLE,
        *,
        given: Mapping[str, Any] | None = None,
        where: Mapping[str, int] | None = None,
    ) -> None:
        self._steps = steps = Steps(ByteOrder(order), is_origin=not isinstance(frame, Field))
        self._fields = {} if isinstance(frame, Field) else declaration_of(frame).fields
        wanted = {self._fields[name]: value for name, value in (where or {}).items()}
        # That a word's top bits are zero is one comparison, and the rest then needs no mask.
        for field, value in list(wanted.items()):
            if isinstance(field, Bits) and value == 0 and _is_top(field, steps.order):
                steps.widths[field.word] = field.lowest
                del wanted[field]
        if isinstance(frame, Field):
            frame.compile(steps)
        else:
            declaration_of(frame).compile(steps, given or {})
        for word, width in steps.widths.items():
            steps.require(f"{steps.value(word)} < {1 << width}")
        for field, value in wanted.items():
            steps.require(f"{steps.value(field)} == {value:d}")
        self._runs = [line for line in steps.lines if isinstance(line, Run)]
        self._functions: dict[object, Callable[..., Any]] = {}
        self.alignment = steps.alignment
        """Each frame's size is a multiple of this."""

    @cached_property
    def head(self) -> np.dtype[np.void]:
        """The numbers that a frame starts with."""
        run = self._runs[0]
        variables = self._steps.variables
        names = {variables.get(field): name for name, field in list(self._fields.items())[::-1]}
        return np.dtype(
            [(names[name], dtype) for name, dtype in zip(run.names, run.dtypes, strict=True)]
        )

    @cached_property
    def head_codec(self) -> struct.Struct:
        """`head`, for one frame at a time."""
        return self._runs[0].codec()

    @cached_property
    def hop(self) -> Callable[..., int]:
        """`hop(buffer, at, limit, most, add, stop)` follows up to `most` valid frames.

        It calls `add` with each one's offset, and returns where it ended. Frames start before
        `stop` and end by `limit`.
        """
        return self._compiled(_HOP, end=self._steps.position)

    def values(self, *results: str) -> Callable[[Any, int], tuple[Any, ...]]:
        """A function of a buffer and an offset that gives some results for the frame there.

        Args:
            *results: Names such as "length", "data.start", "end" or "valid".
        """
        return self._compiled(_VALUES, results=", ".join(map(self._source, results)))

    def columns(
        self, data: Bytes, *results: str, alignment: int | None = None
    ) -> Callable[[Offsets], tuple[Any, ...]]:
        """Like `values`, for an array of offsets; each result is an array.

        An offset outside the data gives arbitrary results.

        Args:
            data: The bytes that hold the frames.
            *results: As for `values`.
            alignment: What the offsets are multiples of; by default, the frame's own alignment.
        """
        sources = ", ".join(self._source(name, "&") for name in results)
        function = self._compiled(_VALUES, per_column=True, results=sources)
        gathers = {
            name: _gather(data[place:], dtype, self._step(run, alignment))
            for run in self._runs
            for name, dtype, place in run.places()
        }
        return functools.partial(function, gathers)

    def slicer(
        self,
        field: str,
        data: Bytes,
        limits: Any,
        shift: int,
        fallback: Callable[[int], Bytes],
        alignment: int | None = None,
    ) -> Callable[[int], Bytes]:
        """A function from a frame's offset to a view of one of its fields, in one Python call.

        Args:
            field: The field's name.
            data: The bytes that hold the frames.
            limits: Where a field must end: one number, or one for each value of `offset >> shift`.
            shift: See `limits`.
            fallback: Gets the offset of a frame that is not valid or passes its limit.
            alignment: As for `columns`.
        """
        start, stop = self._steps.extents[field]
        limit = "limits" if isinstance(limits, int) else "limits[at >> shift]"
        # Indexing typed memory is quicker than `struct`, where the numbers are aligned and native.
        typed = {
            f"all_{name}": words.data
            for run in self._runs
            for name, dtype, place in run.places()
            if dtype.isnative and dtype.kind in "iu"
            if (words := _aligned(data[place:], dtype, self._step(run, alignment))) is not None
        }
        make = self._compiled(_SLICER, start=start, stop=stop, limit=limit, typed=", ".join(typed))
        read: Callable[[int], Bytes] = make(data.data, data, limits, shift, fallback, **typed)
        return read

    def heads(self, count: int, **columns: Any) -> NDArray[np.void]:
        """An array of `head` to write. Fields that are not given get their defaults.

        Args:
            count: How many.
            **columns: By field or bit field, a value for each head or one for all.
        """
        heads = np.zeros(count, self.head)
        for name, field in self._fields.items():
            if isinstance(field, Bits) and name in columns:
                word = heads[getattr(field.word, "name", "")]
                word |= np.asarray(columns[name]).astype(word.dtype) << field.lowest
            elif name in (self.head.names or ()) and (
                name in columns or field.default is not MISSING
            ):
                heads[name] = columns.get(name, field.default)
        return heads

    def _step(self, run: Run, alignment: int | None = None) -> int:
        """What the offset of a run is known to be a multiple of."""
        return (alignment or self.alignment) if run.start == "at" else 1

    def _source(self, result: str, conjunction: str = "and") -> str:
        steps = self._steps
        name, _, edge = result.partition(".")
        if edge:
            return steps.extents[name][("start", "stop").index(edge)]
        if name == "valid":
            return f" {conjunction} ".join(f"({term})" for term in steps.conditions) or "True"
        return steps.position if name == "end" else steps.value(self._fields[name])

    def _compiled(
        self, template: str, *, per_column: bool = False, **sources: str
    ) -> Callable[..., Any]:
        """Fill a template with the lines that its results need."""
        key = (template, per_column, *sources.values())
        if key in self._functions:
            return self._functions[key]
        names: dict[str, Any] = {**self._steps.constants, "FAULTS": _FAULTS}
        sources["valid"] = self._source("valid")
        needed = set(re.findall(r"\w+", template.format(lines="", **sources)))
        lines = []
        for number, step in reversed(list(enumerate(self._steps.lines))):
            if isinstance(step, str):
                own = [step] if step.partition(" ")[0] in needed else []
            elif per_column:
                own = [f"{v} = buffer[{v!r}]({step.start})" for v in step.names if v in needed]
            elif needed.isdisjoint(step.names):
                own = []
            elif all(f"all_{v}" in needed for v in step.names):
                own = [
                    f"{v} = all_{v}[{step.start} >> {_log2(dtype)}]"
                    for v, dtype, _ in step.places()
                ]
            else:
                names[f"unpack{number}"] = step.codec().unpack_from
                own = [f"{', '.join(step.names)}, = unpack{number}(buffer, {step.start})"]
            needed.update(re.findall(r"\w+", " ".join(own)))
            lines += own
        indent = template.partition("{lines}")[0].rpartition("\n")[2]
        body = textwrap.indent("\n".join(reversed(lines or ["pass"])), indent).lstrip()
        code = template.format(lines=body, **sources)
        if per_column:  # numpy takes nearly twice as long over a step with a Python integer.
            names |= {f"n{text}": np.array(int(text)) for text in _NUMBER.findall(code)}
            code = _NUMBER.sub(r"n\g<0>", code)
        exec(code, names)
        return self._functions.setdefault(key, names.pop("function"))


def _is_top(field: Bits, order: ByteOrder) -> bool:
    """Whether a bit field is the highest bits of an unsigned word."""
    if not isinstance(field.word, Scalar):
        return False
    dtype = field.word.fixed_dtype(order)
    return dtype.kind == "u" and field.lowest + field.count == 8 * dtype.itemsize


def _log2(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize.bit_length() - 1


def _aligned(data: Bytes, dtype: np.dtype[Any], step: int) -> NDArray[Any] | None:
    """Some bytes as an aligned array, if it has an element at every multiple of `step`."""
    size = dtype.itemsize
    words = data[: len(data) - len(data) % size].view(dtype)
    return words if step % size == 0 and size.bit_count() == 1 and words.flags.aligned else None


def _gather(data: Bytes, dtype: np.dtype[Any], step: int) -> Callable[[Offsets], NDArray[Any]]:
    """Load one number at each of many offsets, which are multiples of `step`.

    Integers come as int64, so that arithmetic on a damaged one cannot wrap.
    """
    size, wide = dtype.itemsize, np.int64 if dtype.kind in "iu" else dtype
    if len(data) < size:
        return lambda offsets: np.zeros(len(offsets), wide)
    if (words := _aligned(data, dtype, step)) is not None:
        # `take` keeps many cache misses in flight, but would copy all of any other array first.
        shift = np.array(_log2(dtype))
        return lambda offsets: words.take(offsets >> shift, mode="clip").astype(wide)
    every = np.ndarray(len(data) - size + 1, dtype, data, strides=(1,))
    return lambda offsets: every[offsets.clip(0, len(every) - 1)].astype(wide)
