"""Kaldi tables for the record engine: an ark is scanned, and an scp is followed into its files."""

import array
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from laymap.errors import ChangedError, FormatError, TruncatedError
from laymap.formats.kaldi import decoding, lists
from laymap.formats.kaldi.objects import DTYPES, VECTORS, Kind, Located, locate
from laymap.layout import line_number, text_start
from laymap.records import Container, Entries, RecordSet, Shard, ShardPaths
from laymap.records.inspection import extremes, repeated_keys, sample_of
from laymap.storage import Bytes, Source, StrPath
from laymap.storage.cache import CacheOption
from laymap.storage.source import describe

Found: TypeAlias = tuple[bytes, int, Located]
"""A key, the number of a file, and an object in that file."""

MAX_KEY_BYTES = 1024

_KEY = re.compile(rb"([!-~\x80-\xff]+)([ \t]|(?=\r?\n))?")
_BINARY_ARK = re.compile(rb"\s*\S+ (\0B|RIF[FX])")
_SCP = re.compile(rb"\s*\S+[ \t]+[^\0\n\[]*(:\d+|\.wav|\|)(\[|\s|\Z)", re.IGNORECASE)
_DTYPES = tuple(map(np.dtype, DTYPES))
_LAST_PLAIN_MATRIX = int(Kind.WAVE)


def is_scp(path: StrPath) -> bool:
    """By its suffix or, if it has neither of the usual ones, by its first line."""
    name = os.fspath(path).lower()
    if name.endswith(Kaldi.suffixes) or not (isinstance(path, Source) or os.path.isfile(path)):
        return name.endswith(".scp")
    head = Source.positioned(path).read(0, 4 * MAX_KEY_BYTES)
    return bool(_SCP.match(head)) and not _BINARY_ARK.match(head)


@attrs.define(slots=False)
class Kaldi(Container[NDArray[Any]]):
    """A segments file is the last of its shard's files."""

    root: StrPath | None = None
    segments: StrPath | None = None
    cache: CacheOption = None

    name = "kaldi"
    suffixes = (".scp", ".ark")
    columns = Located._fields[2:]
    ragged = True

    @property
    def index_options(self) -> object:
        return self.segments is not None

    def shard(self, path: StrPath) -> ShardPaths:
        segments = [] if self.segments is None else [self.segments]
        if not is_scp(path):
            return ShardPaths([path, *segments])
        scp = describe(path)
        files = lists.files_of(scp, os.path.dirname(path), self.root, self.cache)
        return ShardPaths([*(files or [os.fspath(path)]), *segments], scp)  # A shard needs a file.

    def indexing_bytes(self, shard: Shard) -> int:
        listed = shard.sidecar.size * lists.PARSING_COST if shard.sidecar else 0
        return listed + sum(file.size for file in shard.files)

    def entries(self, shard: Shard) -> Iterable[Entries]:
        found = _followed(shard, shard.sidecar) if shard.sidecar else _scanned(shard.file)
        if self.segments is not None:
            recordings = {key: (number, wave) for key, number, wave in found}
            found = lists.segments_of(shard.files[-1], recordings)
        keys, numbers = [], array.array("q")
        try:
            for key, number, located in found:
                keys.append(key)
                numbers.append(number)
                numbers.extend(located)
        except FormatError as error:
            if error.offset is not None:
                error.field = ", ".join(filter(None, (f"record {len(keys)}", error.field)))
            raise
        files, offsets, sizes, *rest = np.array(numbers).reshape(-1, len(Located._fields) + 1).T
        columns = dict(zip(self.columns, rest, strict=True))
        kinds = columns["kind"]
        if (kinds == Kind.TEXT_VECTOR).any():  # `[ ]` is of the same kind as the rest.
            kinds[(kinds == Kind.TEXT_MATRIX) & (columns["rows"] == 0)] = Kind.TEXT_VECTOR
        return [Entries(offsets, sizes, keys, columns, files)]

    def decode(  # type: ignore[override]
        self, payload: Bytes, kind: int, rows: int, cols: int, width: int, first: int, rate: int
    ) -> NDArray[Any]:
        dtype = _DTYPES[kind]
        if kind <= _LAST_PLAIN_MATRIX and cols == width:
            return np.ndarray((rows, cols), dtype, payload)
        if kind <= Kind.BIG_ENDIAN_WAVE:
            strides = (width * dtype.itemsize, dtype.itemsize)
            view: NDArray[Any] = np.ndarray((rows, cols), dtype, payload, 0, strides)
            return view.astype(np.int16) if kind == Kind.BIG_ENDIAN_WAVE else view
        if kind <= Kind.INT_VECTOR:
            return decoding.integers(payload) if kind == Kind.INT_VECTOR else payload.view(dtype)
        row, col = divmod(first, width or 1)
        expand = decoding.decompressed if kind <= Kind.CM3 else decoding.parsed
        return expand(payload, kind, slice(row, row + rows), slice(col, col + cols))

    def summary(self, records: RecordSet[NDArray[Any]]) -> dict[str, Any]:
        if not len(sample := sample_of(records)):
            return {}
        kinds = np.unique(sample.column("kind")).tolist()
        facts: dict[str, Any] = {
            "objects": [Kind(kind).name.lower().replace("_", " ") for kind in kinds],
            "lengths": extremes(sample.column("rows")),
        }
        if not VECTORS.issuperset(kinds):
            facts["columns"] = extremes(sample.column("cols"))
        if sample.column("rate").any():
            facts["sample_rates"] = np.unique(sample.column("rate")).tolist()
        return facts

    def problems(self, records: RecordSet[NDArray[Any]]) -> Iterator[FormatError]:
        for position, problem in repeated_keys(records.keys):
            yield FormatError(problem, path=records.paths[0], field=f"record {position}")


def _scanned(ark: Source) -> Iterator[Found]:
    """Hop from object to object."""
    offset = 0 if _BINARY_ARK.match(ark.read(0, MAX_KEY_BYTES)) else text_start(ark)
    while head := ark.read(offset, MAX_KEY_BYTES):
        if blanks := len(head) - len(head.lstrip()):
            offset += blanks
            continue
        key = _KEY.match(head)
        if key is None or key[2] is None:
            is_cut = key is not None and offset + key.end() == ark.size
            raise (TruncatedError if is_cut else FormatError)(
                offset=offset,
                expected="a key and a space",
                found=repr(head[:24]),
                hint="is the file cut short?" if is_cut else "is this an ark, and of arrays?",
            )
        located, offset = locate(ark, offset + key.end())
        yield key[1], 0, located


def _followed(shard: Shard, scp: Source) -> Iterator[Found]:
    """Read the header of each object that an scp lists."""
    numbers: dict[bytes, int] = {}
    for line in lists.lines_of(scp):
        number = numbers.setdefault(line.name, len(numbers))
        if number == len(shard.files):
            raise ChangedError(f"{scp.path}: changed while it was being opened")
        file = shard.files[number]
        try:
            located, _ = locate(file, line.offset)
        except FormatError as error:
            source = f"line {line_number(scp, line.start)} of {scp.path} points here"
            error.path, error.hint = file.path, "; ".join(filter(None, (source, error.hint)))
            raise
        try:
            located = located if line.ranges is None else lists.in_ranges(located, line.ranges)
        except FormatError as error:
            raise lists.error_at(scp, line.start, error.problem) from None
        yield line.key, number, located
