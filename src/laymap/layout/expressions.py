"""Placeholders for values that are known only once a file is being read."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, TypeVar, cast

import numpy as np

T = TypeVar("T")


class Scope(Protocol):
    """What an expression can see: earlier fields' values and starts, and the position."""

    values: dict[object, Any]
    starts: dict[object, int]
    offset: int

    @property
    def remaining(self) -> int: ...


class NotYetKnown(Exception):
    """An expression needs a position or a size that only reading can tell."""


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return (
        lambda self, other: call(function, self, other),
        lambda self, other: call(function, other, self),
    )


class Expression:
    """A value computed from earlier fields, by arithmetic, comparison, indexing or attribute.

    Its own attributes start with an underscore, leaving all other names to nested layouts.
    """

    __slots__ = ("_evaluate", "_field", "_uses")
    __array_ufunc__ = None

    def __init__(
        self, evaluate: Callable[[Scope], Any], uses: tuple[object, ...] = (), field: object = None
    ) -> None:
        self._evaluate = evaluate
        self._uses = uses
        self._field = field

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a field has no value while its layout is being declared: use when() for `if`, "
            "& | ~ for `and`, `or` and `not`, and call() for any function"
        )

    __iter__ = __index__ = __len__ = __bool__
    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __eq__ = _operators(operator.eq)[0]
    __ne__ = _operators(operator.ne)[0]
    __getitem__ = _operators(operator.getitem)[0]
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return call(operator.neg, self)

    def __invert__(self) -> Any:
        return call(operator.not_, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return call(operator.attrgetter(name), self)


def evaluate(value: Any, scope: Scope) -> Any:
    """The value of an expression; anything else is its own value."""
    return value._evaluate(scope) if type(value) is Expression else value


def uses(*values: object) -> tuple[object, ...]:
    """The fields that some expressions depend on."""
    return tuple(field for value in values if type(value) is Expression for field in value._uses)


def field_of(value: object) -> object:
    """The field that a placeholder stands for; None for a constant or a computed value."""
    return value._field if type(value) is Expression else None


def call(function: Callable[..., T], *arguments: Any) -> T:
    """The result of `function` on the values of earlier fields."""

    def apply(scope: Scope) -> Any:
        result = function(*[evaluate(argument, scope) for argument in arguments])
        # Python's integers cannot wrap around in later arithmetic; numpy's would.
        return result.item() if isinstance(result, np.number | np.bool_) else result

    return cast(T, Expression(apply, uses(*arguments)))


def start_of(earlier: object) -> int:
    """The byte offset at which an earlier field starts."""
    field = field_of(earlier)
    if field is None:
        raise TypeError("start_of() takes an earlier field")
    return cast(int, Expression(lambda scope: scope.starts[field], (field,)))


HERE = cast(int, Expression(lambda scope: scope.offset))
"""The byte offset reached so far."""

REMAINING = cast(int, Expression(lambda scope: scope.remaining))
"""The number of bytes from here to the end of the file."""
