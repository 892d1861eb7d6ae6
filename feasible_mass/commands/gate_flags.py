"""The flags that make `compare` or `score` a gate."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from feasible_mass.commands.shared import number_or_nan
from feasible_mass.errors import InputError

if TYPE_CHECKING:
    from feasible_mass.scoring.evaluation_set import EvaluationSet
    from feasible_mass.scoring.gate import Gate

REGRESSION = 3  # the exit code: 1 is a crash, and 2 is bad input


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("gate", f"A failed check exits with {REGRESSION}.").add_argument
    about = "as 0.8 or 80%%; overall, and where a call is due"
    add("--min_accuracy", "--min-accuracy", type=_rate, metavar="RATE", help=about)
    add("--min_validity", "--min-validity", type=_rate, metavar="RATE")
    add("--max_tax", "--max-tax", type=_nats, metavar="NATS", help="an output, on average")
    about = "of the turns where a call is due"
    add("--max_missed_calls", "--max-missed-calls", type=_rate, metavar="RATE", help=about)
    about = "of the turns where none is"
    add("--max_false_calls", "--max-false-calls", type=_rate, metavar="RATE", help=about)
    add("--baseline", type=Path, metavar="DIR", help="an earlier run on the same data")
    add("--max_drop", "--max-drop", type=_rate, metavar="RATE", help="below it (default: 0)")
    add("--gate_model", "--gate-model", metavar="MODEL", help="default: the last")
    add("--gate_decoding", "--gate-decoding", metavar="DECODING", help="default: constrained")


def _rate(text: str) -> float:
    rate = number_or_nan(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= rate <= 1:
        raise argparse.ArgumentTypeError(f"{text} is no rate. Write it as 0.8, or as 80%.")
    return rate


def _nats(text: str) -> float:
    if not 0 <= (nats := number_or_nan(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is no tax. Write a number of nats, such as 0.5.")
    return nats


def gate_of(
    arguments: argparse.Namespace, sets: list["EvaluationSet"], cells: dict[tuple[str, str], bool]
) -> "Gate | None":
    """`cells` says of each model and decoding whether it has a tax."""
    from feasible_mass.report.baseline import read_baseline
    from feasible_mass.scoring.gate import UPPER_LIMITS, Cell, Gate, gated_cell

    given = {"accuracy": arguments.min_accuracy, "validity": arguments.min_validity}
    given |= {key: vars(arguments)[f"max_{key}"] for key in UPPER_LIMITS}
    limits = {key: limit for key, limit in given.items() if limit is not None}
    if arguments.max_drop is not None and not arguments.baseline:
        raise InputError("--max_drop has nothing to compare with. Pass --baseline.")
    if not limits and not arguments.baseline:
        if arguments.gate_model or arguments.gate_decoding:
            raise InputError("the gate has nothing to check. Pass a threshold, or --baseline.")
        return None
    cell = gated_cell(
        [Cell(*each) for each in cells], arguments.gate_model, arguments.gate_decoding
    )
    if "tax" in limits and not cells[cell]:
        raise InputError(f"{' '.join(cell)} has no `log_z`, and so no tax. Leave --max_tax out.")
    for data in sets:
        if "accuracy" in limits and not any(example.has_reference for example in data.examples):
            raise InputError(f"{data.source} has no references. Leave --min_accuracy out.")
    turns = [e for data in sets for e in data.examples if e.has_reference and not e.form]
    for metric, is_call, due in (
        ("missed_calls", True, "a call"),
        ("false_calls", False, "a reply"),
    ):
        if metric in limits and not any((each.kind == "call") == is_call for each in turns):
            raise InputError(f"no example that is scored is due {due}. Leave --max_{metric} out.")
    earlier = None
    if arguments.baseline:
        earlier = read_baseline(arguments.baseline, sets, arguments.out).against(cell)
    return Gate(cell, limits, earlier, arguments.max_drop or 0.0)
