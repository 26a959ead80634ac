"""A zip file whose members hold arrays, as `.npz` files and PyTorch checkpoints do."""

import contextlib
import weakref
import zlib
from collections.abc import Container, Iterator
from typing import NamedTuple

from laymap.archives import zip as zip_archive
from laymap.arrays.container import Region
from laymap.errors import FormatError, LimitError, error_context
from laymap.storage import Bytes, Source

_DEFLATED = 8


class Member(NamedTuple):
    """One member, whose stored bytes lie inside the file."""

    name: str
    start: int
    stored_size: int
    size: int
    method: int
    crc: int

    @property
    def is_stored(self) -> bool:
        """Whether its content lies in the file as it is."""
        return self.method == zip_archive.STORED

    @property
    def label(self) -> str:
        """How errors name it."""
        return f"member {self.name[:200]!r}"


class Zipped:
    """The members of a zip file, by name. A CRC of 0 means none, which is how torch omits it."""

    def __init__(self, file: Source) -> None:
        self.file = file
        # Through a mapping, each cold header would bring in the data around it.
        self._headers = file.unmapped() if file.mapped else file
        self._decoded: weakref.WeakValueDictionary[str, Bytes] = weakref.WeakValueDictionary()
        self.members: dict[str, Member] = {}
        table = zip_archive.members(file)
        columns = (table.header_offsets, table.stops, table.stored_sizes, table.sizes)
        rows = (column.tolist() for column in (*columns, table.methods, table.crcs))
        for name, header, stop, *facts in zip(table.names, *rows, strict=True):
            member = Member(name, zip_archive.data_offset(self._headers, header), *facts)
            if name in self.members:
                raise FormatError("two members have this name", field=member.label, offset=header)
            if member.start + member.stored_size > stop or (
                member.is_stored and member.size != member.stored_size
            ):
                raise FormatError("its size is wrong", field=member.label, offset=header)
            self.members[name] = member

    def content(self, member: Member) -> Bytes:
        """All of a member, verified. Callers that hold it at one time share one decoded copy."""
        if (content := self._decoded.get(member.name)) is None:
            stored = self.file.slice(member.start, member.stored_size)
            with error_context(path=self.file.path, field=member.label, offset=member.start):
                content = zip_archive.decode(stored, member.method, member.size, member.crc or None)
            self._decoded[member.name] = content
        return content

    def head(self, member: Member, size: int) -> bytes:
        """Up to `size` bytes from the start of a member, unverified."""
        size = min(size, member.size)
        if member.is_stored:
            return self._headers.read(member.start, size)
        if member.method == _DEFLATED:
            stored = self._headers.read(member.start, min(2 * size + 1024, member.stored_size))
            with contextlib.suppress(zlib.error):
                head = zlib.decompressobj(-zlib.MAX_WBITS).decompress(stored, max(size, 1))
                if len(head) == size:
                    return head
        return self.content(member)[:size].tobytes()

    def problems(self) -> Iterator[FormatError]:
        """The members that do not match their CRCs."""
        for member in self.members.values():
            try:
                self.content(member)
            except FormatError as error:
                yield error
            except LimitError as error:
                yield FormatError(str(error), path=self.file.path, field=member.label)

    def regions(self, of_arrays: Container[str]) -> Iterator[Region]:
        """The zip's own structures, and the members that are not named in `of_arrays`."""
        end = 0
        for member in sorted(self.members.values(), key=lambda member: member.start):
            yield Region("zip header", self.file, end, member.start - end)
            if member.name not in of_arrays:
                yield Region(member.name, self.file, member.start, member.stored_size)
            end = member.start + member.stored_size
        yield Region("zip directory", self.file, end, self.file.size - end)
