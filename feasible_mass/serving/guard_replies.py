"""What is said in place of a withheld output. It claims nothing that the conversation lacks."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import abridged
from feasible_mass.core.records import Example
from feasible_mass.data.results import parsed
from feasible_mass.grammar.grounding.arguments import Place, shapes_at

_MOST_CHARACTERS = 2000  # of one result
_MOST_LISTED = 8
ONE_AT_A_TIME = "I have done nothing yet. Please ask for one thing at a time."
_ASKING = "What should I use for "


def ask_for(place: Place, example: Example) -> str:
    """Return a question for an argument's value, with what its schema allows."""
    shapes = shapes_at(place, example.schemas)
    about = next((each["description"] for each in shapes if each.get("description")), "")
    about = abridged(about.strip().rstrip("."), 120)
    question = f"{_ASKING}{_in_words(place)}{f' ({about})' if about else ''}?"
    listed = [str(v) for each in shapes for v in each.get("enum", ()) if isinstance(v, str)]
    bounds = [
        f"{words} {strict_json.dumps(each[key])}"
        for each in shapes
        for key, words in (("minimum", "at least"), ("maximum", "at most"))
        if key in each
    ]
    if 0 < len(listed) <= _MOST_LISTED:
        return f"{question} It can be {' or '.join(listed)}."
    return f"{question} It must be {' and '.join(bounds)}." if bounds else question


def without_questions(example: Example) -> Example:
    """Leave out `ask_for`'s questions, so that a limit they name does not count as a said value."""
    kept = [
        message
        for message in example.messages
        if not (message["role"] == "assistant" and message["content"].startswith(_ASKING))
    ]
    return replace(example, messages=kept)


def ask_for_entry(place: Place) -> str:
    return f"I cannot tell which {_in_words(place)} you mean. What is its exact name?"


def results_in_words(example: Example) -> str:
    """Return the results with which the conversation ends."""
    spoken = (each for each in reversed(example.messages) if each["role"] != "system")
    results = [*takewhile(lambda message: message["role"] == "tool", spoken)]
    told = [abridged(_result(each["content"]), _MOST_CHARACTERS) for each in reversed(results)]
    if len(told) > 1:
        return "\n".join(["Here are the results:", *(f"- {each}" for each in told)])
    return f"Here is the result: {told[0]}"


def _result(text: str) -> str:
    return _plain(parsed(text)).strip() or "(empty)"


def _plain(value: Any, is_inner: bool = False) -> str:
    """Spell JSON without its punctuation, so that it can be read aloud."""
    if isinstance(value, dict):
        text = ", ".join(f"{key}: {_plain(each, True)}" for key, each in value.items())
    elif isinstance(value, list):
        text = ", ".join(_plain(each, True) for each in value)
    else:
        return value if isinstance(value, str) else strict_json.dumps(value)
    return f"({text})" if is_inner else text


def _in_words(place: Place) -> str:
    return re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", place.keys[-1]).lower()
