"""Varies the words around a template's values, as people type and speak. The rules are for
English, so requests in another language only change in case, punctuation and typos."""

import random
import re
from dataclasses import replace

from feasible_mass.data.seeds.templates import COURTESY, Mention, Template
from feasible_mass.data.synthetic.requests import is_an_order
from feasible_mass.data.synthetic.tool_specs import read_yaml

_ENDING = re.compile(r"(?:,? (?:please|thanks|thank you))?[\s.?!]*$", re.IGNORECASE)
_ENGLISH = re.compile(r"\b(the|to|my|for|is|what|and|of|at|please|you|it|from|this|how)\b", re.I)
_FOREIGN = re.compile(
    r"[^\W\x00-\x7f]|\b(der|das|ist|ein|eine|und|wie|bitte|le|la|les|est|une?|du|de|el|los|que|por"
    r"|para|il|di|het|een|och|jag|jest)\b",
    re.IGNORECASE,
)


def are_english(templates: list[Template]) -> bool:
    """Judge by the words around the values, since a name may be in any language."""
    texts = [" ".join(each.texts) for each in templates]
    english, foreign = (sum(bool(words.search(t)) for t in texts) for words in (_ENGLISH, _FOREIGN))
    return english >= foreign


def bare(template: Template) -> Template:
    """Return the template without its courtesies, its last punctuation and its first capital."""
    parts = list(template.parts)
    parts[-1] = _ENDING.sub("", str(parts[-1]))
    first = COURTESY.sub("", str(parts[0]))
    is_capitalised = re.match(r"(?!I\b)\w(?![A-Z])", first)
    parts[0] = first[0].lower() + first[1:] if is_capitalised else first
    stripped = replace(template, parts=tuple(parts))
    return stripped if stripped.request.strip() else template


def framed(template: Template, frame: str) -> Template:
    before, _, after = frame.partition("{}")
    parts = [before + str(template.parts[0]), *template.parts[1:]]
    parts[-1] = str(parts[-1]) + after
    return replace(template, parts=tuple(parts))


class Wording:
    def __init__(self, templates: list[Template], rng: random.Random) -> None:
        self._rng, self._words = rng, read_yaml("wording")
        self.is_english = are_english(templates)
        self._openings = [(str(bare(t).parts[0]).lower(), _tools(t)) for t in templates]

    def varied(self, template: Template) -> Template:
        rng = self._rng
        if self.is_english and rng.random() < 0.6:
            template = self._reframed(self._with_synonym(bare(template)))
        for change, chance in ((self._with_filler, 0.04), (self._with_typo, 0.08)):
            texts = range(0, len(template.parts), 2)
            # An unplaced value may be stated by any word.
            if rng.random() < chance and not (change == self._with_typo and template.unplaced):
                parts, at = list(template.parts), rng.choice(texts)
                parts[at] = change(str(parts[at]))
                template = replace(template, parts=tuple(parts))
        return self._typed(template)

    def _with_synonym(self, template: Template) -> Template:
        """Change the opening phrase, but not to one that only another tool's seeds open with."""
        first, tools = str(template.parts[0]), _tools(template)
        phrases = [(each, group) for group in self._words["synonyms"] for each in group]
        found = [pair for pair in phrases if first.lower().startswith(f"{pair[0]} ")]
        if not found or self._rng.random() < 0.5:
            return template
        old, group = max(found, key=lambda pair: len(pair[0]))
        new = self._rng.choice(group)
        users = [own for text, own in self._openings if text.startswith(f"{new} ")]
        is_doubled = re.match(r" (me|any|up|to)\b", first[len(old) :])
        if is_doubled or (users and tools not in users and is_an_order(old)):
            return template
        opening = re.sub(r"^i\b", "I", new) + first[len(old) :]
        return replace(template, parts=(opening, *template.parts[1:]))

    def _reframed(self, template: Template) -> Template:
        rng, words = self._rng, self._words
        first, second, *_ = [*template.request.lower().split(), "", ""]
        if rng.random() < 0.12 and (terse := self._terse(template)):
            return terse
        if is_an_order(first) and template.parts[0]:
            is_for_the_user = second in ("me", "us")
            template = framed(
                template, rng.choice(words["orders"] + ([] if is_for_the_user else words["wishes"]))
            )
        elif re.fullmatch(r"wh\w+('s)?|how('s)?|is|are|will|do|does|can|could|would", first):
            template = framed(template, "{}?")
        if rng.random() < 0.15:
            template = framed(template, rng.choice(words["openings"]) + "{}")
        if rng.random() < 0.08 and not re.search(r"(\?|please)$", template.request):
            template = framed(template, "{}" + rng.choice(words["closings"]))
        is_open = template.request[-1:].isalnum()
        return framed(template, "{}.") if is_open and rng.random() < 0.4 else template

    def _terse(self, template: Template) -> Template | None:
        """Leave out the small words, as in "book table for 4"."""
        small = r"(?<![\w'])(an?|the|me|some|I want to|what is|what's) "
        parts = [p if isinstance(p, Mention) else re.sub(small, "", p) for p in template.parts]
        return None if template.unplaced else replace(template, parts=tuple(parts))

    def _with_filler(self, text: str) -> str:
        spaces = [found.start() for found in re.finditer(r"(?<=\w) (?=\w)", text)]
        if not (spaces and self.is_english):
            return text
        at = self._rng.choice(spaces)
        return f"{text[:at]} {self._rng.choice(self._words['fillers'])}{text[at:]}"

    def _with_typo(self, text: str) -> str:
        if not (words := list(re.finditer(r"[^\W\d_]{5,}", text))):
            return text
        start, end = self._rng.choice(words).span()
        at = self._rng.randrange(start + 1, end - 1)
        a, b = text[at], text[at + 1]
        return text[:at] + self._rng.choice((b + a, b, a + a + b)) + text[at + 2 :]

    def _typed(self, template: Template) -> Template:
        """Vary the case and the punctuation. A mention keeps its own."""
        rng, parts = self._rng, list(template.parts)
        if rng.random() < 0.25:
            parts[-1] = str(parts[-1]).rstrip(".?! ")
        if rng.random() < 0.3 and not template.unplaced:
            parts = [part if isinstance(part, Mention) else part.lower() for part in parts]
        else:
            parts[0] = str(parts[0])[:1].upper() + str(parts[0])[1:]
        typed = replace(template, parts=tuple(parts))
        return typed if typed.request.strip() else template


def _tools(template: Template) -> list[str]:
    return [call.name for call in template.calls]
