"""One parameter file of a model: Gaussians, weights, transitions, a transform or a map."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.formats.sphinx.common import (
    chosen_form,
    error_in,
    find_invalid,
    named_in,
    open_source,
    raise_first,
    read_layout,
    reopen_call,
)
from laymap.formats.sphinx.probabilities import (
    Normalised,
    is_allowed_transition,
    is_count,
    weight_costs,
)
from laymap.formats.sphinx.s3 import (
    S3,
    Body,
    CodebookMap,
    Gaussians,
    Matrices,
    version_of,
    with_checksum,
)
from laymap.formats.sphinx.sendump_layout import plain_sendump
from laymap.layout import ByteOrder, LazyArray, Opened, replaced, save
from laymap.storage import Source, StrPath
from laymap.storage.lazy import cached_property
from laymap.storage.prefetch import prefetch_if_cold


class Kind(NamedTuple):
    """A kind of parameter file: its body, the words that name it, and rules for its values."""

    body: type[Body]
    pattern: str
    rules: dict[str, Callable[[Any], Any]]


_FINITE: dict[str, Callable[[Any], Any]] = {"finite values": np.isfinite}
_COUNTS: dict[str, Callable[[Any], Any]] = {"finite values from 0 up": is_count}
KINDS = {
    "means": Kind(Gaussians, "means?", _FINITE),
    "variances": Kind(Gaussians, "variances?|vars?", _COUNTS),
    "gaussians": Kind(Gaussians, "gaussians", _FINITE),
    "mixture_weights": Kind(Matrices, "mixture_weights|mixw", _COUNTS),
    "transition_matrices": Kind(
        Matrices,
        "transition_matrices|tmat",
        {**_COUNTS, "0, as no transition leads back or skips two states": is_allowed_transition},
    ),
    "feature_transform": Kind(Matrices, "feature_transform|lda|mllt", _FINITE),
    "senmgau": Kind(CodebookMap, "senmgau", {}),
}
WEIGHT_FORMS = {"mixture_weights": KINDS["mixture_weights"].pattern, "sendump": "sendump"}


class Parameters(Opened):
    """An opened s3 file. `kind` is its usual name, or "gaussians" if that is all one can tell."""

    def __init__(self, source: Source, kind: str) -> None:
        self.path = source.path
        self.kind = kind
        self.stored = read_layout(S3, source, body_layout=KINDS[kind].body)
        super().__init__(reopen_call(open_s3, source, kind=kind), [self.stored])
        self.values: NDArray[Any] = self.stored.body.values
        """The payload, as a view. Gaussians have one flat row for each codebook."""

    @cached_property
    def streams(self) -> tuple[NDArray[np.float32], ...]:
        """Of Gaussians: views of shape (codebook, density, dimension), one for each stream."""
        body = self.stored.body
        return body.streams() if isinstance(body, Gaussians) else ()

    @cached_property
    def probabilities(self) -> LazyArray:
        """Of weights and transitions: the stored counts, with each last-axis row normalised."""
        return Normalised(self.values)

    def _recomputed(self, order: ByteOrder) -> S3:
        return with_checksum(self.stored.body, order, self.stored.header)

    def save(self, path: StrPath, *, byte_order: str | None = None) -> None:
        """Write the file as it is stored, in its own byte order or in another.

        Args:
            path: The new file.
            byte_order: "little" or "big"; by default the file keeps its own.

        Raises:
            FormatError: The decoder would refuse an edited value.
        """
        order = ByteOrder(byte_order or self.stored.order)
        prefetch_if_cold(self)
        # A checksum is the same in either byte order, and a wrong one should stay wrong.
        is_edited = self.is_edited()
        if is_edited:
            raise_first(self.value_problems())
        save(path, self._recomputed(order) if is_edited else replaced(self.stored, order=order))

    def is_edited(self) -> bool:
        """Whether the values, opened with `writable=True`, differ from the file's."""
        source = self._parts[0].source
        return source.writable and not source.equals_file()

    def convert(
        self, target: StrPath, *, to: str | None = None, byte_order: str | None = None
    ) -> None:
        """Write another byte order; or, of mixture weights, a "sendump".

        Args:
            target: The new file.
            to: "sendump", or the file's own `kind`. By default the target's name tells.
            byte_order: "little" or "big".
        """
        is_weights = self.kind == "mixture_weights"
        if not is_weights and named_in(target, WEIGHT_FORMS):
            raise ValueError(f"this file holds {self.kind}, not mixture weights")
        forms = WEIGHT_FORMS if is_weights else {self.kind: KINDS[self.kind].pattern}
        default = "sendump" if is_weights and not byte_order else self.kind
        if chosen_form(target, to, forms, default) == self.kind:
            self.save(target, byte_order=byte_order)
            return
        prefetch_if_cold(self)
        raise_first(self.value_problems())
        counts, order = np.asarray(self.values), ByteOrder(byte_order or "little")
        save(target, plain_sendump(counts.shape, lambda rows: weight_costs(counts[rows]), order))

    def summary(self) -> dict[str, Any]:
        shapes = [list(array.shape) for array in self.streams or [self.values]]
        return {
            "kind": self.kind,
            "shape": " + ".join(" x ".join(map(str, shape)) for shape in shapes),
            "byte order": self.stored.order.name.lower(),
            "has checksum": self.stored.checksum is not None,
        }

    def value_problems(self) -> Iterator[FormatError]:
        """The values that this kind of file cannot hold."""
        is_full = any(stream.ndim == 4 for stream in self.streams)
        for expected, is_valid in (_FINITE if is_full else KINDS[self.kind].rules).items():
            for index, found in find_invalid(self.values, is_valid):
                yield error_in(self.stored, "body.values", index, expected=expected, found=found)

    def problems(self) -> Iterator[FormatError]:
        prefetch_if_cold(self)
        stated, actual = self.stored.checksum, self._recomputed(self.stored.order).checksum
        if stated != actual:
            yield error_in(
                self.stored,
                "checksum",
                expected=f"{actual:#010x}, by the content",
                found=f"{stated:#010x}",
                hint="the file is damaged",
            )
        yield from self.value_problems()

    def __repr__(self) -> str:
        return f"<Parameters {self.path!r}: {self.kind}, {self.summary()['shape']}>"


