"""The flags that choose how `compare` decodes."""

import argparse
import math
from dataclasses import replace
from typing import TYPE_CHECKING

from feasible_mass import processes
from feasible_mass.commands.shared import number_or_nan
from feasible_mass.errors import InputError
from feasible_mass.records import DECODINGS, Json

if TYPE_CHECKING:
    from feasible_mass.decode.strategies import Plan

_MOST = 64  # drafts, retries or shots
_NEEDS = {
    **dict.fromkeys(("drafts", "formatter"), "dccd"),
    "retries": "retry",
    **dict.fromkeys(("shots", "shots_from"), "few_shot"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("decoding")
    add = group.add_argument
    add(
        "--decoding",
        nargs="+",
        action="extend",
        type=lambda name: name.lower().replace("-", "_"),
        choices=DECODINGS,
        metavar="NAME",
        help=f"strategies to decode apart and time: {', '.join(DECODINGS)}",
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


def plan_of(arguments: argparse.Namespace, config: Json) -> "Plan":
    from feasible_mass.commands.model_names import without_shots
    from feasible_mass.data.load import Loader
    from feasible_mass.decode.strategies import Plan

    keys = ("temperature", "sampling_seed", "whitespace", *_NEEDS)
    given = {key: value for key in keys if (value := vars(arguments)[key]) is not None}
    decodings = list(dict.fromkeys(arguments.decoding or ()))
    model_shots = {name: count for name in arguments.models if (count := without_shots(name)[1])}
    if model_shots and any(name.startswith("few_shot") for name in decodings):
        raise InputError(f"{next(iter(model_shots))} has shots already. Leave few_shot out.")
    for key in sorted(given.keys() & _NEEDS.keys() - ({"shots_from"} if model_shots else set())):
        if not any(name.startswith(_NEEDS[key]) for name in decodings):
            raise InputError(f"--{key} has no effect here. Add --decoding {_NEEDS[key]}.")
    if "sampling_seed" in given and not (given.get("temperature") or given.get("drafts", 1) > 1):
        raise InputError("--sampling_seed has no effect on greedy decoding. Pass --temperature.")
    if decodings and processes.count() > 1:
        raise InputError("--decoding times its strategies in one process. Start it with python.")
    files = given.pop("shots_from", config["dataset_name"])
    plan = Plan(config["max_new_tokens"], decodings, model_shots=model_shots, **given)
    if not (plan.shows_shots or model_shots):
        return plan
    pool = [example for name in files for example in Loader.of(config, "train").examples(name)]
    return replace(plan, shots_from=pool)
