"""What `open` returns, and how parsed text is cached."""

import functools
import operator
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LaymapError
from laymap.formats.tensor import interop
from laymap.formats.tensor.binary import (
    VERSION,
    BinaryTensor,
    as_native,
    is_safetensors,
    read_binary,
)
from laymap.formats.tensor.coo import MAX_DENSE_BYTES, Coo, checked_shape
from laymap.formats.tensor.entries import ParseOptions
from laymap.formats.tensor.market import FIELDS
from laymap.formats.tensor.parsing import parse, resolve_text
from laymap.formats.tensor.saving import save, text_suffix
from laymap.layout import Extent, Opened, byte_map
from laymap.storage import Source, StrPath
from laymap.storage.cache import CacheOption, absolute_option, derive
from laymap.storage.scratch import MAX_EXPANSION, compression_of, decompressed

_CACHE_KIND = "tensor-2"


class Tensor(Opened):
    """A sparse tensor's entries in file order, zeros and duplicates included."""

    shape: tuple[int, ...]
    nnz: int
    coords: NDArray[np.int64]
    """A row for each axis, counted from 0."""
    values: NDArray[Any]

    def __init__(self, reopen: functools.partial[Any], binary: BinaryTensor) -> None:
        super().__init__(reopen, [binary.file])
        self._binary = binary
        _, self.shape, self.coords, self.values = binary.coo
        self.nnz = len(self.values)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def stored(self) -> Mapping[str, NDArray[np.int64]]:
        """A compressed storage's `RO`, and its `CO`, `KO` or `CK`; empty for any other."""
        return types.MappingProxyType(self._binary.stored)

    def save(
        self,
        path: StrPath,
        *,
        to: str | None = None,
        storage: str | None = None,
        orientation: str | None = None,
        sum_duplicates: bool = False,
    ) -> None:
        """Write the tensor atomically, with exact values.

        Args:
            path: As for `tensor.save`, and so are `to`, `storage`, `orientation` and
                `sum_duplicates`.

        Raises:
            FormatError: The form cannot hold the entries exactly.
        """
        options: dict[str, Any] = {"to": to, "storage": storage, "orientation": orientation}
        save(path, self.coords, self.values, self.shape, sum_duplicates=sum_duplicates, **options)

    convert = save

    def to_dense(self, *, max_bytes: int = MAX_DENSE_BYTES) -> NDArray[Any]:
        """A new array of all cells, with duplicates added up.

        Args:
            max_bytes: The most that the result may take.

        Raises:
            LimitError: It would take more.
        """
        return self._checked().dense(sum_duplicates=True, max_bytes=max_bytes)

    def to_scipy(self) -> Any:
        """A `scipy.sparse.coo_array` over the same memory."""
        return interop.to_scipy(self._checked())

    def to_sparse(self) -> Any:
        """A `sparse.COO`: over the same memory if sorted and unique, else a summed copy."""
        return interop.to_sparse(self._checked())

    def to_pyttb(self) -> Any:
        """A `pyttb.sptensor`: over the same memory if unique, else a summed copy."""
        return interop.to_pyttb(self._checked())

    def to_torch(self) -> Any:
        """A sparse COO tensor over a copy-on-write mapping of the binary file."""
        return interop.to_torch(self._checked())

    def _checked(self) -> Coo:
        return as_native(Coo(self._reopen.args[0], self.shape, self.coords, self.values)).checked()

    def summary(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "entries": self.nnz,
            "values": self.values.dtype.name,
        } | self._origin()

    def _origin(self) -> dict[str, Any]:
        return {"twin_version": VERSION}

    def problems(self) -> Iterator[FormatError]:
        try:
            self._checked()
        except FormatError as error:
            yield error

    def __repr__(self) -> str:
        return f"<Tensor {self.shape} of {self.nnz:,} {self.values.dtype.name} entries>"


