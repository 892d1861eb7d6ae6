"""Builds the training mix and its development files.

Training examples come in groups that offer the same tools and ask for different things. A group is
one batch, so its tools are computed once. One tool in eight is held out for development.
"""

import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from math import log, sqrt
from pathlib import Path

from feasible_mass.core.files import write_records
from feasible_mass.core.records import Example, Message, Tool
from feasible_mass.core.staging import staged_files
from feasible_mass.data.chat import as_record
from feasible_mass.data.load import Loader
from feasible_mass.grammar.schema.validity import call_problem
from feasible_mass.research.mix.requests import Request, requests_in, stems, written_requests
from feasible_mass.research.mix.restyle import contrasting, restyled, reworded
from feasible_mass.research.mix.variants import Variants, joined

_DEV_SIZES = {"one-tool": 160, "several-tools": 80, "repeated": 80, "no-call": 80}
_DEV_ONE_IN = 8
_REQUESTS_PER_TOOL = 3

GROUP_SIZE = 4
NO_CALL = "No tool fits."
_DRAWS = 20  # tries to find an unserved request that the group lacks
_TOOL_COUNTS = (1, 1, 1, 1, 1, 1, 2, 2, 3, 4)

_SAME_JOB = 0.5  # above this cosine, either tool might serve the other's request
_NEAREST = 12


def build_mix(
    data: list[str],
    out: Path,
    size: int,
    turns: int,
    overwrite: bool,
    unserved: int = 0,
    informal_turns: int = 0,
) -> None:
    """Write `size` training groups and the development files into `out`. In each round, a written
    request is used `turns` times and an informal one `informal_turns` times.
    """
    public, held = _divided(_read_requests(*data))
    written, written_held = _divided(list(written_requests()))
    files = {
        f"dev-{kind}": list(islice(_development(held, kind), most))
        for kind, most in _DEV_SIZES.items()
    }
    files["dev-written"] = list(_written_development(written_held))
    informal = list(written_requests("informal.txt")) if informal_turns else []
    synthetic = _read_requests("synthetic:train")
    groups = _training(
        [(public + synthetic, 1), (written, turns), (informal, informal_turns)], unserved
    )
    files["train"] = [example for group in islice(groups, size) for example in group]
    paths = {name: out / f"{name}.jsonl" for name in files}
    with staged_files(list(paths.values()), overwrite) as places:
        for place, examples in zip(places, files.values(), strict=True):
            write_records(place, map(as_record, examples))
    print(
        f"Drew on {len(public)} public requests and {len(written + informal)} model-written ones."
    )
    for name, examples in files.items():
        calls = Counter(min(len(example.calls), 2) for example in examples)
        print(
            f"{paths[name]}: {calls[1]} with one call, {calls[2]} with more, {calls[0]} with none"
        )


def _read_requests(*names: str) -> list[Request]:
    kept, counts = [], Counter[str]()
    for example in Loader().examples(*names):
        for request in requests_in(example):
            counts[request.name] += 1
            if counts[request.name] <= _REQUESTS_PER_TOOL:
                kept.append(request)
    return kept


def _divided(requests: list[Request]) -> tuple[list[Request], list[Request]]:
    """Divide the requests into training and held-out ones, by a hash of the tool's name."""
    held = {each.name for each in requests if zlib.crc32(each.name.encode()) % _DEV_ONE_IN == 0}
    return [r for r in requests if r.name not in held], [r for r in requests if r.name in held]


def _training(turns: list[tuple[list[Request], int]], unserved: int = 0) -> Iterator[list[Example]]:
    """Yield groups endlessly. Each round uses every list of requests its given number of times."""
    rng, numbers = random.Random(0), count(1)
    groups = Groups([each for requests, times in turns if times for each in requests], rng)
    a_round = [each for requests, times in turns for each in requests * times]
    while True:
        for request in rng.sample(a_round, len(a_round)):
            group = groups.around(request, f"mix-{next(numbers)}", unserved)
            if len(group) == GROUP_SIZE + unserved:
                yield group


