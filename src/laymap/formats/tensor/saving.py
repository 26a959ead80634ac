"""Writing a tensor in any storage, with exact values."""

import contextlib
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError
from laymap.formats.tensor import frostt
from laymap.formats.tensor.binary import Entries, write_binary
from laymap.formats.tensor.conventions import Conventions
from laymap.formats.tensor.coo import Coo, checked_shape, slices
from laymap.formats.tensor.entries import MATRIX_SUFFIXES, TEXT_SUFFIXES, entry_columns
from laymap.formats.tensor.market import POINTER, Banner, Market, Size, body_columns
from laymap.formats.tensor.storages import STORAGES, Indices
from laymap.layout import Rows, write
from laymap.layout.plaintext.columns import table_of
from laymap.storage import StrPath, atomic_write

FORMS = ("market", "frostt", "mlir", "safetensors")

_FORM_OF_SUFFIX = {".tns": "frostt", ".safetensors": "safetensors"}
_FOREIGN_SUFFIXES = (".npy", ".npz", ".pt", ".mat", ".h5", ".csv", ".json", ".parquet")
_COMPRESSIONS = (".gz", ".bz2", ".xz")
_FOREIGN_COMPRESSIONS = (".zst", ".lz4", ".zip", ".7z", ".tar", ".tgz")
_FIELDS = {"f": "real", "i": "integer", "u": "unsigned-integer", "c": "complex"}
_WIDENED = {"b": np.int64, "i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}


def suffix_of(path: StrPath) -> str:
    """The suffix that tells a form, below that of any compression."""
    stem, suffix = os.path.splitext(os.fspath(path).lower())
    return os.path.splitext(stem)[1] if suffix in _COMPRESSIONS else suffix


def text_suffix(path: StrPath, resolved: str) -> str:
    """Which of the `TEXT_SUFFIXES` a file, or the link to it, has; the first wins."""
    suffixes = suffix_of(path), suffix_of(resolved)
    return next((suffix for suffix in TEXT_SUFFIXES if suffix in suffixes), "")


def save(
    path: StrPath,
    coords: ArrayLike,
    values: ArrayLike,
    shape: Sequence[int],
    *,
    to: str | None = None,
    storage: str | None = None,
    orientation: str | None = None,
    sum_duplicates: bool = False,
) -> None:
    """Write a sparse tensor atomically, with exact values.

    Args:
        path: The file to write. Text is compressed if the name ends in .gz, .bz2 or .xz.
        coords: The indices, with a row for each axis, counted from 0.
        values: One value for each column of `coords`.
        shape: The length of each axis.
        to: "market", "frostt", "mlir" or "safetensors". By default .tns means "frostt",
            .safetensors means "safetensors", and any other suffix means "market".
        storage: For "market": "coordinate" (the default), "array" or a compressed storage.
        orientation: For a compressed storage, how its entries are grouped.
        sum_duplicates: Sort the entries, and add up those with equal indices.

    Raises:
        FormatError: An index is out of bounds, or the form cannot hold the entries exactly.
        LimitError: A dense array or a pointer array would be too large.
        ValueError: The options or the suffix name no form that can be written.

    Example:
        >>> from laymap.formats import tensor
        >>> tensor.save("a.tns", [[0, 1], [2, 0]], [5.0, 7.0], shape=(2, 3))
    """
    name = os.fspath(path)
    storage, orientation = storage and storage.lower(), orientation and orientation.lower()
    form = _form(name, to, storage or orientation)
    compression = os.path.splitext(name.lower())[1]
    if form == "safetensors" and compression in _COMPRESSIONS:
        raise ValueError("a safetensors file cannot be compressed, since it is made to be mapped")
    try:
        coo = _coo(name, np.asarray(coords), np.asarray(values), shape).checked()
        if sum_duplicates:
            coo = coo.canonical(sum_duplicates=True)
        if form == "safetensors":
            with atomic_write(path) as out:
                write_binary(out, Entries.of(coo))
            return
        text = _market(coo, storage, orientation) if form == "market" else _frostt(coo, form)
        with (
            atomic_write(path) as file,
            _compressing(file, compression) as out,
        ):
            write(out, text, name)
    except FormatError as error:
        error.path = error.path or name
        raise


def _form(name: str, to: str | None, storage: str | None) -> str:
    if suffix_of(name) in _FOREIGN_COMPRESSIONS:
        raise ValueError(f"cannot write {suffix_of(name)}; use {', '.join(_COMPRESSIONS)} or none")
    if not to and suffix_of(name) in _FOREIGN_SUFFIXES:
        raise ValueError(
            f"a tensor cannot be written as {suffix_of(name)}; use .safetensors, .tns or .mtx"
        )
    form = to or _FORM_OF_SUFFIX.get(suffix_of(name), "market")
    if storage and not to and form == "frostt":  # Files of every text form are named .tns.
        return "market"
    if form not in FORMS:
        raise ValueError(f"a tensor is written as {', '.join(FORMS)}, not as {to!r}")
    if storage and form != "market":
        raise ValueError(f'only the form "market" has a storage and an orientation, not {form!r}')
    return form


def _compressing(file: BinaryIO, suffix: str) -> contextlib.AbstractContextManager[Any]:
    # Imported late, since Python can be built without these.
    if suffix == ".gz":
        import gzip

        return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    if suffix == ".bz2":
        import bz2

        return bz2.BZ2File(file, "wb")
    if suffix == ".xz":
        import lzma

        return lzma.LZMAFile(file, "wb")
    return contextlib.nullcontext(file)


def _coo(name: str, coords: NDArray[Any], values: NDArray[Any], shape: Sequence[int]) -> Coo:
    lengths = checked_shape(tuple(map(operator.index, shape)))
    if values.ndim != 1 or coords.shape != (len(lengths), len(values)):
        raise FormatError(
            expected=f"coords of shape ({len(lengths)}, nnz) and values of shape (nnz,)",
            found=f"{coords.shape} and {values.shape}",
        )
    if coords.size and coords.dtype.kind not in "iu":
        raise FormatError(expected="integer coords", found=coords.dtype)
    wide = _WIDENED.get(values.dtype.kind, np.float64)
    if not np.can_cast(values.dtype, wide):
        raise FormatError(expected="values that 64 bits hold exactly", found=values.dtype)
    return Coo(name, lengths, coords.astype(np.int64, copy=False), values.astype(wide, copy=False))


def _rows_to_write(
    columns: np.dtype[np.void], indices: Sequence[Indices], values: NDArray[Any], base: int = 0
) -> Rows:
    """The rows of a body, made block by block as they are written."""

    def blocks() -> Iterator[NDArray[np.void]]:
        for part in slices(len(values)):
            some = values[part]
            numbers = [some.real, some.imag] if some.dtype.kind == "c" else [some]
            yield table_of([*(axis[part] + base for axis in indices), *numbers], columns)

    return cast(Rows, blocks())


def _frostt(coo: Coo, form: str) -> frostt.Plain | frostt.Extended:
    order, nnz = coo.coords.shape
    if not all(_fit_float64(coo.values[part]) for part in slices(nnz)):
        raise FormatError(
            f"FROSTT holds float64, which would change these {coo.values.dtype} values",
            hint="write Matrix Market or safetensors",
        )
    entries = _rows_to_write(entry_columns(order), list(coo.coords), coo.values, base=1)
    if form == "mlir" or 0 in coo.shape:  # An empty axis has no corner.
        return frostt.Extended((order, nnz), coo.shape, entries)
    is_implied = nnz and tuple((coo.coords.max(axis=1) + 1).tolist()) == coo.shape
    return frostt.Plain(order, frostt.COMMENTS, None if is_implied else coo.shape, entries)


def _fit_float64(values: NDArray[Any]) -> bool:
    if values.dtype.kind in "fc":
        return values.dtype.kind == "f"
    large = values[abs(values.astype(np.float64)) >= 2.0**53]
    return all(float(number) == number for number in large.tolist())


def _market(coo: Coo, storage: str | None, orientation: str | None) -> Market:
    storage = storage or "coordinate"
    order, nnz = coo.coords.shape
    suffix = text_suffix(coo.name, os.path.realpath(coo.name))
    kind = "tensor" if suffix == ".ttx" else {1: "vector", 2: "matrix"}.get(order, "tensor")
    banner = Banner(kind, storage, _FIELDS[coo.values.dtype.kind])
    if storage in STORAGES:
        return _compressed(coo, banner, orientation or next(iter(STORAGES[storage])))
    if storage not in ("coordinate", "array"):
        raise ValueError(
            f"the storage {storage!r} is none of array, coordinate, {', '.join(STORAGES)}"
        )
    if orientation:
        raise ValueError(f"the storage {storage} has no orientation")
    is_taco = banner.taco_conventions(order, suffix == ".ttx")
    base, array_order = (1, "F") if is_taco else (0, "C")
    shape, indices, conventions = coo.shape, list(coo.coords), Conventions()
    if kind == "tensor":
        conventions = Conventions(
            index_base=base if storage == "coordinate" else None,
            array_order=array_order if storage == "array" else None,
            field=banner.field if is_taco and coo.values.dtype.kind in "iu" else None,
        )
    elif kind == "vector" and suffix in MATRIX_SUFFIXES:
        banner, conventions = banner._replace(object="matrix"), Conventions(axes=1)
        shape, indices = (*shape, 1), [*indices, np.broadcast_to(np.int64(0), nnz)]
    if storage == "array":
        size, indices = Size(shape), []
        values = coo.dense(sum_duplicates=False).ravel("F" if is_taco else "C")
    else:
        size, values = Size(shape, nnz), coo.values
    body = _rows_to_write(body_columns(banner, size), indices, values, base)
    return Market(conventions, banner, size, None, body)


def _compressed(coo: Coo, banner: Banner, orientation: str) -> Market:
    known = STORAGES[banner.storage]
    if orientation not in known:
        raise ValueError(f"{banner.storage} is by {' or '.join(known)}, not by {orientation!r}")
    if len(coo.shape) != 3:
        raise ValueError(f"{banner.storage} is for three axes, and this has {len(coo.shape)}")
    pointers, stored, values = known[orientation].compress(coo.canonical(sum_duplicates=False))
    size = Size(coo.shape, len(values), orientation, len(pointers))
    body = _rows_to_write(body_columns(banner, size), stored, values)
    return Market(Conventions(), banner, size, cast(Rows, pointers.astype(POINTER)), body)
