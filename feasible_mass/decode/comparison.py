"""Models side by side: one call format for all, and each model loaded in its turn."""

import gc
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from importlib.metadata import version
from math import ceil

import torch
from tqdm.auto import tqdm

from feasible_mass import processes, strict_json
from feasible_mass.decode import hardware, models
from feasible_mass.decode.cells import Task
from feasible_mass.decode.engines import engine_for
from feasible_mass.decode.grammars import Grammars
from feasible_mass.decode.greedy import decode
from feasible_mass.decode.schema_grammar import check_schemas_compile
from feasible_mass.decode.team import Team
from feasible_mass.errors import InputError
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import CONSTRAINED, FREE, Decoded, Json, Sample
from feasible_mass.report.progress import Progress
from feasible_mass.report.store import as_line
from feasible_mass.scoring.evaluation_set import EvaluationSet
from feasible_mass.scoring.judge import judge
from feasible_mass.scoring.results import ScoredSet

LIBRARIES = ("torch", "transformers", "peft", "xgrammar")
DECODER_VERSION = 1  # raise it when a job would decode differently, so that no old one is reused
MIN_NEW_TOKENS = 128
HEADROOM = 1.25  # a right output may be wordier than its reference


class Comparison:
    """Everything that can fail without weights fails before the first model loads."""

    def __init__(
        self, sources: dict[str, models.ModelSource], sets: list[EvaluationSet], config: Json
    ) -> None:
        self._sources, self._sets, self._config = sources, sets, config
        self._device = hardware.best_device(config["use_cpu"])
        self._dtype = hardware.weight_dtype(config["dtype"], self._device)
        hardware.take_share_of(self._device)
        self._format = shared_format(sources)
        self._grammars = cache(partial(Grammars, self._format))  # by the width of the logits
        self._tasks = {data.name: self._checked_tasks(data) for data in sets}
        self._weights = models.fingerprints(sources)

    def run(self, progress: Progress) -> list[ScoredSet]:
        """In the first process, or the only one."""
        team, keys, stores = Team(), [task.key for task in self._distinct], {}
        for name, weights in self._weights.items():
            fingerprint = strict_json.digest([weights, self._conditions])
            stores[name], missing = progress.open(name, fingerprint, set(keys))
            own = team.deal([n for n, key in enumerate(keys) if key in missing], self._work(name))
            if missing:
                lines = self._decoded_by_all(name, own, team)
                for line in tqdm(lines, name, len(missing), smoothing=0):
                    stores[name].add_line(line)
        gc.collect()
        decoded = {name: dict(store.items()) for name, store in stores.items()}
        return [self._scored(data, decoded) for data in self._sets]

    def assist(self) -> None:
        """In each of the other processes."""
        team = Team()
        for name in self._sources:
            for line in self._decoded(name, team.share(self._work(name))):
                team.hand_in(line)

    @property
    def libraries(self) -> tuple[str, ...]:
        quantized = any(source.quantization for source in self._sources.values())
        return LIBRARIES + ("bitsandbytes",) * quantized

    def settings(self) -> Json:
        """All that the outputs depend on. The batch's size is not among it."""
        return {
            "models": self._weights,
            "data": {data.name: data.description()["sha256"] for data in self._sets},
            "tool_choice": [data.rules.tool_choice for data in self._sets],
            "parallel_tool_calls": [data.rules.parallel_tool_calls for data in self._sets],
            "max_new_tokens": [tasks[0].max_new_tokens for tasks in self._tasks.values()],
            "chat_template": strict_json.digest(self._format.tokenizer.chat_template),
            **self._conditions,
        }

    def provenance(self) -> Json:
        return {
            "models": [
                {"name": name, "base": s.base, "revision": s.commit}
                | {"adapter": s.adapter, "adapter_sha256": s.adapter_sha256}
                | {"quantization": s.quantization and asdict(s.quantization)}
                for name, s in self._sources.items()
            ],
            "call_format": self._format.settings()
            | {"chat_template": self._format.tokenizer.chat_template},
            "device": self._device_name(),
            "dtype": self._dtype,
            "processes": processes.count(),
        }

    def _device_name(self) -> str:
        return torch.cuda.get_device_name() if self._device == "cuda" else "cpu"

    @cached_property
    def _conditions(self) -> Json:
        """What an output depends on, besides the weights and its task."""
        vocabulary = sorted(self._format.tokenizer.get_vocab().items())
        return {
            "vocabulary": strict_json.digest([vocabulary, sorted(self._format.control_tokens)]),
            "call_format": self._format.settings(),
            "device": self._device_name(),
            "dtype": self._dtype,
            "versions": {"decoder": DECODER_VERSION} | {name: version(name) for name in LIBRARIES},
        }

    def _checked_tasks(self, data: EvaluationSet) -> list[Task]:
        check_schemas_compile(data.examples)
        limit = self._config["max_new_tokens"]
        if limit is None:
            longest = max(len(self._format.target_ids(example)) for example in data.eligible)
            limit = max(MIN_NEW_TOKENS, ceil(HEADROOM * longest))
        tasks = [Task(example, self._format, data.rules, limit) for example in data.examples]
        for task in tasks:
            length = len(task.job.prompt)
            for name, source in self._sources.items():
                if source.context_length and length + limit > source.context_length:
                    raise InputError(
                        f"{task.example.source}: a prompt of {length} tokens and {limit} new ones "
                        f"exceed the context of {name}, {source.context_length}. Shorten the "
                        "record, or lower --max_new_tokens."
                    )
        return tasks

    @cached_property
    def _distinct(self) -> list[Task]:
        return list({task.key: task for tasks in self._tasks.values() for task in tasks}.values())

    def _work(self, name: str) -> str:
        """What the processes must agree on. Their devices may differ."""
        keys = [task.key for task in self._distinct]
        return strict_json.digest([self._weights[name], keys, self._conditions | {"device": None}])

    def _decoded_by_all(self, name: str, own: list[int], team: Team) -> Iterator[str]:
        for line in self._decoded(name, own):
            yield line
            yield from team.handed_in()
        yield from team.the_rest()

    def _decoded(self, name: str, numbers: list[int]) -> Iterator[str]:
        """Lines for the store."""
        if not numbers:
            return
        gc.collect()  # so that two models are never in memory together
        source, tasks = self._sources[name], [self._distinct[number] for number in numbers]
        keys = {task.job: task.key for task in tasks}
        engine = engine_for(
            models.load_for_decoding(source, self._dtype, self._device),
            self._config["decode_batch_size"],
            self._config["decode_batch_tokens"],
        )
        for job, decoded in decode(keys, engine, self._grammars(source.vocab_size)):
            yield as_line(keys[job], decoded)

    def _scored(self, data: EvaluationSet, by_model: dict[str, dict[str, Decoded]]) -> ScoredSet:
        tasks, samples = self._tasks[data.name], []
        for name, decoded in by_model.items():
            for decoding in (FREE, CONSTRAINED):
                for task in tasks:
                    output = task.output(name, decoding, decoded[task.key])
                    verdict = judge(
                        task.example, output, self._format.syntax, data.rules.tool_choice
                    )
                    samples.append(Sample(task.example, output, verdict))
        return ScoredSet(data, samples, {"max_new_tokens": tasks[0].max_new_tokens})


def shared_format(sources: dict[str, models.ModelSource]) -> CallFormat:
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