class ParsedTensor(Tensor):
    """A tensor whose file is text, and whose arrays are views of its cached binary form."""

    def __init__(self, reopen: functools.partial[Any], binary: BinaryTensor, text: Source) -> None:
        super().__init__(reopen, binary)
        self._text = text

    def byte_map(self) -> list[Extent]:
        source = self._text.whole(mmap=self._reopen.keywords["mmap"])
        is_compressed = compression_of(source.read(0, 8))
        rows = byte_map(source if is_compressed else resolve_text(source, self._reopen.args[1]))
        return rows + super().byte_map() if self._parts[0].source.stamp.regular else rows

    def _origin(self) -> dict[str, Any]:
        return self._binary.facts

    def problems(self) -> Iterator[FormatError]:
        yield from super().problems()
        if line := self._binary.facts.get("unended_line"):
            problem, hint = "the last line has no line end", "is the file cut short?"
            yield FormatError(problem, path=self._text.path, line=line, hint=hint)

    def _held_sources(self) -> Iterable[Source]:
        return [self._text]

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        reduced = super().__reduce__()
        held = self._parts[0].source
        if held.writable and held.buffer != self._reopen()._parts[0].source.buffer:
            raise LaymapError(
                f"{self._text.path}: cannot be pickled by path, as its data was changed in "
                "memory; save it to a file and open that"
            )
        return reduced


def open(
    path: StrPath,
    *,
    mmap: bool = True,
    writable: bool = False,
    shape: Sequence[int] | None = None,
    index_base: int | None = None,
    array_order: str | None = None,
    size_line: bool | None = None,
    field: str | None = None,
    allow_extra: bool = False,
    pointer_repair: bool = True,
    cache: CacheOption = None,
) -> Tensor:
    """Open a sparse tensor: Matrix Market, FROSTT or Tensor Toolbox text, or the binary form.

    Text is parsed once into the cache and mapped from there. It may be compressed with gzip,
    bzip2 or xz.

    Args:
        path: The file to open.
        mmap: False reads the arrays into memory instead of mapping them.
        writable: True gives copy-on-write arrays; the file never changes.
        shape: The shape of a bare FROSTT file. Any other file must agree with it.
        index_base: 0 or 1, in place of the base that the file states or implies.
        array_order: "C" or "F", the order of a dense file's values.
        size_line: Whether the first of some bare lines of numbers holds the sizes and the count.
        field: The type of the values, in place of the one in a Matrix Market banner.
        allow_extra: Ignore entries beyond the stated count.
        pointer_repair: False refuses shifted pointers even where the right ones are certain.
        cache: The cache folder, or False to parse into a temporary file each time.

    Returns:
        The entries in file order, with indices counted from 0.

    Raises:
        FormatError: The file is invalid, or is ambiguous without one of the options.
        LimitError: The file passes a stated limit, or there is no room to parse it.

    Example:
        >>> from laymap.formats import tensor
        >>> tensor.save("a.tns", [[0, 1], [2, 0]], [5.0, 7.0], shape=(2, 3))
        >>> tensor.open("a.tns").values.tolist()
        [5.0, 7.0]
    """
    if field is not None and field not in FIELDS:
        raise FormatError(f"field is one of {', '.join(FIELDS)}", path=path)
    if index_base not in (None, 0, 1) or array_order not in (None, "C", "F"):
        raise FormatError('index_base is 0 or 1, and array_order is "C" or "F"', path=path)
    stated = None if shape is None else checked_shape(tuple(map(operator.index, shape)))
    file = Source.positioned(path, writable=writable)
    suffix = text_suffix(path, file.path)
    options = ParseOptions(
        stated, index_base, array_order, allow_extra, pointer_repair, size_line, field, suffix
    )
    tensor = _open(file, options, mmap=mmap, writable=writable, cache=absolute_option(cache))
    if stated and stated != tensor.shape:
        raise FormatError(path=file.path, expected=f"the shape {stated}", found=tensor.shape)
    return tensor


def _open(
    file: StrPath,
    options: ParseOptions,
    *,
    mmap: bool,
    writable: bool,
    cache: CacheOption,
) -> Tensor:
    text = Source.positioned(file)
    reopen = functools.partial(_open, text.path, options, mmap=mmap, writable=writable, cache=cache)
    size = text.stamp.size
    head = text.read(0, min(size, 8))
    is_compressed = compression_of(head)
    if is_safetensors(head) and not is_compressed:
        return Tensor(reopen, read_binary(text.whole(mmap=mmap, writable=writable)))

    def build(out: BinaryIO) -> None:
        parse(decompressed(text.whole(mmap=mmap)), options, out)

    binary = derive(
        _CACHE_KIND,
        [text],
        build,
        options=options,
        work=size * MAX_EXPANSION if is_compressed else size,
        cache=cache,
        mmap=mmap,
        writable=writable,
    )
    return ParsedTensor(reopen, read_binary(binary), text)
