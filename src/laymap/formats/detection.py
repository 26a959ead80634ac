"""Finding the format of a file, a folder, a list or a glob."""

import contextlib
import glob
import os
import re
import string
from collections.abc import Sequence

from laymap.errors import FormatError, refuse_placeholder
from laymap.formats import foreign
from laymap.formats.probe import Probe
from laymap.formats.registry import Format, format_named, formats
from laymap.records.paths import Paths, expand
from laymap.storage import Source, StrPath
from laymap.storage.scratch import compression_of, refuse_compressed

_SIDECARS = (".idx", ".lst", ".index", ".tfindex")
_PROBED_FILES = 8
_HINTS = {
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text; save it as UTF-8",
    rb"\Z": "it is empty",
    rb"\x80[\2-\5]": "it looks like a Python pickle, and laymap runs none",
}
_DEFAULT_HINT = (
    "a file with no header needs its description: format=, the INI of NNTrainer weights, "
    "timl.open_states, or layout="
)


def detect(
    paths: Paths, name: str | None = None, *, writable: bool = False
) -> tuple[Format, Paths]:
    """Find a format, unless it has a `name`, and what to open: a pipe is read only once."""
    if name is not None:
        return format_named(name), paths
    if isinstance(paths, str | os.PathLike) and (
        isinstance(paths, Source) or os.path.exists(paths)
    ):
        if os.path.isdir(paths):
            return _of_folder(os.fspath(paths)), paths
        file = Source.positioned(paths, writable=writable)
        return _of_file(os.fspath(paths), file), paths if file.stamp.regular else file
    files = _listed(paths)
    if any(map(_is_pipe, files[:_PROBED_FILES])):
        paths = files = [
            Source.positioned(f, writable=writable) if _is_pipe(f) else f for f in files
        ]
    found = _of_folder(os.fspath(files[0])) if os.path.isdir(files[0]) else _of_first(files)
    if not found.joins_files and len(files) > 1:
        raise FormatError(
            f"it is {_title(found)}, and its {len(files):,} files are no one set",
            path=files[0],
            hint="name one file, or the folder or the index of a model's shards",
        )
    _require_one_format(found, files)
    return found, paths if found.joins_files else files[0]


def _require_one_format(found: Format, files: Sequence[StrPath]) -> None:
    """Look at one file of each suffix, as some openers would take any bytes for records."""
    by_suffix = {os.path.splitext(path)[1].strip(string.digits): path for path in reversed(files)}
    for path in list(by_suffix.values())[:_PROBED_FILES] if len(by_suffix) > 1 else ():
        if not os.path.isfile(path) or not (file := Source.positioned(path)).size:
            continue
        other = _ranked(Probe(os.fspath(path), file))
        if other is not None and (not isinstance(other, Format) or other.name != found.name):
            raise FormatError(
                f"it is {_title(other)}, and other files of the set are {_title(found)}",
                path=path,
                hint="name files of one format; laymap.concat joins opened sets of several",
            )


def _title(found: Format | foreign.Foreign) -> str:
    return found.title or found.name if isinstance(found, Format) else found.kind


def _listed(paths: Paths) -> list[StrPath]:
    """The files and folders that a list or a pattern names; a folder is not looked into yet."""
    return expand(paths, (), _SIDECARS, keep_folders=True)


def _is_pipe(path: StrPath) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _of_first(files: Sequence[StrPath]) -> Format:
    """The format of the first file that has one; an empty shard tells nothing."""
    for path in files[:_PROBED_FILES]:
        if (file := Source.positioned(path)).size:
            break
    return _of_file(os.fspath(path), file)


def _of_folder(folder: str) -> Format:
    known = formats()
    for format in known:
        if any(glob.glob(pattern, root_dir=folder) for pattern in format.folder):
            return format
    names = sorted(name for name in os.listdir(folder) if name[0] != ".")
    for format in known:
        own = [
            os.path.join(folder, name) for name in names if name.lower().endswith(format.suffixes)
        ]
        if own and (format.joins_files or format.opens_folders):
            with contextlib.suppress(IsADirectoryError):
                found = _of_first(own)  # Formats may share a suffix, so the content decides.
                return found if found.joins_files or found.opens_folders else format
    if shards := [name for name in names if re.search(r"-\d+-of-\d+$", name)]:
        return _of_first([os.path.join(folder, name) for name in shards])
    if glob.glob("*/mdef", root_dir=folder):  # Its opener says which subfolder to open.
        return format_named("sphinx-model")
    raise FormatError(
        "the folder holds no model and no record files that laymap knows",
        path=folder,
        hint=f"name a file or a glob; it holds {', '.join(names[:5]) or 'nothing'}",
    )


def _of_file(path: str, file: Source) -> Format:
    probe = Probe(path, file)
    refuse_placeholder(path, probe.head)
    found = foreign.by_own_suffix(probe) or _ranked(probe, magic_only=True)
    if found is None and compression_of(probe.head):
        found = _ranked(probe.unpacked())
        if not (isinstance(found, Format) and found.decompresses):
            refuse_compressed(file, found and _title(found))
    found = found or _ranked(probe)
    if isinstance(found, Format):
        return found
    if found is not None:
        raise FormatError(
            f"it is {found.kind}, which laymap does not read", path=path, hint=found.hint
        )
    hint = next((hint for sign, hint in _HINTS.items() if probe.starts(sign)), _DEFAULT_HINT)
    raise FormatError("not a format that laymap knows", path=path, hint=hint)


def _ranked(probe: Probe, *, magic_only: bool = False) -> Format | foreign.Foreign | None:
    """The best match: magic outranks a suffix, which outranks a weak sign."""
    known = formats()
    found = next((f for f in known if f.magic and f.magic(probe)), None) or foreign.by_magic(probe)
    if found or magic_only:
        return found
    return (
        next((format for format in known if probe.named(*format.suffixes)), None)
        or foreign.by_suffix(probe)
        or foreign.by_weak_sign(probe)
        or next((format for format in known if format.weak and format.weak(probe)), None)
    )
