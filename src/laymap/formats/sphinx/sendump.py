"""Opening a sendump, and getting probabilities back from it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.formats.sphinx.common import chosen_form, open_source, reopen_call
from laymap.formats.sphinx.parameters import WEIGHT_FORMS
from laymap.formats.sphinx.probabilities import LOGBASE, SHIFT, Quantised
from laymap.formats.sphinx.s3 import Matrices, with_checksum
from laymap.formats.sphinx.sendump_layout import Packed, read_sendump, settings_of
from laymap.layout import ByteOrder, LazyArray, Opened, replaced, save
from laymap.storage import Source, StrPath
from laymap.storage.lazy import cached_property
from laymap.storage.prefetch import prefetch_if_cold

_ROW_ALIGNMENT = 4
_MAX_SHIFT = 31


class Sendump(Opened):
    """Quantised mixture weights."""

    def __init__(self, source: Source, **of_model: int | None) -> None:
        self.path = source.path
        self.stored = read_sendump(source, **of_model)
        super().__init__(reopen_call(open_sendump, source, **of_model), [self.stored])
        body = self.stored.body
        self.codes = body.codes
        """The stored bytes, as a view of shape (stream, density, byte of the row)."""
        self.clusters = body.clusters if isinstance(body, Packed) else None
        """The 16 costs that the halves of a byte choose from; None if each byte is a cost."""
        if not self.codes.size:
            raise TruncatedError("it ends before its costs", path=source, offset=source.size)
        settings = settings_of(self.stored.records)
        logbase, shift = settings.get("logbase", LOGBASE), settings.get("mixw_shift", SHIFT)
        if logbase <= 1 or shift > _MAX_SHIFT:
            expected = f"a logbase above 1 and a mixw_shift of at most {_MAX_SHIFT}"
            raise FormatError(path=source, expected=expected, found=f"{logbase:g} and {shift:g}")
        self.cost_step: float = math.log(logbase) * 2**shift
        """A cost `c` stands for the probability `exp(-c * cost_step)`."""
        n_sen = body.n_sen if isinstance(body, Packed) else self._unpadded(settings)
        self.shape = (n_sen, *self.codes.shape[:2])
        """Senones, streams and densities."""

    def _unpadded(self, settings: dict[str, float]) -> int:
        n_column: int = self.codes.shape[2]
        n_sen = self.stored.n_sen or int(settings.get("model_count", 0))
        if not n_sen:
            return n_column - _padding(self.codes)
        if n_column not in (n_sen, n_sen + -n_sen % _ROW_ALIGNMENT):
            raise FormatError(
                path=self.path,
                field="body.n_column",
                expected=f"{n_sen:,} senones",
                found=f"{n_column:,}",
                hint="is it from another model?",
            )
        return n_sen

    @property
    def _cost_of_code(self) -> NDArray[np.uint8]:
        return np.arange(256, dtype=np.uint8) if self.clusters is None else np.array(self.clusters)

    def _accessor(self, table: NDArray[Any]) -> LazyArray:
        return Quantised(self.codes, self.shape[0], table, packed=self.clusters is not None)

    @cached_property
    def costs(self) -> LazyArray:
        """`costs[senones]` gives the decoder's costs, of shape (..., stream, density)."""
        return self._accessor(self._cost_of_code)

    @cached_property
    def weights(self) -> LazyArray:
        """`weights[senones]` gives the probability of each cost. Their sums are only near 1."""
        costs = self._cost_of_code.astype(np.float64)
        return self._accessor(np.exp(-self.cost_step * costs).astype(np.float32))

    def save(self, path: StrPath, *, byte_order: str | None = None) -> None:
        """Write the file as it is stored, in its own byte order or in another.

        Args:
            path: The new file.
            byte_order: "little" or "big"; by default the file keeps its own.
        """
        prefetch_if_cold(self)
        save(path, replaced(self.stored, order=ByteOrder(byte_order or self.stored.order)))

    def convert(
        self, target: StrPath, *, to: str | None = None, byte_order: str | None = None
    ) -> None:
        """Write the weights as floats, or as a sendump in another byte order.

        Args:
            target: The new file.
            to: "mixture_weights" or "sendump". By default the target's name tells.
            byte_order: "little" or "big".
        """
        default = "sendump" if byte_order else "mixture_weights"
        if chosen_form(target, to, WEIGHT_FORMS, default) == "sendump":
            self.save(target, byte_order=byte_order)
        else:
            lazy: Any = self.weights
            save(target, with_checksum(Matrices(values=lazy), ByteOrder(byte_order or "little")))

    def summary(self) -> dict[str, Any]:
        return {
            **dict(zip(("senones", "streams", "densities"), self.shape, strict=True)),
            "bits per weight": 8 if self.clusters is None else 4,
        }

    def __repr__(self) -> str:
        return "<Sendump {!r}: {:,} senones, {} streams, {:,} densities>".format(
            self.path, *self.shape
        )


def _padding(costs: NDArray[np.uint8]) -> int:
    """Count the columns that only fill up the rows.

    They hold zeros, and no senone can: it would give several densities a probability of 1.
    """
    _, n_density, n_column = costs.shape
    if n_density == 1 or n_column % _ROW_ALIGNMENT:
        return 0
    used = np.flatnonzero(costs[0, :8, -_ROW_ALIGNMENT:].any(axis=0))
    return _ROW_ALIGNMENT - 1 - int(used[-1]) if used.size else 0


def open_sendump(
    path: StrPath,
    *,
    mmap: bool = True,
    writable: bool = False,
    n_sen: int | None = None,
    n_stream: int | None = None,
    n_density: int | None = None,
) -> Sendump:
    """Open a sendump, the quantised mixture weights, without its model.

    Args:
        path: The file.
        mmap: False reads it into memory instead of mapping it.
        writable: True gives copy-on-write views; the file never changes.
        n_sen: The number of senones, if an old file does not state it.
        n_stream: Likewise, of streams.
        n_density: Likewise, of densities.

    Returns:
        The sendump, whose `weights[senones]` decodes only what is selected.

    Raises:
        FormatError: The file is damaged, or of the Sphinx-II or the Huffman-coded variant.
    """
    counts = {"n_sen": n_sen, "n_stream": n_stream, "n_density": n_density}
    return Sendump(open_source(path, mmap=mmap, writable=writable), **counts)
