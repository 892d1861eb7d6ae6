"""Seal-Tools gives orders, after a sentence of introduction. People also just ask."""

import random
import re
from dataclasses import replace

from feasible_mass.research.mix.requests import Request

_INTRODUCTION = re.compile(
    r"^I (?:need|am|'m|want|would)[a-z ,'-]+\. (?=(?:Please|Can you|Could you) )"
)
_ORDER = re.compile(
    r"^(?:Please |Can you |Could you |I need to |I want to |I would like to )*"
    r"(?:retrieve|get|provide(?: me with)?|tell me|find(?: out)?|calculate|know|fetch|determine) "
    r"(the (?!information|details)\w+(?: \w+)?(?<!s) (?:of|for|in) (?:[^.?]|\.\S)+)[.?]",
    re.IGNORECASE,
)
_QUESTIONS = ("What is {}?", "What's {}?", "What would be {}?", "Do you know {}?")


def reworded(request: Request, rng: random.Random) -> Request:
    text = request.text
    if (found := _INTRODUCTION.match(text)) and rng.random() < 0.5:
        values = [str(value).lower() for call in request.calls for value in call.values()]
        if not any(value in found[0].lower() for value in values):
            text = text[found.end() :]
    if (found := _ORDER.match(text)) and rng.random() < 0.6:
        text = rng.choice(_QUESTIONS).format(found[1]) + text[found.end() :]
    return replace(request, text=text)
