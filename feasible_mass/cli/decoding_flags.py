"""The flags that choose how `compare` decodes."""

import argparse
import math
from typing import TYPE_CHECKING

from feasible_mass.cli.shared import number_or_nan
from feasible_mass.core.config import Config
from feasible_mass.evaluate.strategies import STRATEGIES

if TYPE_CHECKING:
    from feasible_mass.evaluate.scoring.results import DecodingSettings

_MOST = 64  # drafts, retries or shots


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("decoding")
    add = group.add_argument
    add(
        "--decoding",
        nargs="+",
        action="extend",
        type=lambda name: name.lower().replace("-", "_"),
        choices=STRATEGIES,
        metavar="NAME",
        help=f"strategies to decode apart and time: {', '.join(STRATEGIES)}",
    )
    add("--temperature", type=_temperature, metavar="T", help="default: 0, which is greedy")
    add("--sampling_seed", "--sampling-seed", type=int, metavar="N", help="default: 0")
    add("--whitespace", choices=("fixed", "bounded"), help="in the grammar (default: fixed)")
    add("--drafts", type=_count, metavar="K", help="for dccd (default: 1)")
    add("--formatter", metavar="MODEL", help="for dccd (default: the model that drafts)")
    add("--retries", type=_count, metavar="N", help="for retry, after the first try (default: 2)")
    add("--shots", type=_count, metavar="N", help="for few_shot (default: 3)")
    about = "for few_shot and :Nshot (default: the config's dataset_name)"
    add("--shots_from", "--shots-from", nargs="+", metavar="FILE", help=about)


def _temperature(text: str) -> float:
    if not 0 <= (value := number_or_nan(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is no temperature. Give 0, or one such as 0.7.")
    return value


def _count(text: str) -> int:
    if text not in map(str, range(1, _MOST + 1)):
        raise argparse.ArgumentTypeError(f"{text} is out of range. Give 1 to {_MOST}.")
    return int(text)


def given(flags: argparse.Namespace) -> "DecodingSettings":
    from feasible_mass.evaluate.scoring.results import DecodingSettings

    decodings = list(dict.fromkeys(flags.decoding or ())) or None
    return DecodingSettings.model_validate(
        {key: value for key, value in vars(flags).items() if key not in Config.model_fields}
        | {"decodings": decodings}
    )
