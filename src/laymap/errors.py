"""Everything that laymap raises about a file."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any


def printable(text: str) -> str:
    """Escape control characters, so that text from a file cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class LaymapError(Exception):
    """Base of all laymap's errors."""

    def __str__(self) -> str:
        return printable(super().__str__())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class FormatError(LaymapError, ValueError):
    """A file, or a value to be written, breaks its format.

    The place and the facts are attributes as well as part of the message; unknown ones are None.

    Args:
        problem: What is wrong, if `expected` and `found` do not say it.
        path: The file.
        field: The field, record or array.
        line: Of a text file, counted from 1.
        offset: In bytes from the start of the file.
        expected: What the format calls for.
        found: What is there instead.
        hint: The likely cause, or the remedy.
    """

    def __init__(
        self,
        problem: str = "",
        *,
        path: str | os.PathLike[str] | None = None,
        field: str | None = None,
        line: int | None = None,
        offset: int | None = None,
        expected: object = None,
        found: object = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = None if path is None else os.fspath(path)
        self.field = field
        self.line = line
        self.offset = offset
        self.expected = expected
        self.found = found
        self.hint = hint

    def __str__(self) -> str:
        place = [self.field] if self.field else []
        if self.line is not None:
            place.append(f"on line {self.line}" if place else f"line {self.line}")
        elif self.offset is not None:
            place.append(f"at byte {self.offset}" if place else f"byte {self.offset}")
        facts = ", ".join(
            f"{label} {_shorten(str(value))}"
            for label, value in (("expected", self.expected), ("found", self.found))
            if value is not None
        )
        message = ": ".join(filter(None, (self.path, " ".join(place), self.problem, facts)))
        return printable(f"{message}; {self.hint}" if self.hint else message)


class TruncatedError(FormatError):
    """A file ends before its format allows."""


class LimitError(LaymapError):
    """The input passes a stated limit, or the machine has no room for it."""


class ChangedError(LaymapError):
    """A file is no longer the version that was opened."""


class ClosedError(LaymapError, ValueError):
    """An object was used after `close()`."""


@contextlib.contextmanager
def error_context(**place: Any) -> Iterator[None]:
    """Fill in the attributes that a `FormatError` from the block lacks, such as its `path`."""
    try:
        yield
    except FormatError as error:
        for name, value in place.items():
            if getattr(error, name) is None:
                setattr(error, name, value)
        raise


def _shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def refuse_placeholder(path: str, head: bytes) -> None:
    """Raise if a file starts like the pointer that a clone without Git LFS leaves in its place."""
    if head.startswith(b"version https://git-lfs"):
        hint = "fetch the real file with `git lfs pull`"
        raise FormatError("it is a Git LFS pointer", path=path, hint=hint)
