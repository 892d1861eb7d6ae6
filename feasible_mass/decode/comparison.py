"""Models side by side: one call format for all, and each model loaded in its turn."""

from dataclasses import replace
from math import ceil

import torch
from tqdm.auto import tqdm

from feasible_mass.decode import models
from feasible_mass.decode.cells import Decoder
from feasible_mass.decode.grammars import Grammars, check_schemas_compile
from feasible_mass.errors import InputError
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import Json, Sample
from feasible_mass.scoring.evaluation_set import EvaluationSet
from feasible_mass.scoring.judge import judge
from feasible_mass.scoring.results import ScoredSet

LIBRARIES = ("torch", "transformers", "peft", "xgrammar")
MIN_NEW_TOKENS = 128
HEADROOM = 1.25  # a right output may be wordier than its reference


class Comparison:
    """Everything that can fail without weights fails before the first model loads."""

    def __init__(self, sources: dict[str, models.ModelSource], settings: Json) -> None:
        self._sources, self._settings = sources, settings
        self._device = "cpu" if settings["use_cpu"] else models.best_device()
        self._dtype = models.weight_dtype(settings["dtype"], self._device)
        self._format = _shared_format(sources)

    def run(self, sets: list[EvaluationSet]) -> list[ScoredSet]:
        scored_sets = []
        for data in sets:
            check_schemas_compile(data.examples)
            scored_sets.append(ScoredSet(data, [], {"max_new_tokens": self._token_limit(data)}))
        for name, source in self._sources.items():
            self._add_model(name, source, scored_sets)
        return scored_sets

    def provenance(self) -> Json:
        return {
            "models": [
                {"name": name, "base": s.base, "revision": s.commit}
                | {"adapter": s.adapter, "adapter_sha256": s.adapter_sha256}
                for name, s in self._sources.items()
            ],
            "call_format": self._format.settings()
            | {"chat_template": self._format.tokenizer.chat_template},
            "device": torch.cuda.get_device_name() if self._device == "cuda" else "cpu",
            "dtype": self._dtype,
        }

    def _token_limit(self, data: EvaluationSet) -> int:
        limit = self._settings["max_new_tokens"]
        if limit is None:
            longest = max(len(self._format.target_ids(example)) for example in data.eligible)
            limit = max(MIN_NEW_TOKENS, ceil(HEADROOM * longest))
        for example in data.examples:
            length = len(self._format.prompt_ids(example))
            for name, source in self._sources.items():
                if source.context_length and length + limit > source.context_length:
                    raise InputError(
                        f"{example.source}: a prompt of {length} tokens and {limit} new ones "
                        f"exceed the context of {name}, {source.context_length}. Shorten the "
                        "record, or lower --max_new_tokens."
                    )
        return limit

    def _add_model(self, name: str, source: models.ModelSource, sets: list[ScoredSet]) -> None:
        model = models.load_for_decoding(source, self._dtype, self._device)
        decoder = Decoder(name, model, self._format, Grammars(self._format, source.vocab_size))
        for scored in sets:
            data, limit = scored.data, scored.settings["max_new_tokens"]
            decoded = decoder.outputs(
                data.examples, data.rules, limit, self._settings["decode_batch_size"]
            )
            progress = tqdm(decoded, f"{name} on {data.name}", len(data.examples), smoothing=0)
            outputs = {example.id: pair for example, *pair in progress}
            for cell in zip(*(outputs[example.id] for example in data.examples), strict=True):
                scored.samples.extend(
                    Sample(e, output, judge(e, output, self._format.syntax, data.rules.tool_choice))
                    for e, output in zip(data.examples, cell, strict=True)
                )


def _shared_format(sources: dict[str, models.ModelSource]) -> CallFormat:
    """All cells get one prompt. An adapter's template, which it was trained on, comes first."""
    ranked = sorted(sources, key=lambda name: sources[name].adapter is None)
    formats = {name: models.load_call_format(sources[name]) for name in ranked}
    shared = formats[ranked[0]]
    for name in ranked[1:]:
        tokenizer = formats[name].tokenizer
        if tokenizer.get_vocab() != shared.tokenizer.get_vocab() or (
            sources[name].adapter and tokenizer.chat_template != shared.tokenizer.chat_template
        ):
            raise InputError(
                f"{ranked[0]} and {name} differ in their tokenizer or chat template, so they "
                "cannot share one prompt. Compare each with its own base, in separate runs."
            )
    stop_ids = dict.fromkeys(token for each in formats.values() for token in each.stop_ids)
    return replace(shared, stop_ids=tuple(stop_ids))
