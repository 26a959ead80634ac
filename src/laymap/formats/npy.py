"""NumPy's `.npy` and `.npz` files as mappings of name to view. See docs/npy.md."""

import ast
import functools
import itertools
import math
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from laymap.arrays import ArrayContainer, ArrayMap, Companions, Contents, Entry, Region, open_arrays
from laymap.arrays.entries import MAX_DIMENSIONS
from laymap.arrays.zipped import Member, Zipped
from laymap.errors import FormatError, TruncatedError
from laymap.storage import Source, StrPath

__all__ = ["open"]

MAX_HEADER_BYTES = 1 << 18
_MAGIC = b"\x93NUMPY"
_VERSIONS = {b"\1\0": (10, "latin-1"), b"\2\0": (12, "latin-1"), b"\3\0": (12, "utf-8")}
"""Where the header's text starts, and its encoding."""
_USUAL_HEADER_BYTES = 128
_USUAL_TEXT = re.compile(
    r"\{'descr': '([<>|][biufc]\d+)', 'fortran_order': (True|False), "
    r"'shape': \((|\d+,|\d+(?:, \d+)+)\), \} *\n"
)
"""What numpy writes for an array of numbers. It matches several times faster than it evaluates."""

_Fields: TypeAlias = tuple[np.dtype[Any], bool, tuple[int, ...]]
"""A header's descr, fortran_order and shape."""


class Header(NamedTuple):
    """What precedes an array's elements, in `size` bytes."""

    size: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None


def _read_header(head: Callable[[int], bytes], evaluate: Callable[[str], _Fields]) -> Header:
    """`head(n)` gives up to the first n bytes."""
    data = head(_USUAL_HEADER_BYTES)
    if not _MAGIC.startswith(data[:6]):
        raise FormatError(expected=f"the magic {_MAGIC!r}", found=data[:6])
    if len(data) >= 8 and data[6:8] not in _VERSIONS:
        raise FormatError(expected="version 1.0, 2.0 or 3.0", found=f"{data[6]}.{data[7]}")
    start, encoding = _VERSIONS.get(data[6:8], (10, ""))
    size = start + int.from_bytes(data[8:start], "little")
    if size > MAX_HEADER_BYTES:
        raise FormatError(expected=f"a header of at most {MAX_HEADER_BYTES:,} bytes", found=size)
    if len(data) < size and len(data := head(size)) < size:
        raise TruncatedError("the header has no end", hint="is the file cut short?")
    try:
        dtype, is_fortran, shape = evaluate(data[start:size].decode(encoding))
    except (ValueError, TypeError, LookupError, SyntaxError, OverflowError) as error:
        raise FormatError(f"the header is invalid: {error}", found=data[start:size]) from None
    except (MemoryError, RecursionError):  # How Python's parser refuses deep nesting.
        raise FormatError("the header is nested too deeply") from None
    if not is_fortran or 0 in shape:
        return Header(size, dtype, shape, None)
    strides = itertools.accumulate((dtype.itemsize, *shape), operator.mul)
    return Header(size, dtype, shape, tuple(strides)[:-1])


def _evaluate(text: str) -> _Fields:
    if usual := _USUAL_TEXT.fullmatch(text):
        dtype, is_fortran = np.dtype(usual[1]), usual[2] == "True"
        shape = tuple(map(int, usual[3].replace(",", " ").split()))
    else:
        with warnings.catch_warnings(action="ignore"):  # About old escapes and type codes.
            try:
                fields = ast.literal_eval(text)
            except SyntaxError:  # Python 2 wrote long integers as 3L.
                fields = ast.literal_eval(re.sub(r"(?<=\d)L(?=\s*[,)])", "", text))
            if type(fields) is not dict or fields.keys() != {"descr", "fortran_order", "shape"}:
                raise ValueError("its keys must be descr, fortran_order and shape")
            dtype = descr_to_dtype(fields["descr"])
        is_fortran, shape = fields["fortran_order"], fields["shape"]
    if type(is_fortran) is not bool or dtype.subdtype:
        raise ValueError("no array has this order and type")
    if type(shape) is not tuple or len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"the shape must be a tuple of at most {MAX_DIMENSIONS} lengths")
    if not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
        raise ValueError("a length is negative, too large or no integer")
    return dtype, is_fortran, shape


