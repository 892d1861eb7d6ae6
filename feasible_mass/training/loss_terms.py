"""Chooses the loss's terms and their weights, from the config and the data."""

from collections import Counter

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.training.loss import Loss
from feasible_mass.training.rows import IGNORED, TrainingRow

_CALL_WEIGHT = 4.0


def choose_loss(
    config: Config,
    turns: list[Example],
    rows: list[TrainingRow],
    grammars: Grammars | None,
    has_conversations: bool,
) -> Loss:
    """Each of the `turns` has its own row."""
    tokens, openers = Counter[bool](), set[int]()
    for turn, row in zip(turns, rows, strict=True):
        target = row["labels"][row["labels"] != IGNORED]
        tokens[bool(turn.calls)] += len(target)
        if turn.calls:
            openers.add(int(target[0]))
    if config.self_distillation and not openers:
        raise InputError(
            "`self_distillation` learns whether to call, but no example calls. Add some that do."
        )
    weights, call_weight = config.loss_weights, config.call_weight
    # A reply has many right wordings, so its loss stays high and would drown that of the calls.
    is_mostly_replies = has_conversations and tokens[False] > tokens[True]
    if call_weight is None and is_mostly_replies and weights == {"cross_entropy": 1}:
        call_weight = _CALL_WEIGHT
    if call_weight and openers:
        weights["call_loss"] = call_weight
    return Loss(weights, grammars, config.label_free, tuple(openers))
