"""What reading and writing have in common: a position, the values so far, and located errors."""

import operator
from typing import Any

from laymap.errors import FormatError, LimitError
from laymap.layout.expressions import NotYetKnown, evaluate, uses
from laymap.layout.order import ByteOrder

MAX_DEPTH = 64
"""How deeply layouts may nest; a recursive one is as deep as its file says."""


class Cursor:
    """The state of one pass over one file."""

    def __init__(self, path: str | None) -> None:
        self.path = path
        self.offset = 0
        self.base = 0
        """Where the outermost layout starts; its offsets and alignments count from here."""
        self.depth = 0
        self.order = ByteOrder.LITTLE
        self.label = ""
        """The path of the current field, such as `layers[2].delta`."""
        self.values: dict[object, Any] = {}
        self.starts: dict[object, int] = {}

    @property
    def remaining(self) -> int:
        """The bytes from here to the end of the file, which only reading knows."""
        raise NotYetKnown

    def error(
        self, problem: str = "", *, kind: type[FormatError] = FormatError, **facts: Any
    ) -> FormatError:
        """Make an error that names the file, the current field and its offset."""
        place: dict[str, Any] = {"path": self.path, "field": self.label, "offset": self.offset}
        return kind(problem, **place | facts)

    def locate(self, error: FormatError, offset: int) -> FormatError:
        """Add the file, the current field and an offset to an error from a layout's function."""
        if error.path is None:
            error.path, error.field = self.path, error.field or self.label
            error.offset = offset if error.offset is None else error.offset
        return error

    def limit_error(self, problem: str) -> LimitError:
        """Make an error for a stated limit, with the same place."""
        return LimitError(f"{self.path}: {self.label[:200]} at byte {self.offset}: {problem}")

    def descend(self) -> None:
        """Go one level deeper; the caller lowers `depth` again."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.limit_error(f"it is nested more than {MAX_DEPTH} levels deep")

    def evaluate(self, value: Any) -> Any:
        """Evaluate an expression; values that it cannot take are the file's fault."""
        try:
            return evaluate(value, self)
        except FormatError as error:
            self.locate(error, self.offset)
            raise
        except (ArithmeticError, LookupError, ValueError) as error:
            cause = f"{error} is not known" if isinstance(error, KeyError) else error
            raise self.error(f"cannot be worked out{self.explain(value)}: {cause}") from error

    def count(self, value: Any) -> int:
        """Evaluate a count or an offset, which cannot be negative."""
        number = value if type(value) is int else operator.index(self.evaluate(value))
        if number < 0:
            raise self.error(
                expected="a count of 0 or more", found=f"{number}{self.explain(value)}"
            )
        return number

    def explain(self, *values: object) -> str:
        """List the numbers behind some expressions, for an error message."""
        known = {
            f"{getattr(field, 'name', '')}={value:,}": None
            for field in uses(*values)
            if isinstance(value := self.values.get(field), int)
        }
        return f" ({', '.join(known)})" if known else ""
