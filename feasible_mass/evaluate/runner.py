"""Decodes tasks with one model in memory at a time, and takes from the cache what it can."""

import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import cache, cached_property

import torch
from tqdm.auto import tqdm

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Decoded, Json
from feasible_mass.engine import hardware
from feasible_mass.engine.call_formats import load_call_formats, vocabulary_digest
from feasible_mass.engine.engines import Engine, engine_factory
from feasible_mass.engine.job import Job
from feasible_mass.engine.loop import decode
from feasible_mass.engine.sources import ModelSource, fingerprints
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.evaluate.runs.cache import CACHE_VERSION, OutputCache, as_decoded
from feasible_mass.evaluate.runs.results import versions_of
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.work_queue import WorkQueue
from feasible_mass.formats.call_format import CallFormatRecord
from feasible_mass.formats.probes import always_thinks
from feasible_mass.formats.templates import displaced_syntax
from feasible_mass.grammar.grammars import Grammars

LIBRARIES = ("torch", "transformers", "peft", "xgrammar")


class Runner:
    def __init__(
        self, sources: dict[str, ModelSource], config: Config, grounds: bool = False
    ) -> None:
        self.sources, self._config = sources, config
        self.device = hardware.best_device(config.use_cpu)
        self.dtype = hardware.weight_dtype(config.dtype, self.device)
        hardware.take_share_of(self.device)
        self.formats = load_call_formats(sources, config, grounds)
        self._grammars = cache(Grammars)
        self._loaded: dict[tuple[str, bool], Callable[[int, int], Engine]] = {}

    @property
    def libraries(self) -> tuple[str, ...]:
        is_quantized = any(source.quantization for source in self.sources.values())
        return (*LIBRARIES, "bitsandbytes") if is_quantized else LIBRARIES

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """For each model, a digest of all that its outputs depend on besides the tasks."""
        return {
            name: self._fingerprint(name, bool(self.sources[name].int8)) for name in self.sources
        }

    def _fingerprint(self, name: str, int8: bool) -> str:
        device = f"{self.device_name} in int8" if int8 else self.device_name
        return strict_json.digest([self._conditions[name], device])

    @cached_property
    def _conditions(self) -> dict[str, list[object]]:
        """What the processes of one run must agree on. Their devices may differ."""
        weights, versions = fingerprints(self.sources), [CACHE_VERSION, versions_of(*LIBRARIES)]
        return {
            name: [
                weights[name],
                vocabulary_digest(own),
                own.record().model_dump(),
                self.dtype,
                versions,
            ]
            for name, own in self.formats.items()
        }

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name() if self.device == "cuda" else "cpu"

    def grammars(self, name: str) -> Grammars:
        """Return the model's grammar compiler. Models with one format and width share it."""
        return self._grammars(self.formats[name], self.sources[name].vocab_size)

    def format_record(self, name: str | None = None) -> CallFormatRecord:
        """Return a model's call format with its template, or else the format of the whole run."""
        own = self.formats[name or next(iter(self.formats))]
        return own.record().replace(chat_template=own.tokenizer.chat_template)

    def model_records(self) -> list[ModelRecord]:
        return list(map(self._model_record, self.sources))

    def _model_record(self, name: str) -> ModelRecord:
        source, call_format, own = self.sources[name], self.formats[name], self.format_record(name)
        return ModelRecord(
            name=name,
            base=source.base,
            revision=source.commit,
            adapter=source.adapter,
            adapter_sha256=source.adapter_sha256,
            quantization=source.quantization,
            int8=bool(source.int8),
            tool_tokens=len(call_format.tool_tokens),
            tool_prompt=call_format.tool_prompt,
            key_order=call_format.key_order,
            displaced_syntax=displaced_syntax(call_format.tokenizer, call_format.syntax),
            always_thinks=always_thinks(call_format.tokenizer.chat_template),
            max_thought_tokens=call_format.thought.max_tokens if call_format.thought else None,
            merged_from=source.merged_from,
            call_format=None if own == self.format_record() else own,
        )

    def fits(self, name: str, task: Task, more: int = 0) -> bool:
        """Return whether the model's context holds the task, and `more` tokens."""
        size = self.sources[name].context_length
        return not size or len(task.job.prompt_ids) + task.most_new_tokens + more <= size

    def check_fit(self, name: str, tasks: Iterable[Task], more: int = 0) -> None:
        for task in tasks:
            if not self.fits(name, task, more):
                other = " or --max_thought_tokens" if task.job.thinking else ""
                raise InputError(
                    f"{task.example.source}: a prompt of {len(task.job.prompt_ids) + more} tokens "
                    f"and {task.most_new_tokens} new ones exceed the context of {name}, "
                    f"{self.sources[name].context_length}. Shorten the record, or lower "
                    f"--max_new_tokens{other}."
                )

    def decoded(
        self,
        name: str,
        tasks: Iterable[Task],
        cache: OutputCache,
        label: str = "",
        int8: bool | None = None,
    ) -> dict[str, Decoded]:
        """Return each task's traces by its key. Only the first process calls this. The others
        `assist` with the tasks of the 2×2, which have no `label`. `int8` overrides the model's own
        precision."""
        int8 = bool(self.sources[name].int8) if int8 is None else int8
        distinct, is_shared, label = _distinct(tasks), not label, f"{name} {label}".strip()
        keys = {task.key for task in distinct}
        journal, missing = cache.open(label, self._fingerprint(name, int8), keys)
        numbers = [number for number, task in enumerate(distinct) if task.key in missing]
        if is_shared:
            numbers = self.queue.scatter(numbers, self._work(name, distinct))
        if missing:
            entries = self.queue.with_others(
                self._entries(name, [distinct[n] for n in numbers], int8)
            )
            for key, value in tqdm(entries, label, len(missing), smoothing=0):
                journal.add(key, value)
        return {key: as_decoded(value) for key, value in journal.items() if key in keys}

    def assist(self, name: str, tasks: Iterable[Task]) -> None:
        """Decode this process's share of the first process's call of `decoded`."""
        distinct = _distinct(tasks)
        numbers = self.queue.receive(self._work(name, distinct))
        for entry in self._entries(name, [distinct[number] for number in numbers]):
            self.queue.submit(entry)

    def decode(
        self, name: str, jobs: Iterable[Job], int8: bool | None = None
    ) -> Iterator[tuple[Job, Decoded]]:
        """Yield each job as it ends, without the cache."""
        int8 = bool(self.sources[name].int8) if int8 is None else int8
        if (name, int8) not in self._loaded:
            self.unload()
            hardware.keep_freed_memory()
            model = load_for_decoding(self.sources[name], self.dtype, self.device)
            self._loaded[name, int8] = engine_factory(model, may_fuse=True, int8=int8)
        limits = self._config.decode_batch_size, self._config.decode_batch_tokens
        return decode(jobs, self._loaded[name, int8](*limits), self.grammars(name))

    def unload(self) -> None:
        if self._loaded:
            self._loaded.clear()
            gc.collect()

    @cached_property
    def queue(self) -> WorkQueue:
        return WorkQueue()

    def _work(self, name: str, tasks: list[Task]) -> str:
        return strict_json.digest([self._conditions[name], [task.key for task in tasks]])

    def _entries(
        self, name: str, tasks: list[Task], int8: bool | None = None
    ) -> Iterator[tuple[str, Json]]:
        """Decode the tasks, and yield each one's key and value for the journal."""
        if not tasks:
            return
        if tasks[0].only:  # it is timed, so it must not profit from an earlier strategy
            self.grammars(name).forget()
        keys = {task.job: task.key for task in tasks}
        for job, decoded in self.decode(name, keys, int8):
            yield keys[job], asdict(decoded)


def _distinct(tasks: Iterable[Task]) -> list[Task]:
    return list({task.key: task for task in tasks}.values())
