"""Sends examples to a model as chat completions, and judges its answers."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

from pydantic import BaseModel, ValidationError
from tqdm.auto import tqdm

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError, notice, notice_once, some_of
from feasible_mass.core.files import first_problem
from feasible_mass.core.records import SERVED, SPENT, Example, Json, Output, Sample
from feasible_mass.data.catalogs import CATALOGS_KEY
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.data.findings import remarks_of_a_row
from feasible_mass.evaluate.adaptation import CAPS, Change, changes_for
from feasible_mass.evaluate.endpoint import Endpoint, Refused
from feasible_mass.evaluate.model_names import without_shots
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.runs.cache import OutputCache
from feasible_mass.evaluate.runs.journal import Journal
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.scoring.prediction_lines import from_response, read_output
from feasible_mass.evaluate.scoring.predictions import in_offered_names, judge_missing
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.evaluate.scoring.summary import CellName
from feasible_mass.formats.openai_chat import request_for, with_plain_names
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES

MAX_TOKENS = 1024
_MOST_REFUSED_AT_FIRST = 8
_MOST_CHANGES = 64  # that are remembered
Complete = Callable[[Example, Json], tuple[Json, float]]  # to a completion, and its seconds


@dataclass
class RemoteModel:
    """Sends requests to an endpoint, and adapts them to what that turns out to refuse."""

    endpoint: Endpoint
    parameters: Json = field(default_factory=dict)  # the user's. A null one is left out
    _changes: deque[Change] = field(default_factory=lambda: deque(maxlen=_MOST_CHANGES))

    def __call__(self, example: Example, request: Json) -> tuple[Json, float]:
        if example.catalogs and self.endpoint.is_ours:
            lists = {name: each.entries() for name, each in example.catalogs.items()}
            request = request | {CATALOGS_KEY: lists}
        elif example.catalogs:
            notice_once(f"{self.endpoint} is not shown the catalogues. A name counts as its id.")
        return self.complete(request)

    def complete(self, request: Json, deadline: float | None = None) -> tuple[Json, float]:
        """Return the completion and its seconds. A change is remembered once it has helped."""
        if any(self.parameters.get(key) for key in CAPS):
            request = request | dict.fromkeys(CAPS)
        request = {k: v for k, v in (request | self.parameters).items() if v is not None}
        for change in self._changes.copy():
            request = change(request)
        tried: list[Change] = []
        while True:
            try:
                answer = self.endpoint.complete(request, deadline and deadline - time.monotonic())
                break
            except Refused as error:
                found = changes_for(error.said, error.param, request, self.parameters)
                if new := [each for each in found if each not in tried][:1]:
                    request, tried = new[0](request), tried + new
                elif "tools" in request and (plain := with_plain_names(request)) != request:
                    request = plain
                else:
                    raise
        for change in (each for each in tried if each not in self._changes.copy()):
            self._changes.append(change)
            notice_once(f"{self.endpoint} {change}.")
        return answer


@dataclass(frozen=True)
class Asker:
    name: str
    complete: Complete
    journal: Journal
    options: Json  # for every request
    clients: int
    refusals: list[str] = field(default_factory=list)

    def samples(self, examples: list[Example], rules: CallRules) -> list[Sample]:
        """Ask for what the journal lacks. A request that is refused has no prediction."""
        requests = [request_for(example, rules) | self.options for example in examples]
        keys = [
            strict_json.digest([self.name, request, [c.digest for c in example.catalogs.values()]])
            for example, request in zip(examples, requests, strict=True)
        ]
        asked = dict(zip(keys, zip(examples, requests, strict=True), strict=True))
        missing = self.unanswered(list(asked))
        with tqdm(None, self.name, len(missing), smoothing=0, disable=not missing) as bar:
            for _ in self.ask({key: asked[key] for key in missing}, len(missing)):
                bar.update()
        if refused := self.refusals:
            notice(f"{len(refused)} requests got no answer: {some_of(refused, 2)}")
        pairs = zip(examples, map(self.answers.get, keys), strict=True)
        return [self._sample(example, answer, rules) for example, answer in pairs]

    @cached_property
    def answers(self) -> dict[str, Json]:
        return dict(self.journal.items())

    def unanswered(self, keys: list[str]) -> list[str]:
        """Begin a round of requests, and return those that the journal lacks."""
        self.refusals.clear()
        missing = [key for key in keys if key not in self.answers]
        if done := len(keys) - len(missing):
            notice(f"{self.name}: {done} of {len(keys)} requests are already answered.")
        return missing

    def ask(self, asked: dict[str, tuple[Example, Json]], in_all: int) -> Iterator[Json | None]:
        """Yield each completion, from the journal or the model, or None if it is refused. These
        requests are some of `in_all`."""

        def completion(key: str) -> Json | None:
            if key not in self.answers:
                try:
                    response, seconds = self.complete(*asked[key])
                except Refused as error:
                    self.refusals.append(f"{asked[key][0].source}: {error}")
                    return None
                self.answers[key] = {"response": response, "seconds": seconds}
                self.journal.add(key, self.answers[key])
            return dict(self.answers[key]["response"])

        pool = ThreadPoolExecutor(self.clients)
        try:
            for each in pool.map(completion, asked):
                if len(self.refusals) >= min(in_all, _MOST_REFUSED_AT_FIRST) and not self.answers:
                    raise InputError(f"{self.refusals[0]} No other request got an answer either.")
                yield each
        finally:
            pool.shutdown(cancel_futures=True)

    def _sample(self, example: Example, answer: Json | None, rules: CallRules) -> Sample:
        verdict = judge_missing(example)
        if answer:
            try:
                return judged_answer(
                    self.name, example, answer["response"], rules, answer["seconds"]
                )
            except InputError as error:
                notice(f"{example.source}: {self.name} gave no usable answer: {error}")
                verdict = replace(verdict, problem=str(error))
        return Sample(example, Output(self.name, SERVED, ""), verdict)


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


def judged_answer(
    name: str, example: Example, completion: Json, rules: CallRules, seconds: float = 0.0
) -> Sample:
    """Judge a chat completion as an output of our own is judged. Refuse a malformed one."""
    choice = completion["choices"][0]
    if choice["message"].get("refusal") or choice.get("finish_reason") == "content_filter":
        raise InputError("it is a refusal")
    try:
        usage = _Usage.model_validate(completion.get("usage") or {})
    except ValidationError as error:
        raise InputError(f"its `usage` is malformed ({first_problem(error)})") from None
    with remarks_of_a_row():  # remarks about a file's format do not apply here
        line = from_response({"choices": [choice]})
        # A call that the server left in the text reaches no client, so it must not parse as one.
        is_left_in = not line.get("calls") and HERMES.tries_to_call(line["output"])
        syntax = SYNTAXES["llama"] if is_left_in else HERMES
        output = in_offered_names(read_output(line, syntax), example, syntax)
    spent = usage.prompt_tokens or 0, usage.completion_tokens or 0, seconds
    output = replace(
        output,
        model=name,
        decoding=SERVED,
        syntax=syntax.name,
        spent=dict(zip(SPENT, spent, strict=True)),
    )
    return Sample(example, output, judge(example, output, syntax, rules.tool_choice))


@dataclass(frozen=True)
class RemoteCells:
    """The cells of the models that `compare` is given as NAME@URL."""

    endpoints: dict[str, Endpoint]
    clients: int
    parameters: Json

    @classmethod
    def among(cls, names: list[str], clients: int, parameters: Json) -> "RemoteCells":
        endpoints = {name: found for name in names if (found := Endpoint.named(name))}
        if len(endpoints) < sum(name in endpoints for name in names):
            raise InputError("a model is named twice. Name each once.")
        if shown := [name for name in endpoints if without_shots(name)[1]]:
            raise InputError(
                f"{min(shown)}: a model behind a URL takes no shots. Remove the suffix."
            )
        return cls(endpoints, clients, parameters)

    def has_tax(self) -> dict[CellName, bool]:
        return {CellName(name, SERVED): False for name in self.endpoints}

    def records(self) -> list[ModelRecord]:
        unknown = dict.fromkeys(("revision", "adapter", "adapter_sha256"))
        return [
            ModelRecord(name=name, base=each.model, url=each.url, clients=self.clients, **unknown)
            for name, each in self.endpoints.items()
        ]

    def samples(
        self, sets: list[EvaluationSet], plan: DecodingPlan, cache: OutputCache
    ) -> list[list[Sample]]:
        """Return each set's samples. No later run reuses them, since a server may change."""
        samples: list[list[Sample]] = [[] for _ in sets]
        options: Json = {"temperature": plan.temperature}
        options |= {"seed": plan.sampling_seed} if plan.temperature else {}
        options["max_tokens"] = plan.config.max_new_tokens or MAX_TOKENS
        for name, endpoint in self.endpoints.items():
            journal = cache.journal(strict_json.digest(str(endpoint)))
            model = RemoteModel(endpoint, self.parameters)
            asker = Asker(name, model, journal, options | self.parameters, self.clients)
            for own, data in zip(samples, sets, strict=True):
                own += asker.samples(data.examples, data.rules)
        return samples
