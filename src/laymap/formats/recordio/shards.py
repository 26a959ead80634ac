"""The files of a set as one run of bytes, so that an offset counts through all of them."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.shard import VECTOR_MIN, Shard
from laymap.storage import Bytes
from laymap.storage.random_access import RandomAccessFile
from laymap.storage.readahead import Span


class Shards:
    """Routes offsets of the joined files to the file that holds them."""

    def __init__(self, files: Sequence[RandomAccessFile]) -> None:
        self.members = [Shard(file) for file in files]
        *self.bases, self.size = itertools.accumulate((file.size for file in files), initial=0)
        self.only = self.members[0] if len(files) == 1 else None
        self._bases = np.array(self.bases, np.int64)

    def __iter__(self) -> Iterator[tuple[Shard, int]]:
        """Each file with the offset at which it starts."""
        return zip(self.members, self.bases, strict=True)

    def locate(self, offset: int) -> tuple[Shard, int]:
        """The file that holds an offset, and the offset within it."""
        number = bisect.bisect_right(self.bases, offset) - 1
        return self.members[number], offset - self.bases[number]

    def numbers(self, offsets: Offsets) -> NDArray[np.intp]:
        """Which file holds each offset."""
        return self._bases.searchsorted(offsets, "right") - 1

    def grouped(
        self, offsets: Offsets
    ) -> Iterator[tuple[Shard, NDArray[np.intp] | slice, Offsets]]:
        """For each file concerned: its places in `offsets`, and the offsets within it."""
        if self.only is not None:
            yield self.only, slice(None), offsets
            return
        numbers = self.numbers(offsets)
        order = numbers.argsort(kind="stable")
        within = (offsets - self._bases[numbers])[order]
        present, firsts = np.unique(numbers[order], return_index=True)
        runs = itertools.pairwise([*firsts.tolist(), len(offsets)])
        for number, (first, stop) in zip(present.tolist(), runs, strict=True):
            yield self.members[number], order[first:stop], within[first:stop]

    def payload(self, offset: int) -> Bytes:
        """The payload of the record at an offset."""
        shard, within = self.locate(offset)
        return shard.payload(within)

    def read_many(self, offsets: Offsets) -> list[Bytes]:
        """The payloads of the records at `offsets`."""
        if self.only is not None:
            return self.only.read_many(offsets)
        if len(offsets) < VECTOR_MIN * len(self.members):
            numbers = self.numbers(offsets)
            located = zip(numbers.tolist(), (offsets - self._bases[numbers]).tolist(), strict=True)
            members = self.members
            return [members[number].payload(offset) for number, offset in located]
        payloads = np.empty(len(offsets), object)
        for shard, places, within in self.grouped(offsets):
            payloads[places] = np.fromiter(shard.read_many(within), object, len(within))
        return list(payloads.tolist())

    def heads(self, offsets: Offsets, size: int) -> tuple[Bytes, Offsets]:
        """Like `Shard.heads`, for 32-bit words, which come little-endian from any file."""
        heads = np.empty((len(offsets), size), np.uint8)
        lengths = np.empty(len(offsets), np.int64)
        for shard, places, within in self.grouped(offsets):
            stored, lengths[places] = shard.heads(within, size)
            heads.view("<u4")[places] = stored.view(f"{shard.order}u4")
        return heads, lengths

    def hints(self, offsets: Offsets, sizes: Offsets) -> Iterator[None]:
        """An iterator that has the kernel start fetching one range at each step, in any thread."""
        hint = self._hint if self.only is None else self.only.file.hint
        return map(hint, offsets.tolist(), sizes.tolist())

    def _hint(self, offset: int, size: int) -> None:
        shard, within = self.locate(offset)
        shard.file.hint(within, size)

    def spans(self, start: int, stop: int) -> list[Span]:
        """A range of the joined files, file by file."""
        return [
            (shard.path, max(start - base, 0), min(stop - base, shard.size))
            for shard, base in self
            if base < stop and base + shard.size > start
        ]
