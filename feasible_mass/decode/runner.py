"""Runs tasks on models: each with its own prompt, one in memory, and nothing decoded twice."""

import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import cached_property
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
        self.formats = fair_formats(sources)
        self._grammars: dict[tuple[int, int], Grammars] = {}
        self._loaded: dict[str, Callable[[int, int], Engine]] = {}

    @cached_property
    def weights(self) -> dict[str, str]:
        return models.fingerprints(self.sources)

    @property
    def libraries(self) -> tuple[str, ...]:
        quantized = any(source.quantization for source in self.sources.values())
        return LIBRARIES + ("bitsandbytes",) * quantized

    @cached_property
    def conditions(self) -> dict[str, Json]:
        """For each model, what an output depends on besides the weights and its task."""
        versions = {"decoder": DECODER_VERSION} | {name: version(name) for name in LIBRARIES}
        return {
            name: {
                "vocabulary": _vocabulary(call_format),
                "call_format": call_format.settings(),
                "device": self._device_name(),
                "dtype": self.dtype,
                "versions": versions,
            }
            for name, call_format in self.formats.items()
        }

    def settings(self) -> Json:
        """The prompts and the conditions, stated once where all the models share them."""
        each = {
            name: {"chat_template": strict_json.digest(own.tokenizer.chat_template)}
            | self.conditions[name]
            for name, own in self.formats.items()
        }
        first, *others = each.values()
        return first if all(other == first for other in others) else {"by_model": each}

    def grammars(self, name: str) -> Grammars:
        """Models with one call format and logits of one width share the compiled grammars."""
        call_format, width = self.formats[name], self.sources[name].vocab_size
        if (key := (id(call_format), width)) not in self._grammars:
            self._grammars[key] = Grammars(call_format, width)
        return self._grammars[key]

    def provenance(self) -> Json:
        described = {
            name: own.settings() | {"chat_template": own.tokenizer.chat_template}
            for name, own in self.formats.items()
        }
        first = next(iter(described.values()))
        return {
            "models": [
                {"name": name, "base": s.base, "revision": s.commit}
                | {"adapter": s.adapter, "adapter_sha256": s.adapter_sha256}
                | {"quantization": s.quantization and asdict(s.quantization)}
                | {"tool_prompt": self.formats[name].tool_prompt}
                | ({"merged_from": s.merged_from} if s.merged_from else {})
                | ({"call_format": described[name]} if described[name] != first else {})
                for name, s in self.sources.items()
            ],
            "call_format": first,
            "device": self._device_name(),
            "dtype": self.dtype,
            "processes": processes.count(),
        }

    def fits(self, name: str, task: Task, more: int = 0) -> bool:
        """Whether the model's context holds the task, and `more` tokens."""
        size = self.sources[name].context_length
        return not size or len(task.job.prompt) + task.max_new_tokens + more <= size

    def check_fit(self, name: str, tasks: Iterable[Task], more: int = 0) -> None:
        for task in tasks:
            if not self.fits(name, task, more):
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
        fingerprint = strict_json.digest([self.weights[name], self.conditions[name]])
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
        return strict_json.digest(
            [self.weights[name], keys, self.conditions[name] | {"device": None}]
        )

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
            self.grammars(name).forget()
        for job, decoded in decode(keys, engine, self.grammars(name)):
            yield as_line(keys[job], decoded)


def _distinct(tasks: Iterable[Task]) -> list[Task]:
    return list({task.key: task for task in tasks}.values())


def _vocabulary(call_format: CallFormat) -> str:
    vocabulary = sorted(call_format.tokenizer.get_vocab().items())
    return strict_json.digest([vocabulary, sorted(call_format.control_tokens)])


def fair_formats(sources: dict[str, models.ModelSource]) -> dict[str, CallFormat]:
    """Returns each model's own format, the adapters' first. An adapter has the prompt that it was
    trained on, and a base the full one. Models with one vocabulary stop at the same tokens."""
    ranked = sorted(sources, key=lambda name: sources[name].adapter is None)
    own = {name: models.load_call_format(sources[name]) for name in ranked}
    vocabularies = {name: _vocabulary(call_format) for name, call_format in own.items()}
    distinct: dict[tuple[str, str], CallFormat] = {}
    formats = {}
    for name, call_format in own.items():
        alike = (each for other, each in own.items() if vocabularies[other] == vocabularies[name])
        stop_ids = tuple(dict.fromkeys(token for each in alike for token in each.stop_ids))
        key = vocabularies[name], call_format.tokenizer.chat_template
        formats[name] = distinct.setdefault(key, replace(call_format, stop_ids=stop_ids))
    return formats


def check_one_vocabulary(formats: dict[str, CallFormat], why: str) -> None:
    (first, reference), *others = formats.items()
    for name, own in others:
        if (_vocabulary(own), own.syntax) != (_vocabulary(reference), reference.syntax):
            raise InputError(
                f"{first} and {name} differ in their tokenizer or call syntax, and {why}. "
                "Name a base and its adapters."
            )