def _kind_that_fits(source: Source) -> str:
    """Try each body. If none fits, the error is that of the one which came closest."""
    failures = []
    for body in (Gaussians, Matrices, CodebookMap):
        try:
            stored = read_layout(S3, source, body_layout=body)
        except FormatError as failure:
            failures.append(failure.with_traceback(None))
            continue
        if body is not CodebookMap:
            return "gaussians" if body is Gaussians else _kind_of_matrices(stored, source)
        # A map has one count alone, which the start of any other body could fit by chance.
        if with_checksum(stored.body, stored.order, stored.header).checksum == stored.checksum:
            return "senmgau"
    raise max(failures, key=lambda error: (isinstance(error, TruncatedError), error.offset or 0))


def _kind_of_matrices(stored: S3, source: Source) -> str:
    _, n_row, n_column = stored.body.values.shape
    if version_of(stored.header) < 1:
        return "feature_transform"
    if n_column != n_row + 1 or np.tril(stored.body.values[0], -1).any():
        return "mixture_weights"
    if n_row == 1:
        raise FormatError(
            "it could hold weights or transitions",
            path=source,
            hint="pass kind=mixture_weights or kind=transition_matrices",
        )
    return "transition_matrices"


def open_s3(
    path: StrPath, *, mmap: bool = True, writable: bool = False, kind: str | None = None
) -> Parameters:
    """Open one parameter file, such as `means` or `mixture_weights`.

    Args:
        path: The file.
        mmap: False reads it into memory instead of mapping it.
        writable: True gives copy-on-write views; the file never changes.
        kind: The file's usual name. By default it is what its name says, or else what fits.

    Returns:
        The parameters, whose `values` is a view of the payload.

    Raises:
        FormatError: The file is damaged or of another kind, or two kinds fit it.
    """
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind is one of {', '.join(KINDS)}, not {kind!r}")
    source = open_source(path, mmap=mmap, writable=writable)
    named = kind or named_in(path, {name: known.pattern for name, known in KINDS.items()})
    return Parameters(source, named or _kind_that_fits(source))
