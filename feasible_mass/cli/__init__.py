"""The `feasible-mass` command. A subcommand imports torch only once it needs a model."""

import argparse
import io
import os
import re
import sys
import time
from importlib import import_module

from feasible_mass.core import processes
from feasible_mass.core.errors import InputError, is_out_of_memory
from feasible_mass.core.notices import notices_on_stderr

_NAMES = ["train", "compare", "score", "report", "study", "explore", "serve", "push", "export"]
_NAMES += ["prepare", "check", "draft", "label", "convert", "mix"]
_COMMANDS = {name: import_module(f"{__name__}.{name}") for name in _NAMES}
_TAKE_CONFIG_KEYS = ("train", "compare", "study", "check")
# In seconds. Where the first process has the same error, its launcher ends the others in that time.
_FIRST_PROCESS_SPEAKS = 15
_OUT_OF_MEMORY = (
    "out of memory. To decode, lower --decode_batch_tokens. To train, lower "
    "--per_device_train_batch_size, or pass --activation_checkpointing. A model that does not "
    "fit at all may with --load_in_4bit."
)


def main(argv: list[str] | None = None) -> int:
    # Read when torch loads. A thread that spins while it waits starves the one that it waits for,
    # as soon as another process is busy.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", str(int(not sys.stderr.isatty())))
    parser = argparse.ArgumentParser(
        prog="feasible-mass",
        description="Fine-tune small models to call tools, and measure what a grammar adds.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        about = command.__doc__
        subparser = subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_arguments(subparser)
        if name not in ("push", "explore", "serve"):  # the Hub keeps every commit
            subparser.add_argument(
                "--overwrite", action="store_true", help="replace earlier output"
            )
    arguments, config_flags = parser.parse_known_args(argv)
    arguments.config_flags = config_flags
    if arguments.config_flags and arguments.command not in _TAKE_CONFIG_KEYS:
        if any(re.match(r"--(hub.|hf.)?token", flag) for flag in config_flags):
            parser.error("a token is not taken as a flag. Set HF_TOKEN, or run `hf auth login`.")
        parser.error(f"unrecognized arguments: {' '.join(arguments.config_flags)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    try:
        with notices_on_stderr():
            return _COMMANDS[arguments.command].run(arguments) or 0
    except (InputError, OSError) as error:
        if processes.rank_on_machine() > 0:
            time.sleep(_FIRST_PROCESS_SPEAKS)
        print(f"error: {error}", file=sys.stderr)
        return 2
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        print(f"error: {_OUT_OF_MEMORY}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
