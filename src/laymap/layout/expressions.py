"""Placeholders for values that are known only once a file is being read."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, TypeVar, cast

import numpy as np

T = TypeVar("T")

COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.eq: "==",
    operator.gt: ">",
    operator.ge: ">=",
    operator.ne: "!=",
}


class Scope(Protocol):
    """What an expression can see: earlier fields' values and starts, and the position."""

    values: dict[object, Any]
    starts: dict[object, int]
    offset: int
    base: int

    @property
    def remaining(self) -> int: ...


class NotYetKnown(Exception):
    """An expression needs a position or a size that only reading can tell."""


def both(first: Any, second: Any) -> Any:
    """`&`, which is logical beside a truth value: 4 & True would otherwise be false."""
    if isinstance(first, bool) or isinstance(second, bool):
        return bool(first) and bool(second)
    return first & second


def shift_left(value: int, count: int) -> int:
    """`<<`, which refuses a count from a damaged file rather than fill the memory."""
    if count > 64:
        raise ValueError(f"a shift by {count:,} bits")
    return value << count


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return (
        lambda self, other: _apply(function, self, other),
        lambda self, other: _apply(function, other, self),
    )


class Expression:
    """A value computed from earlier fields, by arithmetic, comparison, indexing or attribute.

    Its own attributes start with an underscore, leaving all other names to nested layouts.
    """

    __slots__ = ("_call", "_evaluate", "_field", "_uses")
    __array_ufunc__ = None

    def __init__(
        self,
        evaluate: Callable[[Scope], Any],
        uses: tuple[object, ...] = (),
        field: object = None,
        call: tuple[Callable[..., Any], tuple[Any, ...]] | None = None,
    ) -> None:
        self._evaluate = evaluate
        self._uses = uses
        self._field = field
        self._call = call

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
    __lshift__, __rlshift__ = _operators(shift_left)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __and__, __rand__ = _operators(both)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __lt__, __gt__ = _operators(operator.lt)[0], _operators(operator.gt)[0]
    __le__, __ge__ = _operators(operator.le)[0], _operators(operator.ge)[0]
    __eq__ = _operators(operator.eq)[0]
    __ne__ = _operators(operator.ne)[0]
    __getitem__ = _operators(operator.getitem)[0]
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return _apply(operator.neg, self)

    def __invert__(self) -> Any:
        return call(operator.not_, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return call(operator.attrgetter(name), self)


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator, unless `~` of a number would have two readings there."""
    is_logical = function in (both, operator.or_) and any(map(is_truth, operands))
    if not is_logical and any(map(_is_negated_number, operands)):
        raise TypeError(
            "~ of a number is ambiguous here: write `x == 0` for `not x`, or `x ^ -1` for its "
            "inverted bits"
        )
    return call(function, *operands)


def is_truth(value: object) -> bool:
    """Whether a value is known to be true or false, rather than a number."""
    if (called := call_of(value)) is None:
        return isinstance(value, bool)
    function, operands = called
    if function is both:
        return any(map(is_truth, operands))
    is_logic = function in (operator.not_, operator.or_, operator.xor)
    return all(map(is_truth, operands)) if is_logic else any(function is f for f in COMPARISONS)


def _is_negated_number(value: object) -> bool:
    called = call_of(value)
    return called is not None and called[0] is operator.not_ and not is_truth(value)


def evaluate(value: Any, scope: Scope) -> Any:
    """The value of an expression; anything else is its own value."""
    return value._evaluate(scope) if type(value) is Expression else value


def uses(*values: object) -> tuple[object, ...]:
    """The fields that some expressions depend on."""
    return tuple(field for value in values if type(value) is Expression for field in value._uses)


def field_of(value: object) -> object:
    """The field that a placeholder stands for; None for a constant or a computed value."""
    return value._field if type(value) is Expression else None


def call_of(value: object) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """The function and the arguments of a computed value; None for anything else."""
    return value._call if type(value) is Expression else None


def call(function: Callable[..., T], *arguments: Any) -> T:
    """The result of `function` on the values of earlier fields.

    Args:
        function: Any function. It may raise `FormatError`, which gets the file and the place.
        *arguments: Earlier fields, expressions of them, or constants.
    """

    def apply(scope: Scope) -> Any:
        return as_python(function(*[evaluate(argument, scope) for argument in arguments]))

    return cast(T, Expression(apply, uses(*arguments), call=(function, arguments)))


def as_python(value: Any) -> Any:
    """A numpy number as Python's own, which cannot wrap around in later arithmetic."""
    return value.item() if isinstance(value, np.number | np.bool_) else value


def start_of(earlier: object) -> int:
    """The byte offset at which an earlier field starts.

    Args:
        earlier: A field of the same layout.
    """
    field = field_of(earlier)
    if field is None:
        raise TypeError("start_of() takes an earlier field")
    return cast(int, Expression(lambda scope: scope.starts[field] - scope.base, (field,)))


HERE = cast(int, Expression(lambda scope: scope.offset - scope.base))
"""The byte offset reached so far."""

REMAINING = cast(int, Expression(lambda scope: scope.remaining))
"""The number of bytes from here to the end of the file, or of the enclosing `sized` field."""
