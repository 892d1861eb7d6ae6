"""The strategies of `compare --decoding`. They load torch, so each is imported when it is used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from feasible_mass.evaluate.strategies.base import Strategy

STRATEGIES = {
    "free": "one_pass:Free",
    "constrained": "one_pass:Constrained",
    "dccd": "dccd:DraftConditioned",
    "retry": "retry:Retry",
    "few_shot": "few_shot:FewShot",
    "few_shot_constrained": "few_shot:FewShotConstrained",
    "prefill": "one_pass:Prefill",
    "grounded": "grounded:Grounded",
    "snap": "snap:Snap",
    "listed": "snap:Listed",
    "retrieved": "snap:Retrieved",
}


def strategy_named(name: str) -> "type[Strategy]":
    return resolve_name(f"{__name__}.{STRATEGIES[name]}")