def _refuse_objects() -> NoReturn:
    hint = "if you trust the file, read it with numpy.load(allow_pickle=True)"
    raise FormatError("it holds Python objects, which are stored as a pickle", hint=hint)


def _member_entry(zipped: Zipped, member: Member, header: Header) -> Entry:
    name, start = member.name.removesuffix(".npy"), member.start
    size, dtype, shape, strides = header
    needed = size + dtype.itemsize * math.prod(shape)
    if needed > member.size and not dtype.hasobject:
        raise TruncatedError(expected=f"{needed:,} bytes", found=f"{member.size:,}")
    if member.is_stored and not dtype.hasobject:
        return Entry(name, zipped.file, start + size, dtype, shape, strides)

    def decode() -> NDArray[Any]:
        if dtype.hasobject:
            _refuse_objects()
        content = Source.of_array(zipped.content(member), zipped.file.path)
        return content.view(size, dtype, shape, strides)

    return Entry(name, zipped.file, start, dtype, shape, strides, None, decode, member.stored_size)


def _describe_npz(file: Source) -> Contents:
    zipped, entries, regions = Zipped(file), [], []
    names = [name for name in zipped.members if not name.startswith("__MACOSX/")]
    evaluate = functools.cache(_evaluate)  # A model repeats a few shapes.
    for member in map(zipped.members.__getitem__, names):
        head = functools.partial(zipped.head, member)
        try:
            if member.name.endswith(".npy") or head(len(_MAGIC)) == _MAGIC:
                header = _read_header(head, evaluate)
            else:  # numpy gives such a member's bytes too.
                header = Header(0, np.dtype(np.uint8), (member.size,), None)
            entries.append(entry := _member_entry(zipped, member, header))
        except FormatError as error:
            error.field, error.offset = member.label, member.start
            raise
        if entry.offset > member.start:
            regions.append(Region("header", file, member.start, header.size))
    return Contents(entries, {}, [*regions, *zipped.regions(set(names))], zipped.problems)


class NumpyContainer(ArrayContainer):
    suffixes = (".npy", ".npz")

    def describe(self, file: Source, companions: Companions) -> Contents:
        if file.read(0, 2) == b"PK":
            return _describe_npz(file)
        size, dtype, shape, strides = _read_header(functools.partial(file.read, 0), _evaluate)
        if dtype.hasobject:
            _refuse_objects()
        entry = Entry("", file, size, dtype, shape, strides)
        return Contents([entry], {}, [Region("header", file, 0, size)])


def open(path: StrPath, *, mmap: bool = True, writable: bool = False) -> ArrayMap:
    """Open a `.npy` or `.npz` file as a read-only mapping of name to view, touching no array.

    A `.npy` file's array is `.array`. A compressed member is decoded when it is first used.

    Args:
        path: The file, or a folder that holds only one such file.
        mmap: False reads the file into memory instead of mapping it.
        writable: True gives private copy-on-write pages; the file never changes.

    Returns:
        The arrays, under the names that `numpy.load` gives them.

    Raises:
        FormatError: The file is damaged, or is a `.npy` file of Python objects.

    Example:
        >>> import numpy as np
        >>> from laymap.formats import npy
        >>> np.savez("train.npz", labels=np.arange(10))
        >>> npy.open("train.npz").rows("labels").batch([7, 2, 5]).tolist()
        [7, 2, 5]
    """
    return open_arrays(path, NumpyContainer(), mmap=mmap, writable=writable)
