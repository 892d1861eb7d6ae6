"""Which requests are about tools like a given one, by the rare words that the tools share."""

import random
from collections import Counter, defaultdict
from math import log, sqrt

from feasible_mass.research.mix.requests import Request, stems

_SAME_JOB = 0.5  # from this cosine on, either tool might serve the other's request
_NEAREST = 12


class Neighbours:
    def __init__(self, requests: list[Request], rng: random.Random) -> None:
        self._rng, self._requests = rng, requests
        self.by_tool: dict[str, list[Request]] = defaultdict(list)
        for request in requests:
            self.by_tool[request.name].append(request)
        words = {name: _words(each[0]) for name, each in self.by_tool.items()}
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
        """Return a request that none of their tools serves; if `near`, on a like subject."""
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


def _words(request: Request) -> list[str]:
    return sorted(stems(f"{request.name} {request.tool['description']}"))
