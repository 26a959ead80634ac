"""JSON Lines, and plain lines of text, as record sets. See docs/jsonl.md."""

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LimitError, refuse_placeholder
from laymap.layout import decode, line_number, text_start
from laymap.records import ByteSet, Container, Entries, Paths, RecordSet, Shard, open_set, window
from laymap.storage import Bytes, Source
from laymap.storage.cache import CacheOption
from laymap.storage.scratch import refuse_compressed
from laymap.storage.threads import map_in_threads

__all__ = ["open", "open_values"]

MAX_LINE_BYTES = 1 << 28

_SNIFFED_CHARACTERS = 128
_HEAD_BYTES = 1 << 16
_PIECE_BYTES = 1 << 20
_THREADS = min(os.cpu_count() or 1, 4)
_LF, _CR = b"\n\r"
_IS_BLANK = np.isin(np.arange(256), list(b" \t\n\v\f\r"))
_DECODER = json.JSONDecoder()


@attrs.define(slots=False)
class Lines(Container[Any]):
    """A record for each line. Unless the files are plain `text`, blank lines are none."""

    text: bool = False

    name = "jsonl"
    suffixes = (".jsonl", ".ndjson")
    sidecar_suffixes = (".idx",)
    is_text = True

    @property
    def index_options(self) -> object:
        return self.text

    def entries(self, shard: Shard) -> Iterable[Entries]:
        file = shard.file
        refuse_compressed(file)  # Any bytes would pass for lines.
        refuse_placeholder(file.path, file.read(0, 64))
        start = text_start(file)
        if not self.text:
            self._require_one_value_per_line(file, start)
        while start < file.size:
            block, ends = _whole_lines(file, start)
            starts, stops = _without_line_ends(block, ends)
            if not self.text:
                starts, stops = _values_among(block, starts, stops)
            yield Entries(starts + start, stops - starts)
            start += int(ends[-1]) + 1

    def _require_one_value_per_line(self, file: Source, start: int) -> None:
        """Refuse ordinary JSON, which the first value gives away."""
        head = decode(file.read(start, _HEAD_BYTES)).lstrip()
        if "\0" in head[:_SNIFFED_CHARACTERS].partition("\n")[0]:
            raise FormatError("it is binary or UTF-16", hint="JSON Lines is UTF-8 text")
        try:
            _, reached = _DECODER.raw_decode(head)
        except (ValueError, RecursionError) as error:
            reached = getattr(error, "pos", 0)
        second_line = re.search(r"\n\s*+(?=\S)", head)
        spans_lines = second_line is not None and reached > second_line.end()
        # Writers of JSON Lines end each line, and `json.dump` does not.
        may_be_dump = file.read(file.size - 1, 1) != b"\n" if file.size else False
        if head.startswith("[") and (
            spans_lines
            or (
                (may_be_dump or not file.path.lower().endswith(self.suffixes))
                and _whole_lines(file, start)[1][0] + 1 >= file.size - start
            )
        ):
            hint = "convert it with `jq -c '.[]' FILE`"
            raise FormatError("it is one JSON array, not JSON Lines", hint=hint)
        if spans_lines:
            hint = "put each on one line with `jq -c . FILE`"
            raise FormatError("its values span several lines, so it is not JSON Lines", hint=hint)

    def problems(self, records: RecordSet[Any]) -> Iterator[FormatError]:
        if not (self.text or self.decodes):
            for file in records._store.files:
                yield from open_values(file).problems()


class Values(Lines):
    """The same lines, parsed."""

    ragged = True

    def decode(self, payload: Bytes, *columns: int) -> Any:
        try:
            return _DECODER.decode(str(payload.data, "utf-8", "surrogatepass"))
        except json.JSONDecodeError as error:
            problem = f"it is not JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}"
            raise FormatError(problem) from None
        except UnicodeDecodeError as error:
            hint = "save the file as UTF-8"
            raise FormatError("it is not UTF-8", offset=error.start, hint=hint) from None
        except (ValueError, RecursionError) as error:
            raise FormatError(f"Python cannot parse it: {error}") from None


