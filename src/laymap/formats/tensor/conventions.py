"""The comment that tells how a Matrix Market file of ours is meant, whatever it is named."""

import re
from typing import NamedTuple

from laymap.errors import FormatError

_PREFIX = "% laymap:"
_COMMENT = re.compile(r"(?i)%\s*laymap:((?:\s+\w+=\S+)+)")
_VALUES: dict[str, tuple[int | str, ...]] = {
    "index_base": (0, 1),
    "array_order": ("C", "F"),
    "field": ("integer", "unsigned-integer"),
    "axes": (1,),
}


class Conventions(NamedTuple):
    """What the banner cannot say, or must not say if other programs are to read the file."""

    index_base: int | None = None
    array_order: str | None = None
    field: str | None = None
    """The true field under a banner that says `real`, the only one that TACO reads."""
    axes: int | None = None
    """1 for a vector that is stored as a one-column matrix, since scipy reads no `vector`."""

    @classmethod
    def parse(cls, comment: str) -> "Conventions | None":
        """Read a comment line; None if it is not ours."""
        if not (match := _COMMENT.fullmatch(comment)):
            return None
        stated = {}
        for pair in match[1].lower().split():
            key, _, word = pair.partition("=")
            known = {str(value).lower(): value for value in _VALUES.get(key, ())}
            if word not in known:
                hint = "was it written by a later laymap?"
                raise FormatError(f"unknown convention {pair[:50]!r}", hint=hint)
            stated[key] = known[word]
        return cls._make(map(stated.get, cls._fields))

    def lines(self) -> list[str]:
        """The comment, or no line if there is nothing to state."""
        pairs = [f"{key}={value}" for key, value in self._asdict().items() if value is not None]
        return [" ".join([_PREFIX, *pairs])] if pairs else []
