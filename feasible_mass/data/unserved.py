"""Draws requests that a specialist's tools do not serve from the bank in `unserved.txt`.

A model that only sees requests for its tools learns to always call one. These examples teach it to
decline, and are restyled to look like the user's own requests.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from itertools import zip_longest
from typing import NamedTuple

from feasible_mass.core.records import Example, Json, Message, Tool
from feasible_mass.data.synthetic.pools import words_of
from feasible_mass.grammar.grounding.arguments import values_of
from feasible_mass.grammar.grounding.names import with_names
from feasible_mass.grammar.schema.structure import parts_with_paths

SOURCE = "the bank of unserved requests"
_HELD_OUT = 0.15  # share of topics kept for development
_EVIDENCE = 0.01  # a tool serves a topic if this share of its requests, and at least two, match
_LATEST_TURN = 3
_MOST_READ = 500  # requests per tool
_LINKING_WORDS = {"to", "on", "off", "by", "for", "in", "up", "of", "the", "get", "set", "id"}
_OPENING = re.compile(r"(?:[\w' ]{1,25}[,:]|please|pls) ", re.IGNORECASE)
_CLOSING = re.compile(r"(?:[,.] [\w' ]{1,15}| please| pls| thanks)[.!?]*$", re.IGNORECASE)
_QUESTION = re.compile(
    r"(?:wh\w+|how|is|are|was|do|does|did|has|can|could|would|should|will|any)\b", re.IGNORECASE
)
_STATEMENT = re.compile(r"(?:i|we|my|the|it|a|there)\b|\d", re.IGNORECASE)


class Topic(NamedTuple):
    rule: list[list[str]]  # a tool serves the topic if its text has a word of each group
    requests: list[str]

    @property
    def has_placeholders(self) -> bool:
        return "{" in self.requests[0]


class Unserved(NamedTuple):
    training: list[Example]  # every prefix covers many topics, and is one third near misses
    development: list[Example]  # on topics that training lacks
    served_topics: int


@cache
def topics() -> list[Topic]:
    text = (files(__package__) / "unserved.txt").read_text(encoding="utf-8")
    lists = {name: words.split() for name, words in re.findall(r"(?m)^([A-Z]+) = (.*)", text)}
    found = []
    for heading, body in re.findall(r"(?m)^\[(.*)\]\n((?:.+\n)+)", text):
        groups = (group.split() for group in heading.split("+"))
        rule = [[word for each in group for word in lists.get(each, [each])] for group in groups]
        found.append(Topic(rule, re.split(r" \| |\n", body.strip())))
    return found


def draw_unserved(examples: list[Example], others: Iterable[Example], reply: Example) -> Unserved:
    """Return examples for the topics that the examples' tools do not serve, each with the reference
    of `reply`. None repeats a request of `examples` or `others`.
    """
    rng, log = random.Random(0), _Log(examples)
    plain = [topic for topic in topics() if not topic.has_placeholders]
    unserved = [topic for topic in plain if not log.serves(topic.rule)]
    rng.shuffle(unserved)
    shuffled = [rng.sample(topic.requests, len(topic.requests)) for topic in unserved]
    cut = round(_HELD_OUT * len(shuffled))
    held, trained = _interleaved(shuffled[:cut]), _interleaved(shuffled[cut:])

    near_held, near = [], []
    for topic in (each for each in topics() if each.has_placeholders):
        first, *rest = rng.sample(topic.requests, len(topic.requests))
        near_held.append(list(log.filled(topic.rule, [first], rng))[:4])
        near.append(list(log.filled(topic.rule, rest, rng)))
    drawn = _interleaved([trained[::2], _interleaved(near)[: len(trained) // 2], trained[1::2]])

    seen = {words_of(each.messages[-1]["content"]) for each in (*examples, *others)}

    # A request takes over its model's history, which it would be slow to train on again if long.
    # After a question, it would teach the model to decline the answer.
    early = (each for each in log.asked if each.turn <= _LATEST_TURN)
    models = [each for each in early if not _answers_a_question(each)] or log.asked

    def written(requests: list[str], side: str) -> Iterator[Example]:
        for number, request in enumerate(requests, 1):
            model = rng.choice(models)
            text = log.restyled(request, model.messages[-1]["content"])
            if seen.isdisjoint((words_of(request), words_of(text))):
                seen.add(words_of(request))
                yield replace(
                    reply,
                    id=f"unserved-{side}-{number}",
                    messages=[*model.messages[:-1], Message(role="user", content=text)],
                    tools=model.tools,
                    catalogs=model.catalogs,
                    group=None,
                    source=f"{SOURCE}, {request!r}",
                )

    if not log.asked:
        return Unserved([], [], 0)
    training = list(written(drawn, "train"))
    development = list(written(held + _interleaved(near_held), "dev"))
    return Unserved(training, development, len(plain) - len(unserved))


@dataclass
class _ToolUse:
    """One tool's definition, and how the examples use it."""

    name: list[str]
    arguments: list[str]  # the words in their names
    definition: str
    requests: list[str]
    values: list[str]

    @property
    def noun(self) -> str:
        return next((w for w in reversed(self.name) if w not in _LINKING_WORDS), self.name[-1])


