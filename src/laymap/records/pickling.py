"""A subset pickles as its whole set and the operations that narrowed it."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

SubsetOp: TypeAlias = tuple[str, tuple[Any, ...]]
"""A method and its arguments, which narrow a set."""
Reduction: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


class Whole:
    """Stands for a whole set in a pickle, so that all its subsets there open the files once."""

    _in_use: "weakref.WeakValueDictionary[object, Whole]" = weakref.WeakValueDictionary()

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction

    @classmethod
    def of(cls, reopen: object, reduction: Reduction) -> "Whole":
        """The same object for one `reopen`, for as long as a pickler remembers it."""
        return cls._in_use.setdefault(reopen, cls(reduction))

    def __reduce__(self) -> Reduction:
        return self._reduction


def replay(whole: Any, ops: Sequence[SubsetOp]) -> Any:
    """Narrow an unpickled set again."""
    if isinstance(whole, Whole):  # `copy.copy` passes the arguments on as they are.
        reopen, arguments = whole.__reduce__()
        whole = reopen(*arguments)
    return functools.reduce(lambda part, op: getattr(part, op[0])(*op[1]), ops, whole._clone())
