"""From what the user names to the files of a set."""

import errno
import fnmatch
import functools
import glob
import itertools
import os
import re
from collections.abc import Sequence
from typing import TypeAlias

from laymap.errors import FormatError, LimitError
from laymap.storage import Source, StrPath
from laymap.storage.threads import map_overlapped

Paths: TypeAlias = StrPath | Sequence[StrPath]

MAX_SHARDS = 1_000_000

_COUNTED = re.compile(r"(.*)@(\d+)((?:\.[^/\\.]+)*)")
_NUMBERED = re.compile(r"(.*-)(\d+)(-of-(\d+)(?:\.[^/\\]*)?)")
_SPLITS = re.compile(
    r"(?<![a-z])(trainval|train|val|dev|test|eval)(?:ing|id|idation|uation)?(?:set)?(?![a-z])"
)


def expand(
    paths: Paths,
    suffixes: tuple[str, ...] = (),
    sidecars: tuple[str, ...] = (),
    *,
    keep_folders: bool = False,
) -> list[StrPath]:
    """List the files of a path, a list, `a;b`, a folder, a glob, a brace range or `name@N`.

    Args:
        paths: A name that exists is taken as it is.
        suffixes: A folder gives its files that end in one of these.
        sidecars: A glob passes over files that end in one of these.
        keep_folders: List a folder itself, rather than its files.
    """
    again = functools.partial(
        expand, suffixes=suffixes, sidecars=sidecars, keep_folders=keep_folders
    )
    if not isinstance(paths, str | os.PathLike):
        if not (files := [file for own in map_overlapped(again, list(paths)) for file in own]):
            raise ValueError("a record set needs at least one file")
        return files
    name = os.fspath(paths)
    if isinstance(paths, Source) or (keep_folders and not is_pattern(name)):
        return [paths]
    if not keep_folders and os.path.isdir(name):
        return list(_in_folder(name, suffixes, sidecars))
    if os.path.lexists(name):
        return [paths]
    if name.startswith("pipe:"):
        raise FormatError("it is a command, and laymap runs none", path=name, hint="name the files")
    if names := _spelt_out(name):
        return again(names)
    matches = sorted(glob.glob(name, recursive=True))
    if not (matches := [match for match in matches if not match.lower().endswith(sidecars)]):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    _require_every_shard(matches, name)
    return list(dict.fromkeys(again(matches)))  # `**` matches a folder and its files too.


def is_pattern(name: str) -> bool:
    """Whether a name could stand for several files."""
    return bool(re.search(r"[;*?[{@]|::|^pipe:", name))


def _spelt_out(name: str) -> list[str]:
    """The names in a list, a brace range or a count; none if it is none of those."""
    if re.search(";|::", name):
        return [part.strip() for part in re.split(";|::", name) if part.strip()]
    names: Sequence[str] = []
    if counted := _COUNTED.fullmatch(name):
        stem, count, suffix = counted[1], int(counted[2]), counted[3]
        numbers = range(min(count, MAX_SHARDS + 1))
        names = [f"{stem}-{number:05}-of-{count:05}{suffix}" for number in numbers]
    elif "{" in name and "}" in name:
        import braceexpand

        ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)", name)
        if any(abs(int(last) - int(first)) > MAX_SHARDS for first, last in ranges):
            raise LimitError(f"{name}: names more than {MAX_SHARDS:,} shards")
        names = list(itertools.islice(braceexpand.braceexpand(name, escape=False), MAX_SHARDS + 1))
    if len(names) > MAX_SHARDS:
        raise LimitError(f"{name}: names more than {MAX_SHARDS:,} shards")
    return [] if names == [name] else list(names)


def _in_folder(folder: str, suffixes: tuple[str, ...], sidecars: tuple[str, ...]) -> list[str]:
    visible = sorted(name for name in os.listdir(folder) if name[0] != ".")
    names = [name for name in visible if name.lower().endswith(suffixes)] or [
        name
        for name in visible
        if _NUMBERED.fullmatch(name) and not name.lower().endswith(sidecars)
    ]
    if not names:
        raise FormatError(
            f"the folder holds no {' or '.join(suffixes) or 'shard'} file",
            path=folder,
            hint="a glob such as 'FOLDER/*' takes files of any name",
        )
    splits = {tuple(_SPLITS.findall(name.lower()) or ["train"]): name for name in reversed(names)}
    if len(splits) > 1:
        first, second, *_ = sorted(splits.values())
        raise FormatError(
            f"{first} and {second} look like different splits, which one set would mix",
            path=folder,
            hint="name one file or a glob such as 'train*'; a list or the glob '*' joins them",
        )
    paths = [os.path.join(folder, name) for name in names]
    _require_every_shard(paths)
    return paths


def _require_every_shard(paths: Sequence[str], pattern: str = "*") -> None:
    """Refuse `name-00003-of-00010` files if one that matches the pattern is missing.

    They count from 0, or from 1 if the last number is there.
    """
    found: dict[tuple[str, str, int, int], set[int]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, paths)):
        key = (match[1], match[3], int(match[4]), len(match[2]))
        found.setdefault(key, set()).add(int(match[2]))
    for (stem, ending, count, width), numbers in found.items():
        first = int(0 not in numbers and os.path.exists(f"{stem}{count:0{width}}{ending}"))
        wanted = range(first, first + min(count, MAX_SHARDS))
        absent = (f"{stem}{number:0{width}}{ending}" for number in wanted if number not in numbers)
        if lost := next((name for name in absent if fnmatch.fnmatch(name, pattern)), None):
            raise FormatError(
                f"this shard is missing; {len(numbers):,} of {count:,} are there",
                path=lost,
                hint="fetch it, or pass a list of the files to open only those",
            )
