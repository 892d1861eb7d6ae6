"""Conversations with the assistant's tools: questions for a missing argument, corrections,
references back, two calls in a turn, and results, of which some are errors."""

import json
import random
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

from feasible_mass.core.records import Call, Example, Json, Message
from feasible_mass.data.messages import assistant_turn
from feasible_mass.data.synthetic.tool_specs import ToolSpec, draw_kind, read_yaml

_FAILS = 0.2  # the share of results that are errors
_TRIES = 50  # to draw a new value


class Dialogue:
    """Writes one conversation. `share` returns the entries of a list that its split may use."""

    def __init__(
        self,
        tools: list[ToolSpec],
        frames: list[str],
        share: Callable[[list[Any]], list[Any]],
        rng: random.Random,
    ) -> None:
        self._tools, self._frames, self._share, self._rng = tools, frames, share, rng
        self._corpus = read_yaml("dialogue")
        self.messages: list[Message] = []

    def asked_and_corrected(self, tool: ToolSpec) -> None:
        self._report([call := self._ask(tool)])
        self._change(tool, call, self._own(tool)["lacks"][0], "corrections")

    def asked_and_thanked(self, tool: ToolSpec) -> None:
        self._report([self._ask(tool)])
        self._say(self._pick("thanks"), text=self._corpus["welcome"])

    def asked(self, tool: ToolSpec) -> None:
        self._ask(tool)

    def referred_to(self, tool: ToolSpec) -> None:
        self._report([call := self._request(tool)])
        key = self._own(tool).get("again")
        self._change(
            tool, call, key or self._own(tool)["lacks"][0], "repeats" if key else "corrections"
        )

    def two_at_once(self, tool: ToolSpec) -> None:
        both = [tool, self._rng.choice(self._tools)]
        drawn = [first := self._drawn(tool), self._drawn(both[1], unlike=first[0])]
        calls = [Call(each.name, values) for each, (values, _) in zip(both, drawn, strict=True)]
        self._say(self._framed(self._pick("joins").join(words for _, words in drawn)), calls)
        if self._rng.random() < 0.5:
            self._report(calls)

    def followed_by_another(self, tool: ToolSpec) -> None:
        self._report([self._request(tool)])
        self._rng.choice((self._request, self._ask))(self._rng.choice(self._tools))

    def _request(self, tool: ToolSpec) -> Call:
        values, words = self._drawn(tool)
        self._say(self._framed(words), [call := Call(tool.name, values)])
        return call

    def _ask(self, tool: ToolSpec) -> Call:
        key, question, alone = (own := self._own(tool))["lacks"]
        values: Json = {}
        spoken = {}
        for name in tool.definition()["function"]["parameters"]["required"]:
            values[name], spoken[name] = self._new_value(tool, name, values)
        opening = self._rng.choice(self._share(own["opens"])).format(**spoken)
        self._say(self._framed(opening), text=question)
        answer = self._pick("answers").format(alone.format(spoken[key]))
        self._say(answer, [call := Call(tool.name, values)])
        return call

    def _change(self, tool: ToolSpec, call: Call, key: str, wordings: str) -> None:
        value, spoken = self._new_value(tool, key, call.arguments)
        words = self._pick(wordings).format(self._own(tool)["lacks"][2].format(spoken))
        self._say(words, [Call(call.name, call.arguments | {key: value})])

    def _report(self, calls: list[Call]) -> None:
        results, reports = zip(*map(self._outcome, calls), strict=True)
        self.messages += [Message(role="tool", content=each) for each in results]
        self.messages.append(assistant_turn([], " ".join(reports)))

    def _outcome(self, call: Call) -> tuple[str, str]:
        """Return a result, and the words that report it."""
        rng, corpus, own = self._rng, self._corpus, self._corpus["tools"][call.name]
        if rng.random() < _FAILS:
            cause = self._pick("causes")
            return rng.choice(corpus["failures"]).format(cause), corpus["apology"].format(cause)
        fields, result = {}, {}
        for key, (kind, *names) in own.get("returns", {}).items():
            fields[key] = result[rng.choice([key, *names])] = draw_kind(kind, corpus, rng)[0]
        text = json.dumps(result, ensure_ascii=False) if result else rng.choice(corpus["successes"])
        return text, own["report"].format(**call.arguments | fields)

    def _say(self, words: str, calls: list[Call] | None = None, text: str = "") -> None:
        request = Message(role="user", content=words[0].upper() + words[1:])
        self.messages += [request, assistant_turn(calls or [], text)]

    def _drawn(self, tool: ToolSpec, unlike: Json | None = None) -> tuple[Json, str]:
        draws = (each for _ in range(_TRIES) if (each := tool.draw(self._rng))[0] != unlike)
        return next(each for each in draws if each[0].get("source", 0) != each[0].get("target"))

    def _new_value(self, tool: ToolSpec, key: str, taken: Json) -> tuple[Any, str]:
        draws = (tool.draw_argument(key, self._rng) for _ in range(_TRIES))
        return next(each for each in draws if each[0] not in taken.values())

    def _own(self, tool: ToolSpec) -> Json:
        return dict(self._corpus["tools"][tool.name])

    def _pick(self, wordings: str) -> str:
        return str(self._rng.choice(self._share(self._corpus[wordings])))

    def _framed(self, words: str) -> str:
        return self._rng.choice(self._frames).format(words)


_PLOTS = (
    Dialogue.asked_and_corrected,
    Dialogue.referred_to,
    Dialogue.two_at_once,
    Dialogue.asked_and_thanked,
    Dialogue.followed_by_another,
    Dialogue.asked,
    Dialogue.asked,  # twice, since it is short
)


def dialogues(
    name: str,
    count: int,
    tools: list[ToolSpec],
    frames: list[str],
    share: Callable[[list[Any]], list[Any]],
) -> Iterator[Example]:
    """Yield the turns of `count` conversations. Every tool meets every plot once in 84."""
    rng, offered = random.Random(name), [tool.definition() for tool in tools]
    for number, plot, tool in zip(range(1, count + 1), cycle(_PLOTS), cycle(tools)):
        plot(dialogue := Dialogue(tools, frames, share, rng), tool)
        turns = [at for at, each in enumerate(dialogue.messages) if each["role"] == "assistant"]
        for turn, at in enumerate(turns, 1):
            reference = dialogue.messages[at]
            yield Example(
                id=f"{name}-{number}#{turn}",
                messages=dialogue.messages[:at],
                tools=offered,
                calls=[Call(**each["function"]) for each in reference.get("tool_calls", ())],
                text=reference["content"],
                group=f"{name}-{number}",
                source=f"synthetic:{name}-{number}",
            )
