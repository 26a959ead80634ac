"""Writes that appear whole or not at all: temporary file, fsync, rename."""

import contextlib
import errno
import io
import os
import stat
import sys
from collections.abc import Collection, Iterator
from typing import BinaryIO

from laymap.errors import LaymapError
from laymap.storage.file import StrPath
from laymap.storage.locks import lock_folder

_BUFFER_BYTES = 1 << 16
_DESCRIPTOR_LINKS = "/proc/self/fd"


class Draft:
    """The next version of a file, invisible until `commit`.

    Links are written through, and the old file's permissions are kept. On Linux the draft has no
    name before it is complete, so a killed process leaves nothing behind.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.realpath(path)
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise LaymapError(f"{os.fspath(path)}: only a regular file can be replaced")
        self._temporary = _name_beside(self.path)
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
        _copy_permissions(self.path, raw.fileno() if self._nameless else self._temporary)

    def sync(self) -> None:
        """Put all that was written on the disk; a full disk shows here at the latest."""
        self.file.flush()
        os.fsync(self.file.fileno())

    def commit(self) -> None:
        """Replace the file with the draft."""
        self.sync()
        if self._nameless:
            # A folder descriptor, unused beside an absolute path, makes Python follow the link.
            descriptor = self.file.fileno()
            os.link(f"{_DESCRIPTOR_LINKS}/{descriptor}", self._temporary, src_dir_fd=descriptor)
        self.file.close()
        os.replace(self._temporary, self.path)
        _sync_folder(os.path.dirname(self.path))

    def discard(self) -> None:
        """Drop the draft; after `commit` this does nothing."""
        self._raw.close()  # Not the buffer, which would write to a disk that may be full.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._temporary)


@contextlib.contextmanager
def publish(path: StrPath) -> Iterator[BinaryIO]:
    """Give a file to write, which replaces `path` when the block ends without an exception."""
    draft = Draft(path)
    try:
        yield draft.file
        draft.commit()
    finally:
        draft.discard()


def commit_with_companion(
    main: Draft, companion: Draft | None, places: Collection[str], marker: bytes
) -> None:
    """Replace a file and the one that describes it, so that no mix of versions looks sound.

    Two renames are not one step, so each of `places`, where readers look for the companion, holds
    `marker` meanwhile. Those that the companion does not take are removed.
    """
    main.sync()
    if companion:
        companion.sync()
    with lock_folder(os.path.dirname(main.path)):
        for place in places:
            with publish(place) as file:
                file.write(marker)
        main.commit()
        if companion:
            companion.commit()
        for place in places:
            if not companion or os.path.realpath(place) != companion.path:
                os.unlink(place)


def write_new(path: StrPath, data: bytes | memoryview) -> None:
    """Write one of many small files, with no fsync. A link there is replaced, not followed."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "xb") as file:
        file.write(data)


@contextlib.contextmanager
def publish_folder(path: StrPath, *, replaces: Collection[str] = ()) -> Iterator[str]:
    """Give an empty folder to fill, which takes the place of `path` in one step.

    What the old folder holds is kept, unless the block wrote that name or `replaces` lists it.
    """
    import shutil

    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isdir(target):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fspath(path))
    os.makedirs(os.path.dirname(target), exist_ok=True)
    draft = _name_beside(target)
    os.mkdir(draft)
    try:
        yield draft
        if os.path.exists(target):
            _carry_over(target, draft, replaces)
            _sync_folder(draft)
            was_inside = os.getcwd() == target
            _exchange(draft, target)
            if was_inside:
                os.chdir(target)
        else:
            _sync_folder(draft)
            os.rename(draft, target)
        _sync_folder(os.path.dirname(target))
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _carry_over(old: str, new: str, replaces: Collection[str]) -> None:
    import shutil

    def link_or_copy(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    written = os.listdir(new)
    for name in written:
        _copy_permissions(os.path.join(old, name), os.path.join(new, name))
    shutil.copytree(
        old,
        new,
        symlinks=True,
        ignore=lambda folder, _: [*written, *replaces] if folder == old else [],
        copy_function=link_or_copy,
        dirs_exist_ok=True,
    )


def _exchange(first: str, second: str) -> None:
    """Swap two folders: in one step on Linux, elsewhere with a moment when `second` is absent."""
    if sys.platform == "linux":
        import ctypes

        here, rename_exchange = -100, 2
        rename = getattr(ctypes.CDLL(None), "renameat2", None)
        if rename and not rename(
            here, os.fsencode(first), here, os.fsencode(second), rename_exchange
        ):
            return
    aside = _name_beside(second)
    os.rename(second, aside)
    try:
        os.rename(first, second)
    except BaseException:
        os.rename(aside, second)
        raise
    os.rename(aside, first)


def _name_beside(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")


def _create_nameless(folder: str) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTOR_LINKS):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def _copy_permissions(old: str, new: str | int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.chmod(new, stat.S_IMODE(os.stat(old).st_mode))


def _sync_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # Windows and some mounts cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
