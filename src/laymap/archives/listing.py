"""The files of a tar or a zip archive, in one form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from laymap.archives import tar, zip
from laymap.archives.names import Link, files_among
from laymap.archives.tar_headers import Numbers
from laymap.archives.tar_layout import BLOCK
from laymap.errors import error_context
from laymap.layout import decode
from laymap.storage import Source
from laymap.storage.scratch import compression_of

COLUMNS = ("size", "stored_size", "method", "crc")
"""What `zip.content` takes."""
IN_TAR = -1
"""The method of a tar's member, whose record is its content."""

_MAX_LINK_BYTES = 4096


class Listing(NamedTuple):
    """Where each file's record lies. That of a zip's member starts with its local header."""

    names: list[str]
    offsets: Numbers
    sizes: Numbers
    columns: dict[str, Numbers]
    broken_links: Sequence[str] = ()


def is_zip(file: Source) -> bool:
    """Whether an archive is a zip file. Any other is read as a tar file, or refused as none."""
    head = file.read(0, BLOCK)
    return not (tar.starts_archive(head) or compression_of(head)) and zip.is_archive(file)


def of_tar(members: tar.Members) -> Listing:
    """The listing of a tar file."""
    sizes, methods = members.sizes, np.full(len(members.names), IN_TAR)
    columns = {"size": sizes, "stored_size": sizes, "method": methods, "crc": np.zeros_like(sizes)}
    return Listing(members.names, members.offsets, sizes, columns, members.broken_links)


def of_zip(file: Source, encoding: str | None) -> Listing:
    """The listing of a zip file, with its links followed and without what macOS adds."""
    members = zip.members(file, encoding)
    offsets, sizes = members.header_offsets, members.stops - members.header_offsets
    table = np.stack([members.sizes, members.stored_sizes, members.methods, members.crcs])
    links = {}
    for row in np.flatnonzero(members.are_links).tolist():
        offset, target = offsets.item(row), b""
        if members.sizes[row] <= _MAX_LINK_BYTES:
            with error_context(path=file.path, field=f"link {members.names[row]!r}", offset=offset):
                record = file.slice(offset, sizes.item(row))
                target = zip.content(record, *table[:, row].tolist()).tobytes()
        links[row] = Link(decode(target), is_hard=False)
    names, _, rows, broken = files_among(members.names, links)
    columns = {name: table[number, rows] for number, name in enumerate(COLUMNS)}
    return Listing(names, offsets[rows], sizes[rows], columns, broken)
