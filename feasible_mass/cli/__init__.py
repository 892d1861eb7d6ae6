"""The `feasible-mass` command. A subcommand imports torch only once it needs a model."""

import argparse
import io
import os
import re
import sys
import time
from importlib import import_module
from typing import NoReturn

from feasible_mass.cli.flags import keep_other_keys
from feasible_mass.core import processes
from feasible_mass.core.errors import InputError, is_out_of_memory, notices_on_stderr

_NAMES = ["train", "compare", "score", "report", "study", "explore", "serve", "push", "export"]
_NAMES += ["prepare", "check", "draft", "label", "review", "convert", "mix"]
_COMMANDS = {name: import_module(f"{__name__}.{name}") for name in _NAMES}
# In seconds. If the first process has the same error, the launcher ends the others by then.
_WAIT_FOR_THE_FIRST_PROCESS = 15
_OUT_OF_MEMORY = (
    "out of memory. To decode, lower --decode_batch_tokens. To train, lower "
    "--per_device_train_batch_size, or pass --activation_checkpointing. A model that does not "
    "fit at all may fit with --load_in_4bit."
)


def main(argv: list[str] | None = None) -> int:
    # torch reads this as it loads. On a busy machine, spinning threads starve the working ones.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", str(int(not sys.stderr.isatty())))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    try:
        with notices_on_stderr():
            flags = _read_flags(argv)
            return _COMMANDS[flags.command].run(flags) or 0
    except (InputError, OSError) as error:
        if processes.rank_on_machine() > 0:
            time.sleep(_WAIT_FOR_THE_FIRST_PROCESS)
        print(f"error: {error}", file=sys.stderr)
        return 2
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        print(f"error: {_OUT_OF_MEMORY}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(
            f"{message.removeprefix('argument ').rstrip('.')}. See {self.prog} --help."
        )


def _read_flags(argv: list[str] | None) -> argparse.Namespace:
    about = "Fine-tune small models to call tools, and measure what a grammar adds."
    parser = _Parser(prog="feasible-mass", description=about)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        about = command.__doc__ or ""
        own = subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_arguments(own)
        if name not in ("push", "explore", "serve"):  # these replace no file
            own.add_argument("--overwrite", action="store_true", help="replace earlier output")
    flags, others = parser.parse_known_args(argv)
    for flag in (word.partition("=")[0] for word in others if word.startswith("--")):
        if re.fullmatch(r"--(hub.|hf.)?token", flag):
            raise InputError(
                "a token is not taken as a flag. Set HF_TOKEN, or run `hf auth login`."
            )
        if "-" in flag[2:]:
            spelled = flag[2:].replace("-", "_")
            raise InputError(f"flags have underscores. Write {flag} as --{spelled}.")
    if others and "takes_any_key" not in flags:
        subparsers.choices[flags.command].error(f"unrecognized arguments: {' '.join(others)}")
    keep_other_keys(flags, others)
    return flags
