"""A declaration as lines of Python that find where each field lies, and check it on the way."""

import itertools
import operator
import struct
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from laymap.layout.expressions import (
    COMPARISONS,
    Expression,
    as_python,
    both,
    call_of,
    field_of,
    is_truth,
)
from laymap.layout.order import ByteOrder

_OPERATORS = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.rshift: ">>",
    operator.or_: "|",
    operator.xor: "^",
    **COMPARISONS,
}


class NotCompilable(TypeError):
    """A field's size cannot be found without reading its value in the general way."""


class Run:
    """Numbers that lie together, and so are loaded in one step."""

    def __init__(self, start: str) -> None:
        self.start = start
        self.names: list[str] = []
        self.dtypes: list[np.dtype[Any]] = []

    def places(self) -> Iterator[tuple[str, np.dtype[Any], int]]:
        """Each number's variable, its type, and its distance from the run's start."""
        distances = itertools.accumulate((dtype.itemsize for dtype in self.dtypes), initial=0)
        return zip(self.names, self.dtypes, distances, strict=False)

    def codec(self) -> struct.Struct:
        """What loads the run at one offset."""
        wide = {"i8": "q", "u8": "Q"}  # numpy's own letter for these is C's `long`.
        orders = [dtype.str[0] for dtype in self.dtypes if dtype.str[0] != "|"]
        codes = (
            f"{dtype.itemsize}s" if dtype.kind == "V" else wide.get(dtype.str[1:], dtype.char)
            for dtype in self.dtypes
        )
        return struct.Struct("".join([*(orders or "<")[:1], *codes]))


class Steps:
    """Collects the lines for one frame, which starts at the variable `at`.

    Only the declaration shapes them: no text from a file is ever compiled. They use operators
    alone wherever the declaration does, so they run on one offset and on an array of offsets alike.
    """

    def __init__(self, order: ByteOrder, *, is_origin: bool) -> None:
        self.order = order
        self._is_origin = is_origin
        self.lines: list[str | Run] = []
        self.conditions: list[str] = []
        self.constants: dict[str, Any] = {}
        self.variables: dict[object, str] = {}
        self.extents: dict[str, tuple[str, str]] = {}
        """The start and the stop of each field of the outermost layout."""
        self.widths: dict[object, int] = {}
        """The fields of which a valid frame sets only so many low bits."""
        self._aligned = ("", 1)
        self._anchor, self._distance = "at", 0
        self._run: Run | None = None
        self._naturals: set[str] = set()

    @property
    def position(self) -> str:
        """The offset reached so far."""
        return f"{self._anchor} + {self._distance}" if self._distance else self._anchor

    def load(self, field: object, dtype: np.dtype[Any]) -> str:
        """Load a number or fixed bytes at the position, and move past them."""
        orders = {other.str[0] for other in (*(self._run.dtypes if self._run else ()), dtype)}
        if self._run is None or {"<", ">"} <= orders:
            self._run = Run(self.position)
            self.lines.append(self._run)
        self.variables[field] = name = f"v{len(self.lines)}_{len(self._run.names)}"
        self._run.names.append(name)
        self._run.dtypes.append(dtype)
        self._distance += dtype.itemsize
        if dtype.kind == "u":
            self._naturals.add(name)
        return name

    def define(self, field: object, source: str) -> str:
        """Give a computed value a variable."""
        self.variables[field] = name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {source}")
        if source in self._naturals:
            self._naturals.add(name)
        return name

    def alias(self, field: object, other: object) -> None:
        """Give a field the variable of an earlier one."""
        self.variables[field] = self.value(other)

    def nest(self, field: object, inner: Mapping[str, object]) -> None:
        """Make the values of a nested layout's fields reachable as attributes."""
        known = [
            f"{name}={self.variables[part]}"
            for name, part in inner.items()
            if part in self.variables
        ]
        self.define(field, f"{self.constant(types.SimpleNamespace)}({', '.join(known)})")

    def require(self, condition: str) -> None:
        """Add a condition that a valid frame meets."""
        self.conditions.append(condition)

    def advance(self, size: str) -> None:
        """Move past some bytes."""
        self._run = None
        if size.isdecimal():
            self._distance += int(size)
        else:
            self._anchor, self._distance = self.define(object(), f"{self.position} + {size}"), 0

    def align(self, multiple: int) -> None:
        """Move to the next multiple, counted from the frame's start."""
        if not self._is_origin:
            raise NotCompilable("padding counts from the start of an outer layout")
        if self._anchor == "at":
            self.advance(str(-self._distance % multiple))
        else:
            self.advance(f"(at - ({self.position})) % {multiple}")
        self._aligned = (self.position, multiple)

    @property
    def alignment(self) -> int:
        """What the bytes so far are known to be a multiple of."""
        position, multiple = self._aligned
        return multiple if position == self.position else 1

    def count(self, expression: object) -> str:
        """The source of a count, which a valid frame does not make negative."""
        source = self.source(expression)
        if not source.isdecimal() and source not in self._naturals:
            self.require(f"{source} >= 0")
        return source

    def value(self, field: object) -> str:
        """The variable of an earlier field."""
        if field not in self.variables:
            raise NotCompilable(f"the value of {getattr(field, 'name', '') or 'a field'} is needed")
        return self.variables[field]

    def constant(self, value: object) -> str:
        """The source of any object."""
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            return str(int(value)) if value >= 0 else f"({int(value)})"
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def source(self, expression: object) -> str:
        """The source of an expression."""
        if type(expression) is not Expression:
            return self.constant(expression)
        if (called := call_of(expression)) is None:
            return self.value(field_of(expression))
        function, arguments = called
        operands = list(map(self.source, arguments))
        if function is both and not any(map(is_truth, arguments)) and operands[1].isdecimal():
            self._naturals.add(masked := f"({operands[0]} & {operands[1]})")
            return masked
        for known, symbol in _OPERATORS.items():
            if function is known:
                return f"({operands[0]} {symbol} {operands[1]})"
        result = f"{self.constant(function)}({', '.join(operands)})"
        if function is both:
            return result
        # Testing for the usual types first spares most frames a call.
        usual = self.constant((int, bytes))
        return f"(r if type(r := {result}) in {usual} else {self.constant(as_python)}(r))"
