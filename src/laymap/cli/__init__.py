"""The `laymap` command: one module for each subcommand, presentation only."""

import importlib
import sys

from laymap.errors import LaymapError, printable

COMMANDS = (
    *("info", "get", "check", "diff", "convert", "prefetch", "bench"),
    *("index", "repair", "pack", "extract", "cache"),
)


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and exit with 0, 1 for bad data or 2 for bad usage."""
    import typer

    arguments = sys.argv[1:] if arguments is None else arguments

    def print_version(wanted: bool) -> None:
        if wanted:
            print(f"laymap {importlib.import_module('importlib.metadata').version('laymap')}")
            raise typer.Exit

    def options(
        version: bool = typer.Option(
            False, "--version", callback=print_version, help="Print the version."
        ),
    ) -> None:
        """Open model and dataset files in place."""

    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(options)
    # Loading only the command that runs keeps start-up short.
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"laymap.cli.{name}"), name))
    try:
        app(arguments, prog_name="laymap")
    except LaymapError as error:
        _stop(1, str(error))
    except OSError as error:
        _stop(1, f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ValueError as error:  # Bad data is a LaymapError, so this is a bad option.
        _stop(2, str(error))


def _stop(code: int, message: str) -> None:
    print(f"laymap: {printable(message)}", file=sys.stderr)
    sys.exit(code)
