"""Options that several commands share."""

import inspect
import os
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from laymap.errors import printable

_TRUTHS = dict.fromkeys(("", "true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)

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
