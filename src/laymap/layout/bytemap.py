"""Which bytes of which file each field occupies."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from laymap.storage import Source

Claim: TypeAlias = tuple[str, int, int, np.dtype[Any] | str, tuple[int, ...], bool]
"""Field, offset, size, stored type, shape and whether it is a view: cheap to note while reading."""

PADDING = "(padding)"


class Extent(NamedTuple):
    """One row of a byte map."""

    field: str
    file: str
    offset: int
    size: int
    dtype: str
    shape: tuple[int, ...]
    view: bool
    """True if the value shares the file's pages; False if it is a copy."""


def extents(source: Source, claims: Iterable[Claim]) -> list[Extent]:
    """Put a file's claims in order, and list the gaps between them as padding."""
    rows = []
    end = 0
    for field, offset, size, stored_as, shape, view in sorted(claims, key=lambda claim: claim[1]):
        if offset > end:
            rows.append(Extent(PADDING, source.path, end, offset - end, "bytes", (), False))
        dtype = _type_name(stored_as)
        rows.append(Extent(field, source.path, offset, size, dtype, shape, view and source.mapped))
        end = max(end, offset + size)
    if source.size > end:
        rows.append(Extent(PADDING, source.path, end, source.size - end, "bytes", (), False))
    return rows


def _type_name(stored_as: np.dtype[Any] | str) -> str:
    if isinstance(stored_as, np.dtype) and stored_as.names:
        return f"({', '.join(stored_as.names)})"
    return str(stored_as)
