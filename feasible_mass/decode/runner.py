"""Runs tasks on models: one call format for all, one model in memory, and nothing decoded twice."""

import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from importlib.metadata import version

import torch
from tqdm.auto import tqdm

from feasible_mass import processes, strict_json
from feasible_mass.decode import hardware, models
from feasible_mass.decode.cells import Task
from feasible_mass.decode.engines import engine_maker
from feasible_mass.decode.grammars import Grammars
from feasible_mass.decode.greedy import Engine, decode
from feasible_mass.decode.team import Team
from feasible_mass.errors import InputError
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.templates import is_short
from feasible_mass.records import Decoded, Json
from feasible_mass.report.progress import Progress
from feasible_mass.report.store import as_line

LIBRARIES = ("torch", "transformers", "peft", "xgrammar")
DECODER_VERSION = 1  # raise it when a job would decode differently, so that no old one is reused


class Runner:
    def __init__(self, sources: dict[str, models.ModelSource], config: Json) -> None:
        self.sources, self._config = sources, config
        self.device = hardware.best_device(config["use_cpu"])
        self.dtype = hardware.weight_dtype(config["dtype"], self.device)
        hardware.take_share_of(self.device)
        self.format = shared_format(sources)
        self.grammars = cache(partial(Grammars, self.format))  # by the width of the logits
        self._loaded: dict[str, Callable[[int, int], Engine]] = {}

    @cached_property
    def weights(self) -> dict[str, str]:
        return models.fingerprints(self.sources)

    @property
    def libraries(self) -> tuple[str, ...]:
        quantized = any(source.quantization for source in self.sources.values())
        return LIBRARIES + ("bitsandbytes",) * quantized

    @cached_property
    def conditions(self) -> Json:
        """What an output depends on, besides the weights and its task."""
        vocabulary = sorted(self.format.tokenizer.get_vocab().items())
        return {
            "vocabulary": strict_json.digest([vocabulary, sorted(self.format.control_tokens)]),
            "call_format": self.format.settings(),
            "device": self._device_name(),
            "dtype": self.dtype,
            "versions": {"decoder": DECODER_VERSION} | {name: version(name) for name in LIBRARIES},
        }

    @cached_property
    def disadvantaged(self) -> list[str]:
        """The models that get a short prompt which is not their own."""
        if not is_short(self.format.tokenizer.chat_template):
            return []
        own = {name: models.load_call_format(source) for name, source in self.sources.items()}
        return [name for name in own if not is_short(own[name].tokenizer.chat_template)]

    def provenance(self) -> Json:
        return {
            "models": [
                {"name": name, "base": s.base, "revision": s.commit}
                | {"adapter": s.adapter, "adapter_sha256": s.adapter_sha256}
                | {"quantization": s.quantization and asdict(s.quantization)}
                | ({"untrained_on_the_prompt": True} if name in self.disadvantaged else {})
                for name, s in self.sources.items()
            ],
            "call_format": self.format.settings()
            | {"chat_template": self.format.tokenizer.chat_template},
            "device": self._device_name(),
            "dtype": self.dtype,
            "processes": processes.count(),
        }

    def too_small_for(self, task: Task, more: int = 0) -> str | None:
        """The first model whose context cannot hold the task, and `more` tokens."""
        length = len(task.job.prompt) + task.max_new_tokens + more
        contexts = ((name, source.context_length) for name, source in self.sources.items())
        return next((name for name, size in contexts if size and length > size), None)

    def check_fit(self, tasks: Iterable[Task], more: int = 0) -> None:
        for task in tasks:
            if name := self.too_small_for(task, more):
                raise InputError(
                    f"{task.example.source}: a prompt of {len(task.job.prompt) + more} tokens and "
                    f"{task.max_new_tokens} new ones exceed the context of {name}, "
                    f"{self.sources[name].context_length}. Shorten the record, or lower "
                    "--max_new_tokens."
                )

    def decoded(
        self, name: str, tasks: Iterable[Task], progress: Progress, label: str = ""
    ) -> dict[str, Decoded]:
        """By the tasks' keys. In the first process, or the only one."""
        distinct, label = _distinct(tasks), f"{name} {label}".strip()
        keys = [task.key for task in distinct]
        fingerprint = strict_json.digest([self.weights[name], self.conditions])
        store, missing = progress.open(label, fingerprint, set(keys))
        numbers = [number for number, key in enumerate(keys) if key in missing]
        own = [distinct[number] for number in self._team.deal(numbers, self._work(name, distinct))]
        if missing:
            for line in tqdm(self._lines_of_all(name, own), label, len(missing), smoothing=0):
                store.add_line(line)
        wanted = set(keys)
        return {key: decoded for key, decoded in store.items() if key in wanted}

    def assist(self, name: str, tasks: Iterable[Task]) -> None:
        """In each of the other processes, for each call of `decoded`."""
        distinct = _distinct(tasks)
        numbers = self._team.share(self._work(name, distinct))
        for line in self._lines(name, [distinct[number] for number in numbers]):
            self._team.hand_in(line)

    def unload(self) -> None:
        self._loaded.clear()
        gc.collect()

    @cached_property
    def _team(self) -> Team:
        return Team()

    def _device_name(self) -> str:
        return torch.cuda.get_device_name() if self.device == "cuda" else "cpu"

    def _work(self, name: str, tasks: list[Task]) -> str:
        """What the processes must agree on. Their devices may differ."""
        keys = [task.key for task in tasks]
        return strict_json.digest([self.weights[name], keys, self.conditions | {"device": None}])

    def _lines_of_all(self, name: str, own: list[Task]) -> Iterator[str]:
        for line in self._lines(name, own):
            yield line
            yield from self._team.handed_in()
        yield from self._team.the_rest()

    def _lines(self, name: str, tasks: list[Task]) -> Iterator[str]:
        """For the store."""
        if not tasks:
            return
        source, keys = self.sources[name], {task.job: task.key for task in tasks}
        if name not in self._loaded:
            self.unload()
            model = models.load_for_decoding(source, self.dtype, self.device)
            self._loaded[name] = engine_maker(model)
        limits = self._config["decode_batch_size"], self._config["decode_batch_tokens"]
        engine = self._loaded[name](*limits)
        if tasks[0].only:  # it is timed, so it must not profit from an earlier strategy
            self.grammars(source.vocab_size).forget()
        for job, decoded in decode(keys, engine, self.grammars(source.vocab_size)):
            yield as_line(keys[job], decoded)


def _distinct(tasks: Iterable[Task]) -> list[Task]:
    return list({task.key: task for task in tasks}.values())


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
