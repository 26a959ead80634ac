"""The `laymap` command: one module for each subcommand, presentation only."""

import importlib
import sys

COMMANDS = ("info", "check", "convert", "bench", "index", "repair", "pack", "extract", "cache")


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and exit with 0, 1 for bad data or 2 for bad usage."""
    import typer

    from laymap.errors import LaymapError, printable

    arguments = sys.argv[1:] if arguments is None else arguments
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help="Open model and dataset files in place.")(lambda: None)
    # Loading only the command that runs keeps start-up short.
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"laymap.cli.{name}"), name))
    try:
        app(arguments, prog_name="laymap")
    except (LaymapError, OSError) as error:
        named = isinstance(error, OSError) and error.filename is not None
        message = (
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and named
            else str(error)
        )
        print(f"laymap: {printable(message)}", file=sys.stderr)
        sys.exit(1)