def _development(requests: list[Request], kind: str) -> Iterator[Example]:
    rng = random.Random(kind)
    groups = Groups(requests, rng)
    for number, request in enumerate(rng.sample(requests, len(requests)), 1):
        offered = groups.with_distractors(request, rng.randint(2, 4) if "several" in kind else 1)
        asked = request if len(request.calls) == 1 else None
        if kind == "repeated":
            asked = groups.variants.repeated(request) if asked else request
        elif kind == "no-call":
            asked = groups.neighbours.other_than(offered, near=True)
        if asked:
            yield from groups.examples(offered, [[asked]], f"{kind}-{number}")


def _written_development(requests: list[Request]) -> Iterator[Example]:
    groups = Groups(requests, random.Random(0))
    for name, own in groups.neighbours.by_tool.items():
        asked = [*own, *map(_near_miss, own[0].near_misses)]
        yield from groups.examples(own[:1], [[each] for each in asked], name)


def _near_miss(text: str) -> Request:
    return Request({"name": "", "parameters": {}}, text, [])


class Groups:
    def __init__(self, requests: list[Request], rng: random.Random) -> None:
        self._rng, self.neighbours = rng, Neighbours(requests, rng)
        self.variants = Variants(requests, rng)

    def around(self, request: Request, name: str, unserved: int = 0) -> list[Example]:
        """Return a group for the request, plus `unserved` examples with no call. The group comes
        out short if a drawn call breaks its schema, or a request is drawn twice.
        """
        if self._rng.random() < 0.15:
            request = self.variants.with_a_list(request) or request
        request, twin = contrasting(request, self._rng)
        # A request that cannot be varied needs a second tool to fill its group.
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
            return _near_miss(self._rng.choice(misses))
        other = self.neighbours.other_than(offered, near=self._rng.random() < 0.8)
        if other.near_misses and self._rng.random() < 0.5:
            return _near_miss(self._rng.choice(other.near_misses))
        return other

    def _one_more(self, offered: list[Request]) -> Request:
        vary = self._rng.choice([self.variants.with_other_values, self.variants.repeated])
        varied = map(vary, self._rng.sample(offered, len(offered)))
        return next(filter(None, varied), None) or self._unserved(offered)


class Neighbours:
    """Finds tools on a similar subject, by the IDF-weighted cosine of their descriptions."""

    def __init__(self, requests: list[Request], rng: random.Random) -> None:
        self._rng, self._requests = rng, requests
        self.by_tool: dict[str, list[Request]] = defaultdict(list)
        for request in requests:
            self.by_tool[request.name].append(request)
        words = {
            name: sorted(stems(f"{name} {own[0].tool['description']}"))
            for name, own in self.by_tool.items()
        }
        counts = Counter(word for each in words.values() for word in each)
        self._vectors: dict[str, dict[str, float]] = {}
        self._tools_with: dict[str, list[str]] = defaultdict(list)
        for name, each in words.items():
            weights = {word: log(len(words) / counts[word]) for word in each}
            norm = sqrt(sum(weight**2 for weight in weights.values())) or 1
            self._vectors[name] = {word: weight / norm for word, weight in weights.items()}
            for word in each:
                self._tools_with[word].append(name)

    def other_than(self, requests: list[Request], near: bool) -> Request:
        """Return a request that none of their tools serves, on a similar subject if `near`."""
        cosines = [self._cosines(request.name) for request in requests]
        barred = {request.name for request in requests}
        barred |= {name for each in cosines for name in each if each[name] >= _SAME_JOB}
        nearest = [name for name, _ in cosines[0].most_common() if name not in barred][:_NEAREST]
        if near and nearest:
            return self._rng.choice(self.by_tool[self._rng.choice(nearest)])
        return self._rng.choice([each for each in self._requests if each.name not in barred])

    def _cosines(self, name: str) -> Counter[str]:
        cosines: dict[str, float] = defaultdict(float)
        for word, weight in self._vectors[name].items():
            for other in self._tools_with[word]:
                cosines[other] += weight * self._vectors[other][word]
        return Counter(cosines)
