"""Options that several commands share."""

import inspect
import json
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from laymap.errors import printable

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


def keywords(pairs: list[str] | None, function: Callable[..., Any], **given: Any) -> dict[str, Any]:
    """Turn NAME=VALUE pairs, and those of `given` that are set, into keywords for `function`."""
    chosen = {name: value for name, value in given.items() if value is not None}
    for pair in pairs or ():
        name, has_value, text = pair.partition("=")
        chosen[name.replace("-", "_")] = _value_of(text) if has_value else True
    _, *known = inspect.signature(function).parameters
    for name in chosen.keys() - known:
        raise typer.BadParameter(f"this format has no option {name!r}; it has {', '.join(known)}")
    return chosen


def _value_of(text: str) -> Any:
    if text in ("int", "str"):
        return int if text == "int" else str
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def refuse_overwrite(force: bool, *targets: str | os.PathLike[str]) -> None:
    """Stop with a usage error if a target exists, other than as an empty folder."""
    for target in targets:
        is_empty_folder = os.path.isdir(target) and not os.listdir(target)
        if os.path.lexists(target) and not is_empty_folder and not force:
            typer.echo(
                f"laymap: {printable(os.fspath(target))} exists; --force replaces it", err=True
            )
            raise typer.Exit(2)


def refuse_same(source: os.PathLike[str], target: os.PathLike[str]) -> None:
    """Stop with a usage error if the result would take the place of its own source."""
    if os.path.exists(target) and os.path.samefile(source, target):
        raise typer.BadParameter("the target is the source itself; name a new file")