def _whole_lines(file: Source, start: int) -> tuple[Bytes, NDArray[np.int64]]:
    """A block that holds at least one whole line, and where its lines end."""
    block = window(file, start)
    while True:
        ends = _line_feeds(block)
        if start + len(block) == file.size and block[-1] != _LF:
            ends = np.append(ends, len(block))
        if len(ends):
            return block, ends
        if len(block) >= MAX_LINE_BYTES:
            raise LimitError(
                f"{file.path}: line {line_number(file, start)} is longer than "
                f"{MAX_LINE_BYTES:,} bytes; is this JSON Lines?"
            )
        block = file.slice(start, min(4 * len(block), MAX_LINE_BYTES))


def _line_feeds(block: Bytes) -> NDArray[np.int64]:
    """`flatnonzero(block == LF)`. Memory gives bytes faster than one core takes them in."""
    starts = range(0, len(block), _PIECE_BYTES)
    found = map_in_threads(
        lambda at: at + _line_feeds_in(block[at : at + _PIECE_BYTES]), starts, _THREADS
    )
    return np.concatenate(found)


def _line_feeds_in(block: Bytes) -> NDArray[np.int64]:
    """Passing over eight bytes at a time is quicker than `nonzero` of each."""
    words = np.empty(-(-len(block) // 8), np.uint64)
    words[-1:] = 0
    np.equal(block, _LF, out=words.view(bool)[: len(block)])
    places = (words != 0).nonzero()[0]
    within = words.take(places).view(bool).nonzero()[0]
    found: NDArray[np.int64] = places.take(within >> 3) * 8 + (within & 7)
    return found


def _without_line_ends(block: Bytes, ends: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
    starts = np.append(0, ends[:-1] + 1)
    return starts, ends - ((block.take(ends - 1) == _CR) & (ends > starts))


def _values_among(
    block: Bytes, starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> tuple[NDArray[np.int64], ...]:
    """Drop blank lines, and the BOMs that joining files leaves at the starts of lines."""
    if ((firsts := block.take(starts)) > ord(" ")).all() and firsts.max() < codecs.BOM_UTF8[0]:
        return starts, stops
    marked = np.arange(len(starts))
    for place, byte in enumerate(codecs.BOM_UTF8):
        marked = marked[block.take(starts[marked] + place, mode="clip") == byte]
    starts[marked] += len(codecs.BOM_UTF8)
    starts, stops = starts[starts < stops], stops[starts < stops]
    if (_IS_BLANK[block[starts]] & _IS_BLANK[block[stops - 1]]).any():
        bounds = np.column_stack([starts, stops]).reshape(-1)[:-1]
        is_blank = np.logical_and.reduceat(_IS_BLANK[block[: stops[-1]]], bounds)[::2]
        return starts[~is_blank], stops[~is_blank]
    return starts, stops


def open(
    paths: Paths,
    *,
    text: bool = False,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> ByteSet:
    """Open JSON Lines as a record set of each line's bytes, without its line end.

    Args:
        paths: A file, a list, a folder, a glob, a brace range or `name@N`.
        text: True takes the files as plain text: every line is a record, blank ones too.
        mmap: False reads each line instead of mapping the files.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the index, or False to keep none.

    Returns:
        A set of uint8 views, whose keys are their positions.

    Raises:
        FormatError: A file is compressed, is UTF-16, or is JSON of another form.
        LimitError: A line is longer than 256 MiB.
    """
    return open_set(paths, Lines(text), ByteSet, mmap=mmap, writable=writable, cache=cache)


def open_values(
    paths: Paths, *, mmap: bool = True, writable: bool = False, cache: CacheOption = None
) -> RecordSet[Any]:
    """Open JSON Lines as a record set of values, each parsed by `json` when it is read.

    Args:
        paths: As for `open`, and so are `mmap`, `writable` and `cache`.

    Returns:
        A set in which reading a line that is not JSON raises a `FormatError` with its number.

    Raises:
        FormatError: As for `open`.

    Example:
        >>> import pathlib
        >>> from laymap.formats import jsonl
        >>> _ = pathlib.Path("talk.jsonl").write_text('{"text": "hi"}\\n\\n{"text": "bye"}\\n')
        >>> jsonl.open_values("talk.jsonl")[1]
        {'text': 'bye'}
    """
    return open_set(paths, Values(), mmap=mmap, writable=writable, cache=cache)
