"""The flags that make `compare` or `score` a gate."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from feasible_mass.cli.shared import number_or_nan, rate

if TYPE_CHECKING:
    from feasible_mass.evaluate.runs.gate_options import GateOptions

REGRESSION = 3  # the exit code: 1 is a crash, and 2 is bad input


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("gate", f"A failed check exits with {REGRESSION}.").add_argument
    about = "as 0.8 or 80%%; overall, and where a call is due"
    add("--min_accuracy", "--min-accuracy", type=rate, metavar="RATE", help=about)
    add("--min_validity", "--min-validity", type=rate, metavar="RATE")
    add("--max_tax", "--max-tax", type=_nats, metavar="NATS", help="an output, on average")
    about = "of the turns where a call is due"
    add("--max_missed_calls", "--max-missed-calls", type=rate, metavar="RATE", help=about)
    about = "of the turns where none is"
    add("--max_false_calls", "--max-false-calls", type=rate, metavar="RATE", help=about)
    add("--baseline", type=Path, metavar="DIR", help="an earlier run on the same data")
    add("--max_drop", "--max-drop", type=rate, metavar="RATE", help="below it (default: 0)")
    add("--gate_model", "--gate-model", metavar="MODEL", help="default: the last")
    add(
        "--gate_decoding",
        "--gate-decoding",
        metavar="DECODING",
        help="default: grounded, or else constrained",
    )


def _nats(text: str) -> float:
    if not 0 <= (nats := number_or_nan(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is no tax. Write a number of nats, such as 0.5.")
    return nats


def gate_options(flags: argparse.Namespace) -> "GateOptions":
    from feasible_mass.evaluate.runs.gate_options import GateOptions

    given = {"accuracy": flags.min_accuracy, "validity": flags.min_validity, "tax": flags.max_tax}
    given |= {"missed_calls": flags.max_missed_calls, "false_calls": flags.max_false_calls}
    limits = {key: limit for key, limit in given.items() if limit is not None}
    return GateOptions(
        limits, flags.baseline, flags.max_drop, flags.gate_model, flags.gate_decoding
    )
