"""Puts examples to a model that speaks chat completions, and judges what it answers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from pydantic import BaseModel, ValidationError
from tqdm.auto import tqdm

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError, some_of
from feasible_mass.core.notices import notice, notice_once
from feasible_mass.core.records import SERVED, SPENT, Example, Json, Output, Sample
from feasible_mass.core.stored import first_problem
from feasible_mass.data.catalogs import CATALOGS_KEY
from feasible_mass.data.remarks import remarks_of_a_row
from feasible_mass.evaluate.endpoint import Endpoint, Refused
from feasible_mass.evaluate.runs.journal import Journal
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.scoring.prediction_lines import from_response, read_output
from feasible_mass.evaluate.scoring.predictions import in_offered_names, judge_missing
from feasible_mass.formats.openai_chat import request_for, with_plain_names
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES

MAX_TOKENS = 1024
_MOST_REFUSED_AT_FIRST = 8
_OPTIONAL = ("temperature", "seed", "max_tokens", "parallel_tool_calls")
Complete = Callable[[Example, Json], tuple[Json, float]]  # to a completion, and its seconds


@dataclass
class RemoteModel:
    """Adapts each request to what the endpoint turns out to take."""

    endpoint: Endpoint
    _left_out: set[str] = field(default_factory=set)

    def __call__(self, example: Example, request: Json) -> tuple[Json, float]:
        if example.catalogs and self.endpoint.is_ours:
            lists = {name: each.entries() for name, each in example.catalogs.items()}
            request = request | {CATALOGS_KEY: lists}
        elif example.catalogs:
            notice_once(f"{self.endpoint} is not shown the catalogues. A name counts as its id.")
        while True:
            request = {key: value for key, value in request.items() if key not in self._left_out}
            try:
                return self.endpoint.complete(request)
            except Refused as error:
                if (key := error.unsupported) in _OPTIONAL and key in request:
                    self._left_out.add(key)
                    notice_once(f"{self.endpoint} refuses `{key}`, so it is left out.")
                elif "tools" in request and (plain := with_plain_names(request)) != request:
                    request = plain
                else:
                    raise


@dataclass(frozen=True)
class Asker:
    name: str
    complete: Complete
    journal: Journal
    options: Json  # for every request
    clients: int

    def samples(self, examples: list[Example], rules: CallRules) -> list[Sample]:
        """Ask for what the journal lacks. A request that is refused has no prediction."""
        requests = [request_for(example, rules) | self.options for example in examples]
        keys = [
            strict_json.digest([self.name, request, [c.digest for c in example.catalogs.values()]])
            for example, request in zip(examples, requests, strict=True)
        ]
        answers = self.journal.answers
        missing = {
            k: pair for k, *pair in zip(keys, examples, requests, strict=True) if k not in answers
        }
        if done := len(set(keys)) - len(missing):
            notice(f"{self.name}: {done} of {len(set(keys))} requests are already answered.")
        if missing:
            self._ask(missing)  # type: ignore[arg-type]
        pairs = zip(examples, map(answers.get, keys), strict=True)
        return [self._sample(example, answer, rules) for example, answer in pairs]

    def _ask(self, missing: dict[str, tuple[Example, Json]]) -> None:
        def ask(key: str) -> str | None:
            try:
                completion, seconds = self.complete(*missing[key])
            except Refused as error:
                return f"{missing[key][0].source}: {error}"
            self.journal.add(key, {"response": completion, "seconds": seconds})
            return None

        refused, pool = [], ThreadPoolExecutor(self.clients)
        try:
            for refusal in tqdm(pool.map(ask, missing), self.name, len(missing), smoothing=0):
                refused += [refusal] if refusal else []
                is_hopeless = len(refused) >= min(len(missing), _MOST_REFUSED_AT_FIRST)
                if is_hopeless and not self.journal.answers:
                    raise InputError(f"{refused[0]} It answers no other request either.")
        finally:
            pool.shutdown(cancel_futures=True)
        if refused:
            notice(f"{len(refused)} requests got no answer: {some_of(refused, 2)}")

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
    with remarks_of_a_row():  # they speak of a file's syntax, which is ours here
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
