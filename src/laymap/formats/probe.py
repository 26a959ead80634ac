"""What detection sees of a file."""

import contextlib
import os
import re

from laymap.errors import LaymapError
from laymap.storage import Source
from laymap.storage.lazy import cached_property

HEAD_BYTES = 1 << 16

_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz)$")


class Probe:
    """A file's name, size and first bytes.

    Attributes:
        name: The path as it was given, in lower case.
        head: The first 64 KiB.
        file: The file, for a sign that lies further on.
    """

    def __init__(self, path: str, file: Source) -> None:
        self.name = path.lower()
        self.file = file
        self.size = file.size
        self.head = file.read(0, HEAD_BYTES)

    def named(self, *endings: str) -> bool:
        """Whether the name ends in one of these ways."""
        return self.name.endswith(endings)

    def starts(self, pattern: bytes) -> bool:
        """Whether the file starts with a match of a regular expression."""
        return bool(re.match(pattern, self.head, re.DOTALL))

    def first_line(self, comments: bytes = b"") -> bytes:
        """The first line that is no blank, and starts with none of the bytes of `comments`."""
        return next((line for line in self._lines if line and line[0] not in comments), b"")

    @cached_property
    def _lines(self) -> list[bytes]:
        return list(map(bytes.strip, self.head.removeprefix(b"\xef\xbb\xbf").splitlines()))

    def first_word(self) -> tuple[int, int]:
        """The first 32 bits, in both byte orders."""
        return int.from_bytes(self.head[:4], "little"), int.from_bytes(self.head[:4], "big")

    def unpacked(self) -> "Probe":
        """The start of what a compressed file holds, as far as it can be unpacked."""
        from laymap.storage.scratch import unpacked_blocks

        head = b""
        with contextlib.suppress(LaymapError):
            for block in unpacked_blocks(self.file, HEAD_BYTES):
                if len(head := head + block) >= HEAD_BYTES:
                    break
        name = _COMPRESSED_SUFFIX.sub("", re.sub(r"\.tgz$", ".tar", os.fspath(self.name)))
        return Probe(name, Source.from_bytes(head, self.file.path))
