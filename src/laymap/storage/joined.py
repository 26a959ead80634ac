"""Many files in one address space, so that reading from a thousand costs what it does from one."""

import array
import contextlib
import itertools
import mmap
import operator
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.errors import LaymapError
from laymap.storage import pagecache
from laymap.storage.file import File
from laymap.storage.mapping import (
    HUGE_PAGE_BYTES,
    Bytes,
    address_of,
    as_memmap,
    libc,
    mapping_mode,
    refuse_failed_mapping,
)
from laymap.storage.source import Source
from laymap.storage.threads import map_overlapped

Addresses: TypeAlias = NDArray[np.int64]

MAX_MAPPED_FILES = 20_000
"""In one process. With its gap, each file takes two of the kernel's 65,530 mappings."""
PINNED_FILES = 32
"""Up to this many files are opened at once; more are opened as they are read."""

_MIN_SHIFT = 16
_MAP_FIXED = 0x10


class Placement(NamedTuple):
    """Where files lie in an address space: each from a multiple of `1 << shift`, in order."""

    shift: int
    bases: Addresses
    ends: Addresses
    owners: NDArray[np.intp]
    """Which file has the addresses with each value of `address >> shift`."""

    @classmethod
    def of(cls, files: Sequence[Source]) -> "Placement":
        sizes = np.array([file.size for file in files], np.int64)
        shift = max((int(sizes.sum()) // len(files)).bit_length() - 1, _MIN_SHIFT)
        slots = (sizes >> shift) + 1  # An empty record at a file's end has an address too.
        bases = (slots.cumsum() - slots) << shift
        return cls(shift, bases, bases + sizes, np.arange(len(files)).repeat(slots))

    def owners_of(self, addresses: Addresses) -> NDArray[np.intp]:
        """Which file has each address."""
        return self.owners.take(addresses >> self.shift, mode="clip")


class Space(NamedTuple):
    """What is known of an address space for as long as any view of it lives."""

    paths: list[str]
    placement: Placement
    mapped: set[int]


spaces: "weakref.WeakKeyDictionary[mmap.mmap, Space]" = weakref.WeakKeyDictionary()
_mapped_addresses: set[int] = set()
"""One for each file that is mapped in any space."""


class JoinedFiles:
    """One version of each of some files. A file is mapped into place when it is first read.

    A mapping holds no descriptor. `data[address]` is a file's byte if the address is below
    `limits[address >> shift]`. That limit is 0 until the file is mapped, and stays so for one that
    cannot be, which is read through its `Source` instead.
    """

    def __init__(self, files: Sequence[Source], *, mmap: bool, writable: bool) -> None:
        self.files = files
        self.placement = placement = Placement.of(files)
        self.shift = placement.shift
        self.limits = array.array("q", bytes(8 * len(placement.owners)))
        self._limits = np.frombuffer(self.limits, np.int64)
        self._bases: list[int] = placement.bases.tolist()
        self._ends: list[int] = placement.ends.tolist()
        self._owners: list[int] = placement.owners.tolist()
        self._writable = writable
        self._unopened = set(range(len(files)))
        self._locks: dict[tuple[int, int], threading.Lock] = {}
        self._space = Space([file.path for file in files], placement, set())
        self._addresses: list[int] = []
        self.data: Bytes | None = None
        first = files[0]
        if len(files) == 1 and (first.memory is not None or (mmap and sys.platform == "win32")):
            self._place(0, first.whole(writable=writable).data)
            self.data = first.memory
            self._unopened.clear()
        elif mmap and sys.platform != "win32" and placement.ends[-1]:
            self.data = self._reserve(int(placement.ends[-1]))
        self.open(range(len(files) if len(files) <= PINNED_FILES else 1))
        if first.size and first.memory is None and not self._space.mapped:
            self.data = None

    @property
    def mapped(self) -> bool:
        """False if every file is read instead."""
        return self.data is not None and (len(self.files) > 1 or self.files[0].mapped)

    def file(self, number: int) -> Source:
        """One of the files, mapped if it can be."""
        if number in self._unopened:
            # Keyed by process, as a fork may happen while another thread holds the lock.
            with self._locks.setdefault((os.getpid(), number), threading.Lock()):
                if number in self._unopened:
                    self._open(number)
                    self._unopened.discard(number)
        return self.files[number]

    def locate(self, address: int) -> tuple[int, int]:
        """The number of the file that has an address, and the offset in that file."""
        number = self._owners[address >> self.shift]
        return number, address - self._bases[number]

    def end_at(self, address: int) -> int:
        """Where the file that has an address ends."""
        return self._ends[self._owners[address >> self.shift]]

    def open(self, numbers: Sequence[int]) -> None:
        """Map some files, without waiting for each in turn."""
        map_overlapped(self.file, sorted(self._unopened.intersection(numbers)))

    def open_at(self, addresses: Addresses) -> None:
        """Map the files that have some addresses."""
        if self._unopened:
            self.open(self.placement.owners_of(addresses).tolist())

    def limits_at(self, addresses: Addresses) -> Addresses | int:
        """Where the mapped bytes around each address end."""
        if len(self.files) == 1:
            return self.limits[0]
        return self._limits.take(addresses >> self.shift, mode="clip")

    def touch(self, address: int) -> None:
        """Read one byte, as reading a record there would."""
        number, offset = self.locate(address)
        self.file(number).read(offset, 1)

    def hint(self, start: int, stop: int) -> None:
        """Have the kernel start fetching one range."""
        number, offset = self.locate(start)
        try:
            pagecache.hint(self.files[number].hint_descriptor(), offset, offset + stop - start)
        except (OSError, LaymapError):  # Reading will report it.
            return

    def hints(self, starts: Addresses, stops: Addresses) -> Iterator[None]:
        """An iterator that hints one range at each step. Several threads may share it."""
        sizes = stops - starts
        pieces = -(-sizes // pagecache.HINT_BYTES)
        if (pieces != 1).any():
            skipped = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
            starts = starts.repeat(pieces) + skipped * pagecache.HINT_BYTES
            sizes = np.minimum(stops.repeat(pieces) - starts, pagecache.HINT_BYTES)
        owners = self.placement.owners_of(starts)
        offsets = starts - self.placement.bases[owners]
        ready = {n: self.files[n].held_hint_descriptor for n in set(owners.tolist())}

        def hint_at_once(number: int) -> None:
            own = owners == number
            with contextlib.suppress(OSError, LaymapError):  # Reading will report it.
                file = self.files[number].hint_descriptor()
                for offset, size in zip(offsets[own].tolist(), sizes[own].tolist(), strict=True):
                    pagecache.hint(file, offset, offset + size)

        if unready := [number for number, file in ready.items() if file is None]:
            map_overlapped(hint_at_once, unready)
            rest = ~np.isin(owners, unready)
            owners, offsets, sizes = owners[rest], offsets[rest], sizes[rest]
        descriptors = map(operator.attrgetter("descriptor"), map(ready.get, owners.tolist()))
        advice = itertools.repeat(os.POSIX_FADV_WILLNEED)
        return map(os.posix_fadvise, descriptors, offsets.tolist(), sizes.tolist(), advice)

    def populate(self, starts: Addresses, stops: Addresses) -> None:
        """Wait for some ranges, without the GIL, and enter them in the page tables."""
        if self.data is not None and self._space.mapped:
            pagecache.populate_each(self.data, starts, stops)

    def _reserve(self, size: int) -> Bytes | None:
        """Take the addresses. They read as zeros, and go with the last view of any of the files."""
        flags, protection = mapping_mode(self._writable)
        flags = flags & ~mmap.MAP_SHARED | mmap.MAP_PRIVATE
        try:
            space = mmap.mmap(-1, size + 2 * HUGE_PAGE_BYTES, flags, protection)
        except OSError as error:
            refuse_failed_mapping(self.files[0].path, size, error.errno or 0, self._writable)
            return None
        spaces[space] = self._space
        weakref.finalize(space, _mapped_addresses.difference_update, self._addresses)
        start = -address_of(np.frombuffer(space, np.uint8)) % HUGE_PAGE_BYTES
        if len(self.files) > 1:
            return np.ndarray(size, np.uint8, space, start)
        return np.asarray(as_memmap(space, start, size, self.files[0].path, self._writable))

    def _open(self, number: int) -> None:
        source = self.files[number]
        has_room = len(_mapped_addresses) < MAX_MAPPED_FILES
        if self.data is not None and source.stamp.regular and source.size and has_room:
            base = self._bases[number]
            place = self.data[base : base + source.size]
            if self._map(source.open_again(), address := address_of(place)):
                self._addresses.append(address)
                _mapped_addresses.add(address)
                self._space.mapped.add(number)
                self._place(number, place, mapped=True)
                return
        if len(self.files) <= PINNED_FILES and source.memory is None:
            source.descriptor()

    def _map(self, file: File, address: int) -> bool:
        import ctypes

        size, (flags, protection) = file.stamp.size, mapping_mode(self._writable)
        if (
            libc().mmap(address, size, protection, flags | _MAP_FIXED, file.descriptor, 0)
            == address
        ):
            return True
        code = ctypes.get_errno()
        zeros = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        libc().mmap(address, size, mmap.PROT_READ, zeros, -1, 0)  # A failure may leave a hole.
        refuse_failed_mapping(file.path, size, code, self._writable)
        return False

    def _place(self, number: int, data: Any, *, mapped: bool = False) -> None:
        self.files[number].hold(data, mapped=mapped or isinstance(data, np.memmap))
        base, end = self._bases[number], self._ends[number]
        self._limits[base >> self.shift : (end >> self.shift) + 1] = end
