"""How many of an argument's reference values are spans of their conversation."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from feasible_mass.core.records import Example
from feasible_mass.grammar.grounding.arguments import Place, values_of
from feasible_mass.grammar.grounding.sources import EVERY_ARGUMENT, Grounding, is_named
from feasible_mass.grammar.grounding.texts import Spans

SUPPORTED = 0.99  # of an argument's values. Below it, spans are likely to lose more than they gain
_SHOWN = 40


@dataclass
class _Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    first_lost: str = ""

    def line(self, place: Place) -> str:
        total, lost = self.outcomes.total(), self.outcomes["lost"] + self.outcomes["case"]
        if self.outcomes["ruled"]:
            return f"  {place}: not copied, since its schema has an enum, a pattern or a length"
        text = f"  {place}: {total - lost} of {total} values are spans"
        text += ", so the data supports it" * (total - lost >= SUPPORTED * total)
        text += f". {self.outcomes['case']} differ only in case" * bool(self.outcomes["case"])
        return text + f". The first that is none: {self.first_lost}" * bool(lost)


def span_report(examples: Iterable[Example], names: Collection[str]) -> list[str]:
    """Return a line for each argument among the names, or without any for each string argument."""
    tallies: dict[Place, _Tally] = defaultdict(_Tally)
    called = lost = 0
    for example in examples:
        grounding, outcomes = Grounding(example, [EVERY_ARGUMENT]), set()
        for place, value in values_of(example.calls):
            is_meant = is_named(place, names) if names else grounding.is_copied(place)
            if isinstance(value, str) and is_meant and not place.entry_in(example.catalogs):
                outcomes.add(outcome := _outcome(value, place, grounding))
                tallies[place].outcomes[outcome] += 1
                if outcome in ("lost", "case") and not tallies[place].first_lost:
                    tallies[place].first_lost = f"{value[:40]!r}, at {example.source}"
        called, lost = called + bool(example.calls), lost + bool(outcomes & {"lost", "case"})
    if not tallies:
        return []
    which = "`copy_arguments`" if names else "`copy_arguments` on every string"
    ranked = sorted(tallies, key=lambda place: -tallies[place].outcomes.total())
    shown = ranked if names else ranked[:_SHOWN]
    more = [f"  and {len(ranked) - len(shown)} more. For all, pass --copy_arguments '*'"]
    lines = [tallies[place].line(place) for place in sorted(shown)] + more * (shown != ranked)
    return [f"{which} would lose {lost} of the {called} references that call.", *lines]


def _outcome(value: str, place: Place, grounding: Grounding) -> str:
    if not grounding.is_copied(place):
        return "ruled"
    near = tuple(text for text in grounding.spans.texts if value.lower() in text.lower())
    if any(value in Spans((text,)) for text in near):
        return "span"
    return "case" if value.lower() in Spans(tuple(map(str.lower, near))) else "lost"
