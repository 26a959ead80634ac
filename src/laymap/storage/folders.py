"""Replacing a set of files in a folder atomically, and opening one version of such a set.

The set is written to a staging folder. Where there is no target yet, that is renamed into place.
An existing folder is never swapped, since it holds other things and programs work in it. Instead:

1. The staging folder is renamed to the journal, inside the target.
2. The set's first file, without which no reader accepts the folder, is removed. This commits.
3. The journal's files are renamed into the target, the first file last.

A process killed before step 2 leaves the old set. After it, whoever next opens or writes the
folder finishes step 3.
"""

import contextlib
import errno
import os
import re
import time
from collections.abc import Iterator, Sequence

from laymap.errors import ChangedError
from laymap.storage.atomic import copy_permissions, name_beside, require_writable, sync_folder
from laymap.storage.file import StrPath
from laymap.storage.locks import hidden_stem, locked
from laymap.storage.source import Source
from laymap.storage.versions import open_consistent, open_together, require_unchanged

_STAGING = "laymap-staging"
_JOURNAL = ".laymap-journal"
_TOMBSTONE = ".remove-"
"""In the journal, the prefix of an empty file that stands for one which the new set lacks."""
_RETRY_SECONDS = 0.02


@contextlib.contextmanager
def atomic_write_folder(path: StrPath, names: Sequence[str]) -> Iterator[str]:
    """Give an empty staging folder, whose files appear in `path` together when the block ends.

    Args:
        path: The target folder, which need not exist.
        names: The files of the set. The block must write the first. Old ones are replaced, or
            removed if the block writes none of that name; a link is replaced, not followed. Any
            other file that the block writes is added only if the target lacks it.

    Raises:
        OSError: `path` is no folder, or `open(file, "wb")` would refuse an old file of the set.
    """
    target = os.path.realpath(path)
    if not os.fspath(path):
        raise _os_error(errno.ENOENT, path)
    if os.path.exists(target) and not os.path.isdir(target):
        raise _os_error(errno.ENOTDIR, path)
    for old in (os.path.join(path, name) for name in names):
        if os.path.isdir(old):
            raise _os_error(errno.EISDIR, old)
        require_writable(old)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    anchor = os.path.join(target, _STAGING) if os.path.isdir(target) else target
    with _staging_folder(anchor, path) as staging:
        yield staging
        if os.path.isdir(target):
            _commit(staging, target, names)
        else:
            sync_folder(staging)
            os.rename(staging, target)
            sync_folder(os.path.dirname(target))


def open_folder(
    path: StrPath, names: Sequence[str], *, mmap: bool = True, writable: bool = False
) -> tuple[str, dict[str, Source]]:
    """Open those of `names` that a folder holds, all from one `atomic_write_folder`.

    Returns:
        The resolved folder, and the files by name.

    Raises:
        ChangedError: A write was interrupted, and this process may not finish it.
    """

    def attempt() -> tuple[str, dict[str, Source]]:
        folder, sources = open_together(path, names, mmap=mmap, writable=writable)
        first = os.path.join(folder, names[0])
        if names[0] in sources:
            # No other file changes while the first one is there.
            require_unchanged(first, sources[names[0]].stamp)
            return folder, sources
        if not _is_committed(folder, names):
            if not os.path.isfile(first):
                return folder, sources
        elif os.access(folder, os.W_OK):
            with locked(os.path.join(folder, _JOURNAL)):  # Waits for a writer that is alive.
                _replay(folder, names)
        else:
            time.sleep(_RETRY_SECONDS)
        raise ChangedError(
            f"{os.fspath(path)}: a save is under way or was interrupted; "
            "opening the folder with permission to write it finishes that save"
        )

    return open_consistent(attempt)


@contextlib.contextmanager
def _staging_folder(anchor: str, target: StrPath) -> Iterator[str]:
    """A new hidden folder beside `anchor`. Those that killed writers left there are removed."""
    staging = name_beside(anchor)
    with locked(anchor) as has_lock:
        for leftover in _staging_folders_of(anchor) if has_lock else ():
            # Where locks do not reach across hosts its writer may be alive. Renaming first makes
            # that writer fail, rather than commit what is left of its files.
            with contextlib.suppress(OSError):
                os.rename(leftover, doomed := name_beside(anchor))
                _remove_tree(doomed)
        try:
            os.mkdir(staging)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(target)) from None
        try:
            yield staging
        finally:
            _remove_tree(staging)


def _staging_folders_of(anchor: str) -> list[str]:
    """Only folders of plain files, so that nothing but a writer's own output is ever removed."""
    pattern = re.compile(re.escape(hidden_stem(anchor)) + r"\.[0-9a-f]+\.tmp")
    return [
        entry.path
        for entry in list(os.scandir(os.path.dirname(anchor)))
        if pattern.fullmatch(entry.path)
        and entry.is_dir(follow_symlinks=False)
        and not any(subfolders for _, subfolders, _ in os.walk(entry))
    ]


def _commit(staging: str, target: str, names: Sequence[str]) -> None:
    journal = os.path.join(target, _JOURNAL)
    with locked(journal):
        _recover(target, names)
        written = os.listdir(staging)
        for name in written:
            old, new = os.path.join(target, name), os.path.join(staging, name)
            if name in names:
                copy_permissions(old, new)
            elif os.path.lexists(old):
                os.unlink(new)
        for name in set(names).difference(written):
            open(os.path.join(staging, _TOMBSTONE + name), "xb").close()
        sync_folder(staging)
        try:
            os.rename(staging, journal)
            sync_folder(target)
            _remove(os.path.join(target, names[0]))
            _replay(target, names)
        finally:  # After Ctrl-C too, other programs find a whole set.
            _recover(target, names)


def _recover(folder: str, names: Sequence[str]) -> None:
    """Finish a write that had committed, and drop one that had not."""
    _replay(folder, names)
    _remove_tree(os.path.join(folder, _JOURNAL))


def _remove_tree(folder: str) -> None:
    import shutil  # Late, as it imports every compressor.

    shutil.rmtree(folder, ignore_errors=True)


def _is_committed(folder: str, names: Sequence[str]) -> bool:
    journal = os.path.join(folder, _JOURNAL)
    return (
        os.path.isfile(os.path.join(journal, names[0]))
        and not os.path.islink(journal)
        and not os.path.lexists(os.path.join(folder, names[0]))
    )


def _replay(folder: str, names: Sequence[str]) -> None:
    """Move a committed journal into its folder. It can be interrupted and run again."""
    if not _is_committed(folder, names):
        return
    journal = os.path.join(folder, _JOURNAL)
    for entry in sorted(os.listdir(journal), key=lambda entry: entry == names[0]):
        name = entry.removeprefix(_TOMBSTONE)
        if entry == names[0]:
            sync_folder(folder)
        if name != entry and name in names:
            _remove(os.path.join(folder, name))
            _remove(os.path.join(journal, entry))
        else:
            with contextlib.suppress(FileNotFoundError):  # Without locks, two may replay at once.
                os.replace(os.path.join(journal, entry), os.path.join(folder, entry))
    with contextlib.suppress(OSError):
        os.rmdir(journal)
    sync_folder(folder)


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _os_error(code: int, path: StrPath) -> OSError:
    return OSError(code, os.strerror(code), os.fspath(path))
