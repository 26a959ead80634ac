"""What members' names mean, in any archive: where links lead, and which are litter."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError

MAX_LINK_DEPTH = 40

_LITTER = re.compile(r"(^|/)(__MACOSX/|\._[^/]*$|\.DS_Store$)")


class Link(NamedTuple):
    """A member that stands for another."""

    target: str
    is_hard: bool
    """A hard link names an earlier member; a symbolic one is relative to its own folder."""


class Files(NamedTuple):
    """The members that are data."""

    names: list[str]
    rows: NDArray[np.intp]
    """Of each among all members."""
    targets: NDArray[np.intp]
    """The row that holds its content, which is its own unless it is a link."""
    broken_links: list[str]
    """Left out, since they lead to no file inside the archive."""


def files_among(names: list[str], links: dict[int, Link]) -> Files:
    """Follow the links, which are given by row, and leave out what macOS adds to an archive."""
    targets = np.arange(len(names))
    if links:
        targets[list(links)] = _follow(names, links)
    are_data = np.ones(len(names), bool)
    joined = "\0".join(names)
    if any(sign in joined for sign in ("._", "__MACOSX", ".DS_Store")):
        are_data[:] = [not _LITTER.search(name) for name in names]
    broken = [names[row] for row in np.flatnonzero(are_data & (targets < 0))]
    rows = np.flatnonzero(are_data & (targets >= 0))
    kept = names if len(rows) == len(names) else [names[row] for row in rows.tolist()]
    return Files(kept, rows, targets[rows], broken)


def _follow(names: Sequence[str], links: dict[int, Link]) -> list[int]:
    """The row of the file that each link ends at, or -1."""
    row_of: dict[str, int] = {}
    steps = {}
    for row, name in enumerate(map(posixpath.normpath, names)):
        if row in links and links[row].is_hard:
            steps[row] = row_of.get(posixpath.normpath(links[row].target), -1)
        row_of[name] = row
    for row, (target, is_hard) in links.items():
        if not is_hard:
            path = posixpath.join(posixpath.dirname(names[row]), target)
            steps[row] = row_of.get(posixpath.normpath(path), -1)

    def end_of(row: int) -> int:
        for _ in range(MAX_LINK_DEPTH):
            if (row := steps[row]) not in steps:
                return row
        return -1

    return list(map(end_of, links))


def link_problems(path: str, broken_links: Sequence[str]) -> list[FormatError]:
    """What `check` says of links that were left out."""
    if not broken_links:
        return []
    problem = (
        f"{len(broken_links):,} links lead to no file inside the archive and are left out, "
        f"such as {broken_links[0]!r}"
    )
    return [FormatError(problem, path=path, hint="`tar --dereference` stores the files instead")]
