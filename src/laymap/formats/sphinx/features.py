"""Feature files (.mfc): a count, then the frames."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from laymap.errors import FormatError
from laymap.formats.sphinx.common import (
    chosen_form,
    error_in,
    find_invalid,
    open_source,
    read_layout,
    reopen_call,
)
from laymap.layout import (
    ByteOrder,
    Opened,
    array,
    byte_order_where,
    call,
    given,
    layout,
    replaced,
    save,
    u32,
)
from laymap.storage import Source, StrPath


def _n_frame(n_float: int, width: int) -> int:
    if n_float % width:
        raise FormatError(
            expected=f"frames of {width} floats",
            found=f"{n_float:,} floats",
            hint="the file does not state its frame width: pass width=",
        )
    return n_float // width


@layout
class StoredFeatures:
    width: int = given()
    order: ByteOrder = byte_order_where(
        lambda count, size: 4 * (count + 1) == size, "the count of the floats that fill the file"
    )
    n_float: int = u32(min=1)
    frames: NDArray[np.float32] = array(np.float32, call(_n_frame, n_float, width), width)


class Features(Opened):
    """An opened feature file; `frames` is a view of shape (frame, coefficient)."""

    def __init__(self, source: Source, width: int) -> None:
        self.path = source.path
        self.stored = read_layout(StoredFeatures, source, width=width)
        super().__init__(reopen_call(open_features, source, width=width), [self.stored])
        self.frames = self.stored.frames

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: Any) -> Any:
        return self.frames[index]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.frames, dtype) if copy else np.asarray(self.frames, dtype)

    def convert(
        self, target: StrPath, *, to: str | None = None, byte_order: str | None = None
    ) -> None:
        """Write the frames in another byte order.

        Args:
            target: The new file.
            to: "mfc" or None.
            byte_order: "little" or "big"; by default the file keeps its own.
        """
        chosen_form(target, to, {"mfc": "mfc"}, "mfc")
        save(target, replaced(self.stored, order=ByteOrder(byte_order or self.stored.order)))

    def summary(self) -> dict[str, Any]:
        order = self.stored.order.name.lower()
        return {"frames": len(self), "width": self.stored.width, "byte order": order}

    def problems(self) -> Iterator[FormatError]:
        for index, found in find_invalid(self.frames, np.isfinite):
            yield error_in(self.stored, "frames", index, expected="finite values", found=found)

    def __repr__(self) -> str:
        return f"<Features {self.path!r}: {len(self):,} frames of {self.stored.width}>"


def open_features(
    path: StrPath, *, mmap: bool = True, writable: bool = False, width: int = 13
) -> Features:
    """Open a .mfc file.

    Args:
        path: The file.
        mmap: False reads it into memory instead of mapping it.
        writable: True gives copy-on-write views; the file never changes.
        width: The coefficients in a frame. The file does not state it; 13 is the convention.

    Returns:
        The features, whose `frames` is a view of shape (frame, coefficient).

    Raises:
        FormatError: The file's size fits neither its count nor `width`.
    """
    if width < 1:
        raise ValueError(f"width is at least 1, not {width}")
    return Features(open_source(path, mmap=mmap, writable=writable), width)
