"""Sends a teacher its assignments, within a budget of tokens, and journals its answers."""

from collections.abc import Iterator
from dataclasses import dataclass

from tqdm.auto import tqdm

from feasible_mass.core import strict_json
from feasible_mass.core.records import Example, Json
from feasible_mass.data.messages import without_thought
from feasible_mass.data.seeds.teacher import Assignment, Teaching
from feasible_mass.evaluate.adaptation import CAPS
from feasible_mass.evaluate.remote import MAX_TOKENS, Asker

_TEMPERATURE = 0.8
_BYTES_A_TOKEN = 3  # fewer than any usual tokenizer has, so that the estimate is high


@dataclass
class Lessons:
    asker: Asker
    budget: int  # tokens of prompts and answers, those of earlier runs included
    spent: int = 0

    def give(self, teaching: Teaching, assignments: list[Assignment]) -> bool:
        """Return whether the budget covered all of them."""
        asker, blank = self.asker, Example("", [], [], [], source="a teacher's request")
        options = asker.options | {"temperature": asker.options.get("temperature") or _TEMPERATURE}
        requests = [
            {"messages": each.messages, "seed": at} | options for at, each in enumerate(assignments)
        ]
        keys = [strict_json.digest([asker.name, request]) for request in requests]
        asker.unanswered(keys)
        with tqdm(None, asker.name, len(keys)) as bar:
            for wave in self._waves(requests):
                completions = asker.ask({keys[at]: (blank, requests[at]) for at in wave}, len(keys))
                for at, completion in zip(wave, completions, strict=True):
                    self.spent += _tokens(requests[at], completion) if completion else 0
                    teaching.take(assignments[at], _text(completion) if completion else None)
                bar.set_postfix_str(f"{len(teaching.kept)} kept, {self.spent} tokens", False)
                bar.update(len(wave))
        return len(teaching.kept) + teaching.rejected.total() == len(keys)

    def _waves(self, requests: list[Json]) -> Iterator[range]:
        """Yield the next requests to send at once: as many as fit if each uses all its tokens."""
        start = 0
        while True:
            room, end = self.budget - self.spent, start
            for request in requests[start : start + self.asker.clients]:
                room -= _estimate(request["messages"]) + _most_written(request)
                end += room >= 0
            if end == start:
                return
            yield range(start, end)
            start = end


def _most_written(request: Json) -> int:
    return max((request[key] for key in CAPS if type(request.get(key)) is int), default=MAX_TOKENS)


def _text(completion: Json) -> str | None:
    choice = completion["choices"][0]
    text = choice["message"].get("content")
    is_whole = isinstance(text, str) and choice.get("finish_reason") in ("stop", None)
    return without_thought(text) if is_whole else None


def _tokens(request: Json, completion: Json) -> int:
    match completion.get("usage"):
        case {"prompt_tokens": int(read), "completion_tokens": int(written)} if read + written > 0:
            return read + written
    return _estimate([request["messages"], completion["choices"][0]["message"]])


def _estimate(value: object) -> int:
    return len(strict_json.dumps(value).encode(errors="replace")) // _BYTES_A_TOKEN
