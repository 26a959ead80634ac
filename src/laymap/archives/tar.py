"""The files in a tar archive: V7, ustar, GNU and pax, alone or joined end to end."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.archives.names import Link, files_among
from laymap.archives.tar_headers import Numbers, Run, is_header, runs, strings, types
from laymap.archives.tar_layout import BLOCK, POSIX_MAGIC
from laymap.errors import FormatError, TruncatedError, error_context
from laymap.storage import Source

_HARD_LINK = ord("1")
_IS_FILE, _IS_LINK, _IS_PARTIAL = types(b"0\x007"), types(b"12"), types(b"SM")


class Members(NamedTuple):
    """The files of an archive in order, as columns. A link has its target's offset and size."""

    names: list[str]
    offsets: Numbers
    sizes: Numbers
    extents: Numbers
    """The start and the stop of each member's own data, of which a link has none."""
    are_symbolic: NDArray[np.bool_]
    broken_links: list[str]


def members(file: Source, start: int = 0, stop: int | None = None) -> Members:
    """List the files of a tar archive, without folders, devices and what macOS adds.

    Args:
        file: The archive, or a file that holds it.
        start: Where the archive starts.
        stop: Where it ends; by default, with the file.

    Raises:
        FormatError: The archive is damaged or cut short, or holds a sparse file.
    """
    names: list[str] = []
    links: dict[int, Link] = {}
    parts = [np.empty((0, 2), np.int64)]
    with error_context(path=file.path):
        _refuse_other_kinds(file.read(start, BLOCK))
        for run in _placed(runs(file, start, file.size if stop is None else stop), names):
            own, flags = _names(run), run.headers["typeflag"]
            _refuse_partial_files(run, own)
            are_kept = _IS_FILE[flags] | _IS_LINK[flags]
            if "/\0" in "\0".join([*own, ""]):  # V7 has no type for folders.
                are_kept &= [not name.endswith("/") for name in own]
            rows = np.flatnonzero(are_kept)
            places = np.flatnonzero(_IS_LINK[flags[rows]])
            links.update(
                zip((places + len(names)).tolist(), _links(run, rows[places]), strict=True)
            )
            names += own if len(rows) == len(own) else [own[row] for row in rows.tolist()]
            parts.append(np.stack([run.offsets, run.offsets + run.sizes], axis=1)[rows])
    extents, files = np.concatenate(parts), files_among(names, links)
    starts, stops = extents[files.targets].T
    are_symbolic = np.zeros(len(names), bool)
    are_symbolic[[row for row, link in links.items() if not link.is_hard]] = True
    own_columns = extents[files.rows], are_symbolic[files.rows]
    return Members(files.names, starts, stops - starts, *own_columns, files.broken_links)


def starts_archive(head: bytes) -> bool:
    """Whether a file's first block is a tar archive's, sound or damaged."""
    return head[257:262] == POSIX_MAGIC[:5] or is_header(head)


def _placed(found: Iterator[Run], names: list[str]) -> Iterator[Run]:
    """Add the last of `names` to an error, since a damaged header cannot give its own."""
    try:
        yield from found
    except FormatError as error:
        place = f"the header after {names[-1]!r}" if names else "the first header"
        error.field = error.field or place
        raise


def _refuse_other_kinds(head: bytes) -> None:
    if starts_archive(head) or head == bytes(BLOCK):
        return
    if head.startswith(b"PK\3\4"):
        raise FormatError("it is a zip file, not a tar file", hint="open it with archive.open")
    if len(head) < BLOCK:
        found = f"{len(head)} bytes"
        raise TruncatedError(expected="a tar header", found=found, hint="is the file cut short?")
    raise FormatError("it does not start with a tar header", hint="is this another format?")


def _names(run: Run) -> list[str]:
    names, headers = strings(run.headers["name"]), run.headers
    rows = np.flatnonzero(headers["prefix"][:, 0])
    rows = rows[(headers["magic"][rows] == list(POSIX_MAGIC)).all(axis=1)]
    for row, prefix in zip(rows.tolist(), strings(headers["prefix"][rows]), strict=True):
        names[row] = f"{prefix}/{names[row]}"
    for row, keywords in run.keywords.items():
        names[row] = keywords.get("GNU.sparse.name") or keywords.get("path", names[row])
    return names


def _links(run: Run, rows: Numbers) -> list[Link]:
    are_hard = (run.headers["typeflag"][rows] == _HARD_LINK).tolist()
    columns = zip(rows.tolist(), strings(run.headers["linkname"][rows]), are_hard, strict=True)
    return [
        Link(run.keywords.get(row, {}).get("linkpath", target), is_hard)
        for row, target, is_hard in columns
    ]


def _refuse_partial_files(run: Run, names: list[str]) -> None:
    rows = np.flatnonzero(_IS_PARTIAL[run.headers["typeflag"]]).tolist()
    rows += [row for row, keywords in run.keywords.items() if "GNU.sparse." in "".join(keywords)]
    if rows:
        raise FormatError(
            "it is stored as a sparse file or across volumes, so its bytes do not lie together",
            field=f"member {names[min(rows)]!r}",
            offset=int(run.offsets[min(rows)]),
            hint="unpack the archive, and pack it again without --sparse or --multi-volume",
        )