class _Log:
    """The user's examples that call a tool: their topics, values and style."""

    def __init__(self, examples: list[Example]) -> None:
        self.asked = [e for e in examples if e.kind == "call" and e.messages[-1]["role"] == "user"]
        offered = {tool["function"]["name"]: tool for e in self.asked for tool in e.tools}
        self._tools = {name: _described(tool) for name, tool in offered.items()}
        users: dict[str, set[str]] = defaultdict(set)
        for example in random.Random(0).sample(self.asked, len(self.asked)):
            request = example.messages[-1]["content"].strip()[:1000]
            for call in with_names(example.calls, example):
                if (tool := self._tools.get(call.name)) and len(tool.requests) < _MOST_READ:
                    tool.requests.append(request)
                    texts = (value for _, value in values_of([call]) if isinstance(value, str))
                    tool.values += (text for text in texts if 3 < len(text) < 40)
                    for frame in _frame(request):
                        users[frame].add(call.name)
        # An opening or closing that is used with several tools is a courtesy.
        self._courtesies = {frame for frame, names in users.items() if len(names) > 1}
        for tool in self._tools.values():
            tool.requests = list(map(self._bare, tool.requests))
        self._words = {name: list(map(words_of, t.requests)) for name, t in self._tools.items()}

    def serves(self, rule: list[list[str]]) -> bool:
        """Return whether some tool's definition, or enough of its requests, match the rule."""
        if not all(rule):
            return False
        groups = [_any_of(group) for group in rule]

        def fits(text: str) -> bool:
            return all(group.search(text) for group in groups)

        return any(
            fits(tool.definition)
            or sum(map(fits, self._words[name])) >= max(2, _EVIDENCE * len(tool.requests))
            for name, tool in self._tools.items()
        )

    def filled(
        self, rule: list[list[str]], templates: list[str], rng: random.Random
    ) -> Iterator[str]:
        """Yield the templates in a random order, once for each tool that can fill them."""
        tools = []
        for tool in self._tools.values():
            nouns = [w for w in (*tool.name[1:], *tool.arguments) if w not in _LINKING_WORDS]
            own = [[tool.noun, *nouns] if group == ["{thing}"] else group for group in rule]
            if tool.requests and not self.serves(own):
                tools.append(tool)
        pairs = [(tool, template) for tool in tools for template in templates]
        for tool, template in rng.sample(pairs, len(pairs)):
            orders = [r for r in tool.requests if not (_QUESTION.match(r) or _STATEMENT.match(r))]
            slots: Json = {"thing": [tool.noun], "value": tool.values, "request": orders}
            if all(slots[name] for name in re.findall(r"\{(\w+)\}", template)):
                yield template.format_map({k: rng.choice(v) for k, v in slots.items() if v})

    def restyled(self, request: str, model: str) -> str:
        """Copy the courtesies, case and punctuation of the real request `model`, so that style does
        not reveal which requests to decline.
        """
        opening, closing = (each if each in self._courtesies else "" for each in _frame(model))
        is_question = bool(_QUESTION.match(request))
        if is_question and not opening.endswith((", ", ": ")):
            opening = ""
        text = opening + request + closing
        if not closing and model.rstrip().endswith((".", "?", "!")):
            text += "?" if is_question else "."
        if model.islower():
            return text.lower()
        return text[0].upper() + text[1:] if model[:1].isupper() else text

    def _bare(self, request: str) -> str:
        opening, closing = (each if each in self._courtesies else "" for each in _frame(request))
        bare = request.removeprefix(opening).removesuffix(closing).rstrip(".!? ")
        return bare[:1].lower() + bare[1:]


def _answers_a_question(example: Example) -> bool:
    return any(m["role"] == "assistant" and "?" in m["content"] for m in example.messages[-2:])


def _frame(request: str) -> tuple[str, str]:
    """Return the request's opening and closing words, if they could be courtesies."""
    opening, closing = _OPENING.match(request), _CLOSING.search(request[-40:])
    return opening[0] if opening else "", closing[0] if closing else ""


def _described(tool: Tool) -> _ToolUse:
    function = tool["function"]
    parts = [part for _, part in parts_with_paths(function["parameters"])]
    arguments = words_of(" ".join(key for part in parts for key in part.get("properties", ())))
    listed = (str(value) for part in parts for value in part.get("enum", ()))
    about = " ".join([function["name"], str(function.get("description", "")), *listed])
    name = words_of(function["name"]).split()
    return _ToolUse(name, arguments.split(), f"{words_of(about)} {arguments}", [], [])


def _any_of(words: list[str]) -> re.Pattern[str]:
    stems = (re.escape(w[:-1]) + r"\b" if w.endswith(".") else re.escape(w) for w in words)
    return re.compile(rf"\b(?:{'|'.join(stems)})")


def _interleaved(lists: list[list[str]]) -> list[str]:
    return [each for row in zip_longest(*lists) for each in row if each]
