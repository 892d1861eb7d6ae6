"""Runs tasks on models: each with its own prompt, one in memory, and nothing decoded twice."""

import gc
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property

import torch
from tqdm.auto import tqdm

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Decoded
from feasible_mass.engine import hardware
from feasible_mass.engine.call_formats import load_call_formats, vocabulary_digest
from feasible_mass.engine.interface import Engine
from feasible_mass.engine.loop import decode
from feasible_mass.engine.selection import engine_factory
from feasible_mass.engine.sources import ModelSource, fingerprints
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.evaluate.runs.output_cache import OutputCache
from feasible_mass.evaluate.runs.results import versions_of
from feasible_mass.evaluate.runs.trace_file import as_line
from feasible_mass.evaluate.runs.unfinished import Conditions
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.work_queue import WorkQueue
from feasible_mass.formats.call_format import CallFormatRecord
from feasible_mass.formats.templates import displaced_syntax
from feasible_mass.formats.thought import always_thinks
from feasible_mass.grammar.grammars import Grammars

LIBRARIES = ("torch", "transformers", "peft", "xgrammar")
# Raise one when a job would decode differently there, so that no old one is reused.
DECODER_VERSIONS = {"cpu": 1, "cuda": 2}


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
        self._loaded: dict[str, Callable[[int, int], Engine]] = {}

    @cached_property
    def weights(self) -> dict[str, str]:
        return fingerprints(self.sources)

    @property
    def libraries(self) -> tuple[str, ...]:
        quantized = any(source.quantization for source in self.sources.values())
        return LIBRARIES + ("bitsandbytes",) * quantized

    @cached_property
    def conditions(self) -> dict[str, Conditions]:
        return {
            name: Conditions(
                vocabulary=vocabulary_digest(call_format),
                call_format=call_format.record(),
                device=self.device_name,
                dtype=self.dtype,
                versions={"decoder": DECODER_VERSIONS[self.device], **versions_of(*LIBRARIES)},
            )
            for name, call_format in self.formats.items()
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
            tool_prompt=call_format.tool_prompt,
            key_order=call_format.key_order,
            displaced_syntax=displaced_syntax(call_format.tokenizer, call_format.syntax),
            always_thinks=always_thinks(call_format.tokenizer.chat_template),
            max_thought_tokens=call_format.thought.max_tokens if call_format.thought else None,
            merged_from=source.merged_from,
            call_format=None if own == self.format_record() else own,
        )

    def fits(self, name: str, task: Task, more: int = 0) -> bool:
        """Say whether the model's context holds the task, and `more` tokens."""
        size = self.sources[name].context_length
        return not size or len(task.job.prompt_ids) + task.most_new_tokens + more <= size

    def check_fit(self, name: str, tasks: Iterable[Task], more: int = 0) -> None:
        for task in tasks:
            if not self.fits(name, task, more):
                raise InputError(
                    f"{task.example.source}: a prompt of {len(task.job.prompt_ids) + more} tokens "
                    f"and {task.most_new_tokens} new ones exceed the context of {name}, "
                    f"{self.sources[name].context_length}. Shorten the record, or lower "
                    f"--max_new_tokens{' or --max_thought_tokens' * bool(task.job.thinking)}."
                )

    def decoded(
        self, name: str, tasks: Iterable[Task], outputs: OutputCache, label: str = ""
    ) -> dict[str, Decoded]:
        """Return each task's traces by its key, decoding those not stored. For rank 0 only. The
        other processes `assist` with the 2×2's tasks, which are those without a `label`."""
        distinct, is_shared, label = _distinct(tasks), not label, f"{name} {label}".strip()
        keys = [task.key for task in distinct]
        fingerprint = strict_json.digest([self.weights[name], self.conditions[name].model_dump()])
        lengths = {task.key: len(task.job.reference_ids) for task in distinct}
        store, missing = outputs.open(label, fingerprint, lengths)
        numbers = [number for number, key in enumerate(keys) if key in missing]
        if is_shared:
            numbers = self.queue.scatter(numbers, self._work(name, distinct))
        own = [distinct[at] for at in numbers]
        if missing:
            for line in tqdm(self._lines_of_all(name, own), label, len(missing), smoothing=0):
                store.add_line(line)
        wanted = set(keys)
        return {key: decoded for key, decoded in store.items() if key in wanted}

    def assist(self, name: str, tasks: Iterable[Task]) -> None:
        """Decode this process's share of a call of `decoded` in rank 0."""
        distinct = _distinct(tasks)
        numbers = self.queue.receive(self._work(name, distinct))
        for line in self._lines(name, [distinct[number] for number in numbers]):
            self.queue.submit(line)

    def unload(self) -> None:
        if self._loaded:
            self._loaded.clear()
            gc.collect()

    @cached_property
    def queue(self) -> WorkQueue:
        return WorkQueue()

    def _work(self, name: str, tasks: list[Task]) -> str:
        """Return a digest of what the processes must agree on. Their devices may differ."""
        keys = [task.key for task in tasks]
        conditions = self.conditions[name].replace(device=None).model_dump()
        return strict_json.digest([self.weights[name], keys, conditions])

    def _lines_of_all(self, name: str, own: list[Task]) -> Iterator[str]:
        for line in self._lines(name, own):
            yield line
            yield from self.queue.poll()
        yield from self.queue.drain()

    def _lines(self, name: str, tasks: list[Task]) -> Iterator[str]:
        """Decode the tasks, and yield each one's line for the trace file."""
        if not tasks:
            return
        source, keys = self.sources[name], {task.job: task.key for task in tasks}
        if name not in self._loaded:
            self.unload()
            hardware.keep_freed_memory()
            model = load_for_decoding(source, self.dtype, self.device)
            self._loaded[name] = engine_factory(model, may_fuse=True)
        limits = self._config.decode_batch_size, self._config.decode_batch_tokens
        engine = self._loaded[name](*limits)
        if tasks[0].only:  # it is timed, so it must not profit from an earlier strategy
            self.grammars(name).forget()
        for job, decoded in decode(keys, engine, self.grammars(name)):
            yield as_line(keys[job], decoded)


def _distinct(tasks: Iterable[Task]) -> list[Task]:
    return list({task.key: task for task in tasks}.values())
