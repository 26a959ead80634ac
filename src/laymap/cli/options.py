"""Options that several commands share."""

import contextlib
import functools
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from laymap.errors import LaymapError, printable

if TYPE_CHECKING:
    from laymap.formats.registry import Format

_TRUTHS = dict.fromkeys(("", "true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)

PathsArgument = Annotated[
    list[str], typer.Argument(help="A file or a folder; or the shards of one set, or a glob.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Force = Annotated[bool, typer.Option("--force", help="Replace what exists already.")]
OpenerOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        "-o",
        metavar="NAME=VALUE",
        help="A keyword for the format's opener, such as allow_extra=true or weights=FILE.",
    ),
]
FormatName = Annotated[
    str | None, typer.Option("--format", help="The format's name, in place of detection.")
]
LayoutName = Annotated[
    str | None,
    typer.Option(
        "--layout", metavar="MODULE:CLASS", help="Read it as a @layout class of your own."
    ),
]
AsRecords = Annotated[
    bool, typer.Option("--records", help="With --layout: the file holds many frames of it.")
]


class Target(NamedTuple):
    """What a command works on, once its options are understood."""

    format: "Format"
    path: Any
    options: dict[str, Any]

    @property
    def title(self) -> str:
        return self.format.title or self.format.name

    def open(self) -> Any:
        return self.format.open(self.path, **self.options)


def target_of(
    path: str | list[str],
    pairs: list[str] | None,
    format: str | None = None,
    layout: str | None = None,
    as_records: bool = False,
) -> Target:
    """Find a path's format, and turn NAME=VALUE pairs into its opener's keywords."""
    from laymap.formats.detection import detect

    if layout is None:
        if as_records:
            raise typer.BadParameter("--records needs --layout")
        found, target = detect(path, format)
        return Target(found, target, keywords(pairs, found.open))
    from laymap.formats.opening import open as open_file
    from laymap.formats.registry import Format
    from laymap.records import open_records

    if isinstance(path, list) and not as_records:
        raise typer.BadParameter("--layout reads one file; with --records it joins several")
    if format is not None:
        raise typer.BadParameter("give --format or --layout, not both")
    cls = _layout_named(layout)
    opener = functools.partial(open_records if as_records else open_file, layout=cls)
    given = {name: _literal(text) for name, _, text in (p.partition("=") for p in pairs or ())}
    return Target(Format(layout, opener), path, given)


def inputs_of(paths: list[str], format: str | None, layout: str | None) -> list[str | list[str]]:
    """What several paths stand for: one record set, or a model each."""
    from laymap.formats.detection import detect

    is_one_set = len(paths) > 1
    if is_one_set and layout is None and (os.path.isfile(paths[0]) or os.path.isdir(paths[0])):
        with contextlib.suppress(LaymapError):  # The command meets it again, and reports it.
            is_one_set = detect(paths[0], format)[0].joins_files
    return [paths] if is_one_set else [*paths]


def _layout_named(name: str) -> type:
    from laymap.layout.declaration import is_layout

    sys.path.append(os.getcwd())  # As with `python -m`, the user's module may lie here.
    try:
        cls = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise typer.BadParameter(f"--layout {name}: {error}") from None
    if not is_layout(cls):
        raise typer.BadParameter(f"--layout {name}: it is no @layout class")
    return cls  # type: ignore[no-any-return]


def _literal(text: str) -> Any:
    """A layout's `given` fields have no types to go by."""
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    return _TRUTHS.get(text.lower(), text)


def keywords(pairs: list[str] | None, function: Callable[..., Any], **given: Any) -> dict[str, Any]:
    """Turn NAME=VALUE pairs, and those of `given` that are set, into keywords for `function`."""
    _, *known = inspect.signature(function).parameters.values()
    types = {parameter.name: str(parameter.annotation) for parameter in known}
    typed = dict(pair.partition("=")[::2] for pair in pairs or ())
    typed = {name.replace("-", "_"): text for name, text in typed.items()}
    chosen = {name: value for name, value in given.items() if value is not None}
    for name in (typed | chosen).keys() - types.keys():
        raise typer.BadParameter(f"this format has no option {name!r}; it has {', '.join(types)}")
    return chosen | {name: _value_of(name, text, types[name]) for name, text in typed.items()}


def _value_of(name: str, text: str, annotation: str) -> Any:
    """Read a value as the first type in its parameter's annotation that it can be."""
    takes, word = set(re.findall(r"\w+", annotation)), text.lower()
    if "bool" in takes and word in _TRUTHS:
        return _TRUTHS[word]
    if "type" in takes:
        if word in ("int", "str"):
            return int if word == "int" else str
    elif {"Sequence", "int"} <= takes and re.fullmatch(r"[\[(]?\d+([,x ]+\d+)*,?[\])]?", text):
        return tuple(map(int, re.findall(r"\d+", text)))
    elif "int" in takes and text.isdecimal():
        return int(text)
    elif takes & {"str", "Literal"} and not takes & {"Mapping", "Callable"}:
        return text
    raise typer.BadParameter(f"{name} cannot be {text!r}")


def refuse_overwrite(force: bool, *targets: str | os.PathLike[str]) -> None:
    """Stop with a usage error if a target exists, other than as an empty folder."""
    for target in targets:
        is_empty_folder = os.path.isdir(target) and not os.listdir(target)
        if os.path.lexists(target) and not is_empty_folder and not force:
            typer.echo(
                f"laymap: {printable(os.fspath(target))} exists; --force replaces it", err=True
            )
            raise typer.Exit(2)
