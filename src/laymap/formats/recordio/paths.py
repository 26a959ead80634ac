"""From what the user names to the `.rec` files of a set and their indexes."""

import errno
import glob
import os
from collections.abc import Sequence
from typing import TypeAlias

from laymap.errors import FormatError
from laymap.storage import Source, StrPath

Paths: TypeAlias = StrPath | Sequence[StrPath]


def expand(paths: Paths) -> list[StrPath]:
    """List the files of a path, a list, `a.rec;b.rec`, a folder or a glob."""
    if not isinstance(paths, str | os.PathLike):
        files = [file for path in paths for file in expand(path)]
        if not files:
            raise ValueError("a record set needs at least one file")
        return files
    name = os.fspath(paths)
    if os.path.isdir(name):
        names = [entry for entry in os.listdir(name) if _is_rec(entry) and entry[0] != "."]
        if not names:
            raise FormatError("the folder holds no .rec file", path=name)
        return [os.path.join(name, entry) for entry in sorted(names)]
    if isinstance(paths, Source) or os.path.exists(name):
        return [paths]
    if ";" in name:
        return expand([part.strip() for part in name.split(";") if part.strip()])
    matches = sorted(glob.glob(name, recursive=True))
    matches = [match for match in matches if not match.lower().endswith((".idx", ".lst"))]
    if not matches:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    return expand(matches)


def index_path(path: StrPath) -> str:
    """Where a file's index belongs: `a.idx` for `a.rec`, and `a.b.idx` for any other `a.b`."""
    name = os.fspath(path)
    return f"{name[:-4] if _is_rec(name) else name}.idx"


def index_places(path: StrPath) -> list[str]:
    """The indexes that a file has, best first: beside it, then beside the file that it links to."""
    name = os.fspath(path)
    stem, _ = os.path.splitext(name)
    places = [index_path(name), f"{name}.idx"]
    if _is_rec(name):
        if not _is_one_entry(places[0], f"{stem}.IDX"):
            places.append(f"{stem}.IDX")
    elif os.path.exists(name) and not any(map(os.path.exists, (places[0], f"{stem}.rec"))):
        places.append(f"{stem}.idx")
    target = os.path.realpath(name) if os.path.islink(name) else None
    linked = index_places(target) if target and not os.path.islink(target) else []
    return [*filter(os.path.lexists, dict.fromkeys(places)), *linked]


def find_index(path: StrPath) -> str | None:
    """The index that a reader takes."""
    usual = index_path(path)
    return usual if os.path.lexists(usual) else next(iter(index_places(path)), None)


def refuse_same(source: StrPath, target: StrPath) -> None:
    """Refuse a result that would take the place of its own source."""
    if os.path.exists(target) and os.path.samefile(source, target):
        raise ValueError(f"{os.fspath(target)} is the source itself; name a new file")


def _is_one_entry(first: str, second: str) -> bool:
    """Whether two spellings name one entry of a folder, as they do where letter case is ignored."""
    if not (os.path.lexists(first) and os.path.lexists(second)):
        return False
    entries = os.listdir(os.path.dirname(first) or os.curdir)
    return not (os.path.basename(first) in entries and os.path.basename(second) in entries)


def _is_rec(name: str) -> bool:
    return name.lower().endswith(".rec")
