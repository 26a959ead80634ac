"""Opening several files so that all belong to one version, while a writer may be replacing them."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from laymap.errors import ChangedError
from laymap.storage.file import Stamp, StrPath
from laymap.storage.source import Source
from laymap.storage.threads import map_overlapped

T = TypeVar("T")

_ATTEMPTS = 100


def open_consistent(attempt: Callable[[], T]) -> T:
    """Run an opening again for as long as it finds that a file changed under it, within reason."""
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(ChangedError):
            return attempt()
    return attempt()


def require_unchanged(path: StrPath, stamp: Stamp | None) -> None:
    """Raise a `ChangedError` unless a path still leads to the version of a stamp."""
    if stamp is None or stamp != stamp_if_present(path):
        raise ChangedError(f"{os.fspath(path)}: changed while it was being opened")


def stamp_if_present(path: StrPath) -> Stamp | None:
    """The stamp of a file or a folder, or None if there is none."""
    try:
        return Stamp.of(path)
    except FileNotFoundError:
        return None


def open_together(
    folder: StrPath, names: Iterable[str], *, mmap: bool = True, writable: bool = False
) -> tuple[str, dict[str, Source]]:
    """Open those of `names` that a folder holds, all from one version of it.

    Returns the resolved folder too. If it is swapped meanwhile, the opening starts again.
    """
    wanted = list(names)

    def open_if_present(path: str) -> Source | None:
        try:
            return Source.open(path, mmap=mmap, writable=writable)
        except (FileNotFoundError, IsADirectoryError):
            return None

    def attempt() -> tuple[str, dict[str, Source]]:
        resolved = os.path.realpath(folder)
        if (before := stamp_if_present(resolved)) is None:
            os.stat(folder)  # Raises if the folder is missing, rather than just swapped.
        found = map_overlapped(open_if_present, [os.path.join(resolved, name) for name in wanted])
        require_unchanged(folder, before)
        return resolved, {name: file for name, file in zip(wanted, found, strict=True) if file}

    return open_consistent(attempt)
