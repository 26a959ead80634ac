"""The text index: one `key<TAB>offset` line for each record."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.frames import Offsets
from laymap.layout import Rows, built, encode, format_rows, given, layout, resolve, rows, text_lines
from laymap.layout.plaintext.lines import text_blocks
from laymap.storage import Source
from laymap.storage.atomic import is_unfinished

_SPACED_LINE = re.compile(rb"(?m)^ *+(\S++) ++(\S++)[^\t\n]*+[ \t\r]*+$")
_SCANNED_BYTES = 1 << 16
_NOT_AS_PYTHON_PRINTS_IT = re.compile(rb"(?m)^[ \t]*(\+|-0|0\d)")


@layout
class TextIndex:
    key_type: type = given()
    delimiter: str | None = given()
    entries: Rows = built(
        lambda key_type, delimiter: rows(
            [("key", key_type), ("offset", np.uint64)], delimiter=delimiter, extra_columns=True
        ),
        key_type,
        delimiter,
    )


class Listing(NamedTuple):
    """What an index says. Keys are integers, or bytes objects if any is no plain integer."""

    keys: NDArray[Any]
    offsets: Offsets
    lines: Rows


def parse_index(source: Source, key_type: type | None = None) -> Listing:
    """Read an index. Unless `key_type` says, keys are integers only if that changes none."""
    if is_unfinished(source):
        raise FormatError(
            "a writer is replacing this record set, or was stopped while it did",
            path=source.path,
            hint="write the set again, or rebuild the index with `laymap index --force`",
        )
    _, first_line = next(text_lines(source), (0, b""))
    delimiter = "\t" if b"\t" in first_line.strip() else None
    if key_type is int or (key_type is None and not _has_decorated_numbers(source)):
        # Splitting at any blank would take the key "1 2" for a key and an offset.
        for stored_as in (
            (np.int64, np.uint64) if delimiter or not re.search(b"\t", source.buffer) else ()
        ):
            with contextlib.suppress(FormatError):
                return _listing(_lines(source, stored_as, delimiter))
    listing = _listing(attrs.evolve(_lines(source, object, "\t"), rewrite=_with_tabs))
    keys = [key.encode("latin-1").strip() for key in listing.keys.tolist()]
    if key_type is int:
        for row, key in enumerate(keys):
            if not re.fullmatch(rb"[-+]?\d{1,100}", key):
                raise listing.lines.error(row, expected="an integer key", found=repr(key))
        keys = [b"%d" % int(key) for key in keys]
    return listing._replace(keys=np.array(keys, object))


def _lines(source: Source, key_type: type, delimiter: str | None) -> Rows:
    return resolve(TextIndex, source, key_type=key_type, delimiter=delimiter).entries


def _with_tabs(block: bytes) -> bytes:
    """In a line with no tab between its columns, spaces separate them."""
    return _SPACED_LINE.sub(rb"\1\t\2", block) if b" " in block else block


def _listing(lines: Rows) -> Listing:
    empty = [np.empty(0, lines.columns[name]) for name in ("key", "offset")]
    keys, offsets = map(np.concatenate, zip(empty, *lines.column_blocks(), strict=True))
    return Listing(keys, offsets.view(np.int64), lines)


def _has_decorated_numbers(source: Source) -> bool:
    """Whether a key such as 007 or +7 would not survive being read as an integer."""
    for _, block in text_blocks(source, 0, source.size, _SCANNED_BYTES):
        characters = np.frombuffer(block, np.uint8)
        # The pattern is ten times slower than these signs that it could match at all.
        if (
            block.startswith(b"0")
            or any(sign in block for sign in b"+- ")
            or ((characters[:-1] == ord("\n")) & (characters[1:] == ord("0"))).any()
        ) and _NOT_AS_PYTHON_PRINTS_IT.search(block):
            return True
    return False


def checked_key(key: object) -> int | str:
    """A key as it will be written; one that would not read back the same is refused."""
    if isinstance(key, int | np.integer):
        return int(key)
    if not isinstance(key, str):
        raise TypeError(f"a key is an integer or a string, not {type(key).__name__}")
    stored = encode(key)
    if not stored or stored != stored.strip() or re.search("[\t\r\n\0]|^\ufeff", key):
        raise FormatError(
            expected="a key with no tab, line end, NUL or outer blank", found=repr(key), field="key"
        )
    return key


def format_index(keys: Sequence[int | str], offsets: Offsets) -> bytes:
    """Lines of an index."""
    return format_rows("%s\t%d", [list(keys), offsets.tolist()])
