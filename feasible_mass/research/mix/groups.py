"""Groups of examples that offer the same tools and ask for different things."""

import random
from dataclasses import replace
from itertools import islice

from feasible_mass.core.records import Example, Message, Tool
from feasible_mass.grammar.schema.validity import call_problem
from feasible_mass.research.mix.contrast import contrasting
from feasible_mass.research.mix.neighbours import Neighbours
from feasible_mass.research.mix.requests import Request
from feasible_mass.research.mix.restyle import restyled
from feasible_mass.research.mix.reword import reworded
from feasible_mass.research.mix.values import Values
from feasible_mass.research.mix.variants import Variants, joined

GROUP_SIZE = 4
NO_CALL = "No tool fits."
_DRAWS = 20
_TOOL_COUNTS = (1, 1, 1, 1, 1, 1, 2, 2, 3, 4)


def near_miss(text: str) -> Request:
    return Request({"name": "", "parameters": {}}, text, [])


class Groups:
    def __init__(self, requests: list[Request], rng: random.Random) -> None:
        self._rng, self.neighbours = rng, Neighbours(requests, rng)
        self.variants = Variants(Values(requests, rng), rng)

    def around(self, request: Request, name: str, unserved: int = 0) -> list[Example]:
        """Return a group for the request, and `unserved` more examples that get no call. It is
        short where a drawn call breaks its schema, or a request is drawn twice."""
        if self._rng.random() < 0.15:
            request = self.variants.with_a_list(request) or request
        request, twin = contrasting(request, self._rng)
        # One that cannot be varied could fill its group only with requests that get no call.
        fewest = 1 if twin or request.near_misses or self.variants.with_other_values(request) else 2
        offered = self.with_distractors(request, max(fewest, self._rng.choice(_TOOL_COUNTS)))
        asked = [[each] for each in offered]
        if len(offered) == 1 or self._rng.random() < 0.5:
            asked.append([self._unserved(offered)])
        if twin:
            asked.append([twin])
        if several := self._several(self._rng.choice([request, twin or request])):
            asked.append([several])
        if len(offered) == 1:
            siblings = self.neighbours.by_tool[request.name]
            others = [each for each in siblings if each.tool == request.tool and each != request]
            asked += [[each] for each in self._rng.sample(others, len(others))]
        if len(offered) > 1 and not any(each.earlier for each in offered):
            asked.append(self._rng.sample(offered, 2))
        while len(asked) < GROUP_SIZE:
            asked.append([self._one_more(offered)])
        asked = asked[:GROUP_SIZE]
        for _ in range(unserved):
            drawn = ([self._unserved(offered)] for _ in range(_DRAWS))
            asked += islice((row for row in drawn if row not in asked), 1)
        asked = [[reworded(each, self._rng) for each in row] for row in asked]
        return self.examples(offered, asked, name)

    def with_distractors(self, request: Request, count: int) -> list[Request]:
        offered = [request]
        while len(offered) < count:
            offered.append(self.neighbours.other_than(offered, near=self._rng.random() < 0.6))
        return offered

    def examples(
        self, offered: list[Request], asked: list[list[Request]], name: str
    ) -> list[Example]:
        """Return an example for each list in `asked`. A tool that is not offered gets no call."""
        requests = [request for each in asked for request in each]
        tools = {
            each.name: restyled(
                each.tool, [c for r in requests if r.name == each.name for c in r.calls], self._rng
            )
            for each in self._rng.sample(offered, len(offered))
        }
        definitions = [Tool(type="function", function=t.definition) for t in tools.values()]
        examples = []
        for number, each in enumerate(asked, 1):
            text = joined([request.text for request in each], self._rng)
            calls = [tools[r.name].call(c) for r in each if r.name in tools for c in r.calls]
            messages = [*each[0].earlier, Message(role="user", content=text)]
            example = Example(f"{name}-{number}", messages, definitions, calls)
            if len(example.schemas) == len(tools) and not call_problem(calls, example.schemas):
                reply = "" if calls else NO_CALL
                examples.append(replace(example, text=reply, group=offered[0].name, synthetic=True))
        return examples

    def _several(self, request: Request) -> Request | None:
        """Return a request for several calls of the same tool, preferably a written one."""
        own = self.neighbours.by_tool[request.name]
        own = [e for e in own if len(e.calls) > 1 and e.tool == request.tool and e != request]
        if own and self._rng.random() < 0.6:
            return self._rng.choice(own)
        return self.variants.repeated(request)

    def _unserved(self, offered: list[Request]) -> Request:
        if (misses := offered[0].near_misses) and self._rng.random() < 0.7:
            return near_miss(self._rng.choice(misses))
        other = self.neighbours.other_than(offered, near=self._rng.random() < 0.8)
        if other.near_misses and self._rng.random() < 0.5:
            return near_miss(self._rng.choice(other.near_misses))
        return other

    def _one_more(self, offered: list[Request]) -> Request:
        vary = self._rng.choice([self.variants.with_other_values, self.variants.repeated])
        varied = map(vary, self._rng.sample(offered, len(offered)))
        return next(filter(None, varied), None) or self._unserved(offered)
