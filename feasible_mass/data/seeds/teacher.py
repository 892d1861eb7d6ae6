"""Has a model, the teacher, write the user's words for calls that are drawn here.

So the label is known before the text is. The text is kept only if it states the call's values and
no others that the seeds know, and repeats no other request. That catches a careless teacher, but
not one that writes the right values into a request for something else.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

from feasible_mass.core import strict_json
from feasible_mass.core.records import Example, Message
from feasible_mass.data.checks import reference_problem
from feasible_mass.data.seeds.dialogues import askable, followed, question_for
from feasible_mass.data.seeds.growth import Growth, as_example, function_of, with_request
from feasible_mass.data.seeds.templates import Mention, Template, find, names_of
from feasible_mass.data.synthetic.pools import words_of
from feasible_mass.data.synthetic.tool_specs import read_yaml

_KINDS = ("request",) * 4 + ("conversation",) + ("request",) * 4 + ("near miss",)
_SHOTS, _TRIES = 3, 10
_MOST_CHARACTERS = 400
_ROLE = (
    "You write what a user types or says to an assistant. Reply with the user's words alone, on "
    "one line. Word it in a new way each time."
)
_STYLES = ("short", "casual", "polite", "a question", "spoken", "direct", "with a reason")


class Unusable(Exception):
    """The teacher's text cannot be kept. The message completes "rejected, because it ..."."""


@dataclass(frozen=True)
class Assignment:
    messages: list[Message]
    read: Callable[[str], list[Example]]  # from the teacher's text to the turns of a conversation


