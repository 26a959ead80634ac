"""Replacing some files of a folder together, so that no reader gets a mix of versions."""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterator, Sequence

from laymap.storage.atomic import copy_permissions, name_beside, sync_folder
from laymap.storage.file import StrPath
from laymap.storage.locks import locked


@contextlib.contextmanager
def publish_folder(path: StrPath, names: Sequence[str]) -> Iterator[str]:
    """Give an empty folder to fill with files, which then appear in `path` together.

    Old files of `names` go even if the block writes none of that name; all else stays. The first
    of `names` is the one without which readers take the folder for incomplete.
    """
    if not os.fspath(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), "")
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isdir(target):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fspath(path))
    parent = os.path.dirname(target)
    os.makedirs(parent, exist_ok=True)
    # Swapping the folder is the only way to replace a whole set in one step, but it strands
    # whoever works in it. So a first set goes in place, as does any where swapping cannot work.
    in_place = os.path.isdir(target) and (
        not os.path.lexists(os.path.join(target, names[0]))
        or os.path.ismount(target)
        or not os.access(parent, os.W_OK)
    )
    anchor = os.path.join(target, names[0]) if in_place else target
    with locked(anchor) as is_alone:
        for leftover in _drafts_beside(anchor) if is_alone else ():
            _dissolve(leftover, target, names)
        os.mkdir(draft := name_beside(anchor))
        written: list[str] = []
        try:
            yield draft
            written = os.listdir(draft)
            for name in written:
                copy_permissions(os.path.join(target, name), os.path.join(draft, name))
            if in_place:
                _move_in(draft, target, names)
            else:
                _swap_in(draft, target, {*written, *names})
        except BaseException:
            written = written or os.listdir(draft)
            raise
        finally:
            _dissolve(draft, target, [*written, *names])
        sync_folder(target if in_place else parent)


def _drafts_beside(path: str) -> list[str]:
    folder, name = os.path.split(name_beside(path))
    pattern = re.compile(re.escape(name.rsplit(".", 2)[0]) + r"\.[0-9a-f]+\.tmp")
    drafts = (
        os.path.join(folder, entry) for entry in os.listdir(folder) if pattern.fullmatch(entry)
    )
    return list(filter(os.path.isdir, drafts))


def _move_in(draft: str, target: str, names: Sequence[str]) -> None:
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(target, name))
    for name in sorted(os.listdir(draft), key=lambda name: name == names[0]):
        os.replace(os.path.join(draft, name), os.path.join(target, name))


def _swap_in(draft: str, target: str, own: set[str]) -> None:
    """Afterwards `draft` is the old folder, whose subfolders have yet to move back."""
    if not os.path.exists(target):
        sync_folder(draft)
        os.rename(draft, target)
        return
    linked = {}
    for entry in os.scandir(target):
        if entry.name not in own and entry.is_file(follow_symlinks=False):
            with contextlib.suppress(OSError):
                os.link(entry.path, os.path.join(draft, entry.name))
                linked[entry.name] = os.stat(os.path.join(draft, entry.name))
    copy_permissions(target, draft)
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(draft, os.stat(target).st_uid, os.stat(target).st_gid)
    sync_folder(draft)
    was_inside = os.path.samefile(os.curdir, target)
    _exchange(draft, target)
    if was_inside:
        os.chdir(target)
    for name, status in linked.items():
        with contextlib.suppress(FileNotFoundError):  # Another program may have replaced it since.
            if not os.path.samestat(status, os.stat(old := os.path.join(draft, name))):
                os.replace(old, os.path.join(target, name))


def _dissolve(draft: str, target: str, own: Sequence[str]) -> None:
    """Remove a draft or a swapped-out folder, handing to `target` whatever is not the writer's."""
    with contextlib.suppress(OSError):  # What cannot be moved is left rather than lost.
        for entry in os.scandir(draft):
            home = os.path.join(target, entry.name)
            if entry.name not in own and os.path.isdir(target) and not os.path.lexists(home):
                os.rename(entry.path, home)
            elif not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
        os.rmdir(draft)


def _exchange(first: str, second: str) -> None:
    """Swap two folders: in one step on Linux, elsewhere with a moment when `second` is absent."""
    if sys.platform == "linux":
        import ctypes

        here, rename_exchange = -100, 2
        rename = getattr(ctypes.CDLL(None), "renameat2", None)
        paths = (here, os.fsencode(first), here, os.fsencode(second))
        if rename and not rename(*paths, rename_exchange):
            return
    aside = f"{name_beside(second)}.old"
    os.rename(second, aside)
    try:
        os.rename(first, second)
    except BaseException:
        os.rename(aside, second)
        raise
    os.rename(aside, first)
