"""Where the index of a `.rec` file lies."""

import os

from laymap.storage import StrPath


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