class Teaching:
    """The teacher sees only the seeds of `growth`, but must repeat none of `seeds`."""

    def __init__(self, growth: Growth, seeds: list[Example], author: str, refusal: str) -> None:
        self._growth, self._author, self._refusal, self._rng = growth, author, refusal, growth.rng
        self._seen = {_folded(each.messages[-1]["content"]) for each in seeds}
        self.kept: list[list[Example]] = []
        self.rejected = Counter[str]()

    def assignments(self, per_tool: int) -> Iterator[Assignment]:
        """Yield them for one tool after another, so that a small budget covers every tool."""
        for _, kind in zip(range(per_tool), cycle(_KINDS)):
            for tool in filter(None, self._growth.by_tool):
                drawn = (self._growth.template(tool) for _ in range(_TRIES))
                if not (template := next((each for each in drawn if not each.unplaced), None)):
                    continue  # no text could be checked against such a call
                special = {"conversation": self._conversation, "near miss": self._near_miss}
                yield (kind in special and special[kind](template)) or self._request(template)

    def take(self, assignment: Assignment, text: str | None) -> None:
        """Keep the teacher's text if it is usable. None stands for a refused or cut answer."""
        try:
            if text is None:
                raise Unusable("is refused or cut")
            turns = assignment.read(self._line(text))
            if any(map(reference_problem, turns)):
                raise Unusable("is not valid")
            if (words := _folded(turns[0].messages[-1]["content"])) in self._seen:
                raise Unusable("is a duplicate")
        except Unusable as reason:
            self.rejected[str(reason)] += 1
        else:
            self._seen.add(words)
            self.kept.append([replace(t, synthetic=True, written_by=self._author) for t in turns])

    def _request(self, template: Template) -> Assignment:
        return Assignment(self._prompt(template), partial(self._read_request, template))

    def _conversation(self, template: Template) -> Assignment | None:
        """The teacher writes a request that lacks a required value, which the user then gives."""
        lacking = list(filter(template.is_whole_argument, askable(template, self._growth)))
        if not lacking:
            return None
        mention = self._rng.choice(lacking)
        opening = template.spliced(tuple(part for part in template.parts if part != mention))
        answer = self._rng.choice(read_yaml("wording")["answers"]).format(mention.text)

        def read(text: str) -> list[Example]:
            (first,) = self._read_request(opening, text)
            if _may_state(mention, Template.of(first)):
                raise Unusable("states a value that was to be left out")
            first = replace(first, calls=[], text=question_for(mention))
            return [first, followed(first, answer, as_example(template), self._growth)]

        name = words_of(mention.place.keys[0])
        return Assignment(self._prompt(opening, f"Do not say the {name}."), read)

    def _near_miss(self, template: Template) -> Assignment | None:
        """Ask for something about a tool's subject, with a verb that no tool or seed has."""
        templates = (each for own in self._growth.by_tool.values() for each in own if each.calls)
        known = " ".join([strict_json.dumps(template.seed.tools), *(t.request for t in templates)])
        wishes = read_yaml("wording")["near_misses"]
        if not (verbs := [verb for verb in wishes if verb not in words_of(known)]):
            return None
        verb = self._rng.choice(verbs)
        subject = words_of(template.calls[0].name).split()[-1]
        task = f"Write a message in which the user {wishes[verb]}. Its subject is: {subject}. "
        task += f'It must contain the word "{verb}".'

        def read(text: str) -> list[Example]:
            if verb not in text.casefold():
                raise Unusable("may be a request for a tool")
            return [replace(with_request(template.seed, text), calls=[], text=self._refusal)]

        return Assignment([_said("system", _ROLE), _said("user", task)], read)

    def _prompt(self, template: Template, rule: str = "") -> list[Message]:
        own = self._growth.by_tool[template.calls[0].name]
        messages = [_said("system", _ROLE)]
        for shot in self._rng.sample(own, min(_SHOTS, len(own))):
            messages += [_said("user", _task(shot)), _said("assistant", shot.request)]
        last = f"{_task(template)}\nStyle: {self._rng.choice(_STYLES)}. {rule}"
        return [*messages, _said("user", last.strip())]

    def _read_request(self, asked: Template, text: str) -> list[Example]:
        example = replace(with_request(asked.seed, text), calls=asked.calls, text="")
        written = Template.of(example)
        if written.unplaced:
            raise Unusable("does not state each value exactly once")
        if self._growth.values.copies_case and any(
            each.text != each.value and each.spelling == "verbatim" and isinstance(each.value, str)
            for each in written.mentions
        ):
            raise Unusable("changes a value's case")
        own = self._growth.by_tool[asked.calls[0].name]
        rest = _around_its_values(written)
        usual = " ".join(map(_around_its_values, own))
        others = (m.text for each in own for m in each.mentions if not any(find(m.text, usual)))
        if any(any(find(value, rest)) for value in others) or re.search(r"\d", rest):
            raise Unusable("states a value that the call lacks")
        return [example]

    def _line(self, text: str) -> str:
        line = re.sub(r"^(user|request|message): ", "", text.strip(), flags=re.IGNORECASE)
        if re.fullmatch(r'["\u201c][^"\u201c]*["\u201d]', line):
            line = line[1:-1]
        is_a_reply = re.match(r"(sure|certainly|of course|here('s| is))\b", line, re.I)
        is_our_prompt = re.search(
            r"\n|[{}]|\b(the user|style:|values:|casual|polite)", line, re.IGNORECASE
        )
        if not 0 < len(line) <= _MOST_CHARACTERS or is_a_reply or is_our_prompt:
            raise Unusable("is not one message of a user's")
        return line


def _task(template: Template) -> str:
    functions = (function_of(template.seed, call.name) for call in template.calls)
    wishes = [each.get("description") or words_of(each["name"]) for each in functions]
    lines = [f"The user wants: {' Also: '.join(map(str, wishes))}"]
    if template.mentions:
        listed = (f"{words_of(m.place.keys[-1])}: {m.text}" for m in template.mentions)
        lines.append(f"Use exactly these values, and no others: {'; '.join(listed)}")
    if template.unplaced:
        listed = (f"{words_of(place.keys[-1])}: {value}" for place, value in template.unplaced)
        lines.append(f"Also make clear: {'; '.join(listed)}")
    return "\n".join(lines)


def _may_state(mention: Mention, written: Template) -> bool:
    """Return whether the words hold the value, or a name or a number that could take its place."""
    rest = _around_its_values(written)
    names = names_of(mention.place, mention.value, written.seed)
    has_a_name = re.search(r"(?<![.?!] )(?<=\s)(?!I\b)[A-Z]|[\"\u201c]", rest)
    return bool(has_a_name) or any(any(find(text, rest)) for _, text in names)


def _around_its_values(template: Template) -> str:
    return "\0".join(template.texts)


def _folded(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _said(role: str, content: str) -> Message:
    return Message(role=role, content=content)
