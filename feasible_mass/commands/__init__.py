"""The `feasible-mass` command. A subcommand imports torch only once it needs a model."""

import argparse
import io
import sys

from feasible_mass.commands import check, compare, convert, draft, prepare, score, train
from feasible_mass.errors import InputError, forget_notices, notice

_COMMANDS = {
    "train": train,
    "compare": compare,
    "score": score,
    "prepare": prepare,
    "check": check,
    "draft": draft,
    "convert": convert,
}
_TAKE_CONFIG_KEYS = ("train", "compare", "check")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="feasible-mass",
        description="Fine-tune small models to call tools, and measure what a grammar adds.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        about = command.__doc__
        subparser = subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_arguments(subparser)
        subparser.add_argument("--overwrite", action="store_true", help="replace earlier output")
    arguments, config_flags = parser.parse_known_args(argv)
    arguments.config_flags = config_flags
    if arguments.config_flags and arguments.command not in _TAKE_CONFIG_KEYS:
        parser.error(f"unrecognized arguments: {' '.join(arguments.config_flags)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    forget_notices()
    try:
        _COMMANDS[arguments.command].run(arguments)
    except (InputError, OSError) as error:
        notice(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
