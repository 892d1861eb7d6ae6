"""`unfinished.json`: all that a run's outputs depend on, so that only the same run resumes it."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import model_serializer

from feasible_mass.core.stored import Omitted, Stored
from feasible_mass.evaluate.scoring.results import DecodingSettings
from feasible_mass.formats.call_format import CallFormatRecord


class Conditions(Stored):
    """What a model's outputs depend on besides its weights and the tasks. Their digest names the
    file of its outputs, so neither the fields nor their order may change."""

    chat_template: Omitted[str] = None  # a digest, left out of the file's name
    vocabulary: str
    call_format: CallFormatRecord
    device: str | None
    dtype: str
    versions: dict[str, int | str]


class UnfinishedComparison(Stored):
    models: dict[str, str]  # a digest of each one's weights
    data: dict[str, str]
    tool_choice: list[str]  # these three have an entry for each data file
    parallel_tool_calls: list[bool]
    max_new_tokens: list[int]
    by_model: dict[str, Conditions]
    decoding: DecodingSettings
    no_reuse: bool

    @model_serializer(mode="wrap")
    def _flat(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Write the conditions once, at the top, where all the models share them."""
        first, *others = list((flat := dump(self))["by_model"].values()) or [{}]
        if all(other == first for other in others):
            del flat["by_model"]
            flat |= first
        return flat.pop("decoding") | flat


class UnfinishedStudy(Stored):
    experiment: str
    models: list[str]
    data: str
