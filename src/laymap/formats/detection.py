"""Opening and checking a path of any format."""

import os
import pkgutil
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, overload

from laymap.errors import FormatError, LaymapError, refuse_placeholder
from laymap.formats.table import FORMATS, HEAD_BYTES, RECORD_SET, Format, Probe
from laymap.layout import load
from laymap.storage import File, Source, StrPath

T = TypeVar("T")

_HINTS = {
    rb"\xff\xfe|\xfe\xff": "it is UTF-16 text; save it as UTF-8",
    rb"\Z": "it is empty",
    rb"(\xef\xbb\xbf)?[^\t\n]+\t\d+\s": "if it is a RecordIO index, open the .rec file beside it",
}
_DEFAULT_HINT = (
    "a file with no header needs its description: the INI of NNTrainer weights, "
    "timl.open_states, or layout="
)


def detect(
    path: StrPath | Sequence[StrPath], *, writable: bool = False
) -> tuple[Format, StrPath | Sequence[StrPath]]:
    """Find a path's format. Also returns what to open, since a pipe can be read only once."""
    if not isinstance(path, str | os.PathLike):
        return RECORD_SET, path
    name = os.fspath(path)
    if not os.path.exists(name) and re.search(r"[;*?[]", name):
        return RECORD_SET, path
    if os.path.isdir(name):
        probe = Probe(name, 0, b"", is_folder=True)
    else:
        file: File | Source = path if isinstance(path, Source) else File(name)
        if isinstance(file, File) and not file.stamp.regular:
            path = file = Source.of(file, writable=writable)
        size = file.stamp.size
        probe = Probe(name, size, file.read(0, min(size, HEAD_BYTES)), is_folder=False)
    refuse_placeholder(name, probe.head)
    for candidate in FORMATS:
        if candidate.recognises(probe):
            return candidate, path
    if probe.is_folder:
        raise FormatError("the folder holds no Sphinx model, .rec or .safetensors file", path=name)
    hint = next(
        (hint for sign, hint in _HINTS.items() if re.match(sign, probe.head)), _DEFAULT_HINT
    )
    raise FormatError("not a format that laymap knows", path=name, hint=hint)


def function_named(name: str) -> Callable[..., Any]:
    """Import a function that the table names."""
    return cast(Callable[..., Any], pkgutil.resolve_name(f"laymap.formats.{name}"))


@overload
def open(
    path: StrPath, *, layout: type[T], mmap: bool = True, writable: bool = False, **options: Any
) -> T: ...
@overload
def open(
    path: StrPath | Sequence[StrPath], *, mmap: bool = True, writable: bool = False, **options: Any
) -> Any: ...
def open(
    path: Any,
    *,
    layout: type | None = None,
    mmap: bool = True,
    writable: bool = False,
    **options: Any,
) -> Any:
    """Open a file or a folder in place, as the format that its content shows or as `layout`.

    `mmap=False` reads instead of mapping. `writable=True` gives private copy-on-write pages; the
    file never changes. Other options go to the format's opener, or to the layout's `given` fields.
    """
    if layout is not None:
        return load(path, layout, mmap=mmap, writable=writable, **options)
    found, path = detect(path, writable=writable)
    return function_named(found.opener)(path, mmap=mmap, writable=writable, **options)


def check(
    path: StrPath | Sequence[StrPath], *, layout: type | None = None, **options: Any
) -> list[str]:
    """Verify a file or a folder in depth and list its problems; a sound one has none."""
    problems: list[str] = []
    try:
        if layout is not None:
            opened: Any = load(cast(StrPath, path), layout, **options)
            found_problems = opened.problems() if hasattr(opened, "problems") else ()
        else:
            found, path = detect(path)
            if found.checker:
                found_problems = function_named(found.checker)(path, **options)
            else:
                found_problems = function_named(found.opener)(path, **options).problems()
        problems.extend(map(str, found_problems))
    except LaymapError as error:
        problems.append(str(error))
    return problems
