"""Writes that appear whole or not at all: temporary file, fsync, rename."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Collection, Iterator
from typing import BinaryIO

from laymap.errors import LaymapError
from laymap.storage.file import StrPath
from laymap.storage.locks import hidden_stem, locked
from laymap.storage.source import Source

UNFINISHED = b"laymap was replacing this record set and did not finish\n"
"""Stands in a sidecar's place while its file is replaced. No reader takes it for an index."""

_BUFFER_BYTES = 1 << 16
_DESCRIPTOR_LINKS = "/proc/self/fd"


class AtomicFile:
    """The next version of a file, invisible until `commit`.

    Links are written through, and the old file's permissions are kept. On Linux the new file has
    no name before it is complete, so a killed process leaves nothing behind.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.realpath(path)
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise LaymapError(f"{os.fspath(path)}: only a regular file can be replaced")
        require_writable(path)
        self.committed = False
        self._temporary = name_beside(self.path)
        descriptor = _create_nameless(os.path.dirname(self.path))
        self._nameless = descriptor is not None
        try:
            raw = (
                io.FileIO(self._temporary, "x+")
                if descriptor is None
                else io.FileIO(descriptor, "r+")
            )
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        self._raw = raw
        self.file: BinaryIO = io.BufferedRandom(raw, _BUFFER_BYTES)
        copy_permissions(self.path, raw.fileno() if self._nameless else self._temporary)

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        """Write past `file` and its buffer, which a forked child could flush a second time."""
        self._raw.seek(offset)
        write_all(self._raw, data)

    def sync(self) -> None:
        """Put all that was written on the disk; a full disk shows here at the latest."""
        self.file.flush()
        os.fsync(self.file.fileno())

    def stage(self) -> None:
        """Finish the file under a hidden name, so that only the rename is left to do."""
        if self.file.closed:
            return
        self.sync()
        if self._nameless:
            # A folder descriptor, unused beside an absolute path, makes Python follow the link.
            descriptor = self.file.fileno()
            os.link(f"{_DESCRIPTOR_LINKS}/{descriptor}", self._temporary, src_dir_fd=descriptor)
        self.file.close()

    def commit(self) -> None:
        """Put the new version in the place of the old, unless it is there already."""
        if not self.committed:
            self.stage()
            os.stat(self._temporary)  # From here on, its absence proves the rename.
            try:
                os.replace(self._temporary, self.path)
            finally:  # Ctrl-C during a slow rename is raised once the rename has happened.
                self.committed = not os.path.lexists(self._temporary)
        sync_folder(os.path.dirname(self.path))

    def discard(self) -> None:
        """Drop the new version; after `commit` this does nothing."""
        self._raw.close()  # Not the buffer, which would write to a disk that may be full.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._temporary)


@contextlib.contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Give a file to write, which replaces `path` when the block ends without an exception."""
    pending = AtomicFile(path)
    try:
        yield pending.file
        pending.commit()
    finally:
        pending.discard()


def require_writable(path: StrPath) -> None:
    """Refuse a file that `open(path, "wb")` would refuse, which a rename would replace regardless.

    A link to a file that nobody may write is refused even to root: that is how a content-addressed
    store protects an object that many versions share. A file that does not exist passes.

    Raises:
        OSError: What `open` would raise, as a rule `PermissionError`.
    """
    name = os.fspath(path)
    if not os.path.basename(name):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    try:
        mode = os.stat(name).st_mode
    except FileNotFoundError:
        return
    if not mode & 0o222 and os.path.islink(name):
        raise PermissionError(errno.EACCES, "The link leads to a write-protected file", name)
    # Ask first: opening for writing makes an overlay file system copy the whole file.
    if not os.access(name, os.W_OK, effective_ids=os.access in os.supports_effective_ids):
        os.close(os.open(name, os.O_WRONLY))


def commit_with_sidecar(
    main: AtomicFile, sidecar: AtomicFile | None, places: Collection[str]
) -> None:
    """Replace a file and the one that describes it, so that no mix of versions looks sound.

    Two renames are not one step, so each of `places`, where readers look for the sidecar, holds
    `UNFINISHED` meanwhile. In the end each holds the sidecar, or is removed if there is none.

    After an exception, Ctrl-C included, both files are old or both new, as `main.committed` tells.
    """
    for place in places:
        require_writable(place)
    files = [main, sidecar] if sidecar else [main]
    for file in files:
        file.sync()  # The slow part, for which no other writer need wait.
    with locked(main.path):
        old = {place: _content(place) for place in places if os.path.exists(place)}
        for file in files:
            file.stage()
        try:
            for place in places:
                _put(place, UNFINISHED)
            main.commit()
            _install(sidecar, places)
        except BaseException:
            if main.committed:
                _install(sidecar, places)
            else:
                for place in places:
                    _put(place, old.get(place))
            raise


def is_unfinished(sidecar: Source) -> bool:
    """Whether a writer's marker stands in a sidecar's place."""
    return sidecar.size == len(UNFINISHED) and sidecar.read(0, sidecar.size) == UNFINISHED


def wait_for_writer(path: str, sidecar: Source) -> None:
    """If a live writer is in the middle of replacing a file and its sidecar, let it finish."""
    if is_unfinished(sidecar):
        with locked(path):
            pass


def _install(sidecar: AtomicFile | None, places: Collection[str]) -> None:
    """Put the sidecar in each place, or clear them all. Doing so twice does no harm."""
    if sidecar:
        sidecar.commit()
    for place in places:
        if not sidecar:
            _put(place, None)
        elif os.path.realpath(place) != sidecar.path:
            _put(place, _content(sidecar.path))


def _content(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _put(path: str, content: bytes | None) -> None:
    if content is None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    else:
        with atomic_write(path) as file:
            file.write(content)


def open_new(path: StrPath) -> io.FileIO:
    """Like `open(path, "wb", buffering=0)`, but on a new inode, so that old views stay valid."""
    if os.path.isfile(path):
        _put(os.fspath(path), b"")
    return io.FileIO(path, "w")


def write_all(file: io.FileIO, data: bytes | memoryview) -> None:
    """Write to an unbuffered file, where one call may take only a part."""
    done = file.write(data)
    if type(data) is not bytes or done < len(data):
        rest = memoryview(data).cast("B")[done:]
        while rest:
            rest = rest[file.write(rest) :]


def write_new(path: StrPath, data: bytes | memoryview) -> None:
    """Write one of many small files, with no fsync. A link there is replaced, not followed."""
    require_writable(path)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "xb") as file:
        file.write(data)


def name_beside(path: str) -> str:
    """A hidden name, never used before, in the same folder."""
    return f"{hidden_stem(path)}.{os.urandom(6).hex()}.tmp"


def _create_nameless(folder: str) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTOR_LINKS):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def copy_permissions(old: str, new: str | int) -> None:
    """Give a new file those of the one that it replaces, if there is one."""
    with contextlib.suppress(OSError):  # Mounts that give all files one mode refuse chmod.
        os.chmod(new, stat.S_IMODE(os.stat(old).st_mode))


def sync_folder(folder: str) -> None:
    """Put a folder's names on the disk."""
    with contextlib.suppress(OSError):  # Windows and some mounts cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
