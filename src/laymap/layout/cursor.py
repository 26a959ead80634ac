"""What reading and writing have in common: a position, the values so far, and located errors."""

import operator
from typing import Any

from laymap.errors import FormatError
from laymap.layout.expressions import NotYetKnown, evaluate, uses
from laymap.layout.order import ByteOrder


class Cursor:
    """The state of one pass over one file."""

    def __init__(self, path: str | None) -> None:
        self.path = path
        self.offset = 0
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

    def evaluate(self, value: Any) -> Any:
        """Evaluate an expression; values that it cannot take are the file's fault."""
        try:
            return evaluate(value, self)
        except FormatError as error:
            if error.path is None:
                error.path, error.field = self.path, error.field or self.label
                error.offset = self.offset if error.offset is None else error.offset
            raise
        except (ArithmeticError, IndexError, ValueError) as error:
            raise self.error(f"cannot be worked out{self.explain(value)}: {error}") from error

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
