"""The scope classifier at work: which tool a request is for, and whether it asks for more than the
calls do.

For the latter, the request is split at words such as "and". A part is *covered* if it alone has one
of the calls' values. A part that is not, and that the classifier takes for a request of its own,
shows that the calls do only some of the work.
"""

import random
import re
from collections import Counter
from functools import lru_cache

import numpy as np

from feasible_mass.core.records import Call, Example
from feasible_mass.engine.encoder import Encoder, load_encoder
from feasible_mass.evaluate.scoring.confidence import NO_TOOL, ScopeClassifier, open_request
from feasible_mass.grammar.grounding.arguments import values_of
from feasible_mass.grammar.grounding.copies import Said
from feasible_mass.grammar.grounding.names import request_of, with_names

_JOIN = re.compile(r"(?:,? (?:and|then|also|plus|as well as|after that)\b|[;.!?](?= ))+", re.I)
_MOST_CHARACTERS, _MOST_PARTS = 1000, 8
_MOST_READ = 1000  # of training's requests, to set the limits
_MOST_FALSE = 0.005  # the share of them whose own references may be taken for partial


class Scope:
    def __init__(self, classifier: ScopeClassifier, encoder: Encoder | None = None) -> None:
        encode = encoder or load_encoder(classifier.encoder, classifier.revision)
        self._classifier = classifier
        self._vector = lru_cache(256)(lambda text: encode([text])[0])

    def probability(self, example: Example, tools: list[str]) -> float | None:
        """Return the chance that one of these tools is due, or with none that no tool is."""
        return self._classifier.probability(self._vector(open_request(example)), tools)

    def is_partial(self, example: Example, calls: list[Call]) -> bool:
        pairs = zip(self._left_over(example, calls), self._classifier.part_limits, strict=True)
        return any(chance > limit for chance, limit in pairs)

    def part_limits(self, examples: list[Example]) -> tuple[float, float]:
        """Return limits that nearly all references stay under. Data in which a model rightly does
        one part and then the next raises them."""
        asked = [each for each in examples if each.kind == "call"]
        asked = random.Random(0).sample(asked, min(len(asked), _MOST_READ))
        chances = [self._left_over(each, with_names(each.calls, each)) for each in asked]
        found = np.quantile(chances or [(0, 0)], 1 - _MOST_FALSE, axis=0, method="higher")
        other, same = np.maximum(found, self._classifier.part_limits).tolist()
        return other, same

    def _left_over(self, example: Example, calls: list[Call]) -> tuple[float, float]:
        """Return the highest chance that an uncovered part is for a tool that was not called, and
        that it is for a called tool once more."""
        values = [value for _, value in values_of(calls)]
        if len(parts := _parts(request_of(example), values)) < 2:
            return 0.0, 0.0
        holding = [[value in Said([part]) for part in parts] for value in values]
        covered = {own.index(True) for own in holding if sum(own) == 1}
        classes, called = self._classifier.classes, Counter(call.name for call in calls)
        tools = [name for name in classes if name not in (NO_TOOL, *example.match_rules.no_call)]
        tools = [name for name in tools if name in example.schemas]
        other = same = 0.0
        for at, part in enumerate(parts if tools else ()):
            if at in covered:
                continue
            vector = self._vector(part)
            chance, tool = max((self._classifier.probability(vector, [t]) or 0, t) for t in tools)
            if tool not in called:
                other = max(other, chance)
            elif len(covered) >= len(calls):  # else this part may be what a call is for
                same = max(same, chance)
        return other, same


def _parts(request: str, values: list[object]) -> list[str]:
    """Split the request, but not inside a value such as "salt and pepper"."""
    request = request[:_MOST_CHARACTERS]
    texts = (re.escape(each) for each in values if isinstance(each, str) and each)
    inside = [found.span() for text in texts for found in re.finditer(text, request, re.I)]
    parts, start = [], 0
    for join in _JOIN.finditer(request):
        if not any(first <= join.start() and join.end() <= end for first, end in inside):
            parts.append(request[start : join.start()])
            start = join.end()
    return [part.strip(" ,") for part in (*parts, request[start:]) if part.strip()][:_MOST_PARTS]
