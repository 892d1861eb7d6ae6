"""Reads the data that a compared adapter was trained on, from the files that its config names."""

import re
from collections.abc import Iterable

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice_once
from feasible_mass.core.records import Example
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.data.load import Loader
from feasible_mass.engine.adapter_folder import resolved_config
from feasible_mass.engine.sources import ModelSource
from feasible_mass.grammar.grounding.names import request_of


def training_examples(tuned: ModelSource, config: Config) -> list[Example]:
    trained = resolved_config(tuned.folder) if tuned.folder else Config()
    loader = Loader.of(trained.model_copy(update={"catalogs": config.catalogs}), "train")
    if not (examples := loader.examples_of_each(trained.dataset_name)):
        raise InputError("it is not recorded.")
    return examples


def seen_in_training(
    data: EvaluationSet, sources: Iterable[ModelSource], config: Config
) -> list[str] | None:
    """Return the ids of the turns that a tuned model's training data also holds: the same words of
    the user's, with the same calls or none. Return None unless the data has conversations."""
    tuned = [source for source in sources if source.settings.is_tuned]
    if not tuned or all(each.turn == 1 for each in data.examples):
        return None
    try:
        known = {_turn(each) for source in tuned for each in training_examples(source, config)}
    except InputError as error:
        notice_once(f"Turns that training also holds are not set apart, for lack of it: {error}")
        return None
    return [each.id for each in data.examples if _turn(each) in known]


def _turn(example: Example) -> str:
    words = re.findall(r"\w+", request_of(example).casefold())
    calls = [(call.name, sorted(call.arguments.items())) for call in example.calls]
    return repr([words, example.follows_a_result and example.messages[-1]["content"], calls])
