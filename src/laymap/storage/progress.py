"""How far a long pass has come, for whoever shows that. It costs nothing if nobody does."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TypeAlias

Listener: TypeAlias = Callable[[str, int, int, str], object]
"""Gets what is being done, how much is done, how much there is in all, and of what unit."""

_listener: contextvars.ContextVar[Listener | None] = contextvars.ContextVar(
    "listener", default=None
)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the reports of the block, and of the threads that laymap starts in it, to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(task: str, done: int, total: int, unit: str = "bytes") -> None:
    """Say how far a task has come."""
    if listener := _listener.get():
        listener(task, done, total, unit)
