"""Where each value of one example's calls must come from."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from feasible_mass.core import strict_json
from feasible_mass.core.catalog import Catalog
from feasible_mass.core.records import Example
from feasible_mass.grammar.grounding.arguments import Place, shapes_at, takes_any_text, values_of
from feasible_mass.grammar.grounding.names import request_of
from feasible_mass.grammar.grounding.nearest import nearest
from feasible_mass.grammar.grounding.texts import Names, Spans, Texts

EVERY_ARGUMENT = "*"
_MEASURED = 32  # of the nearest entries. The others count as wholly unlike the request


@dataclass(frozen=True, eq=False)
class Grounding:
    example: Example  # as the user wrote it, with no shots
    copy_arguments: Collection[str] = ()
    nearness: float = 0.0  # the search's penalty, in nats, for an entry unlike the request
    beams: int = 1  # the width of the search within a value
    freed: frozenset[str] = frozenset()  # the places whose spans the gate has lifted

    def texts_at(self, place: Place) -> Texts | None:
        """Return the texts that a string may be here, or None for any."""
        if place not in self._known:
            catalog = place.entry_in(self.example.catalogs)
            is_span = not catalog and self.is_copied(place) and str(place) not in self.freed
            self._known[place] = Names(catalog) if catalog else self.spans if is_span else None
        return self._known[place]

    def is_copied(self, place: Place) -> bool:
        """A schema's own rule on a string comes first, since the two together may allow nothing."""
        return (
            is_named(place, self.copy_arguments)
            and bool(self.spans.texts)
            and takes_any_text(shapes_at(place, self.example.schemas))
        )

    def penalty(self, place: Place, name: str) -> float:
        """Return `nearness` times the distance between the request and the name's entry."""
        if not self.nearness or not (catalog := place.entry_in(self.example.catalogs)):
            return 0.0
        if catalog not in self._distances:
            near = nearest(catalog, request_of(self.example), _MEASURED)
            self._distances[catalog] = {each.value: each.distance for each in near}
        known = self._distances[catalog]
        return self.nearness * min((known.get(v, 1) for v in catalog.values_named(name)), default=1)

    @cached_property
    def _distances(self) -> dict[Catalog, dict[str, float]]:
        return {}

    @cached_property
    def spans(self) -> Spans:
        texts = [message["content"] for message in self.example.messages]
        texts += [v for _, v in values_of(self.example.earlier_calls()) if isinstance(v, str)]
        return Spans(tuple(text for text in texts if text.strip()))

    @cached_property
    def digest(self) -> str:
        catalogs = {name: each.digest for name, each in self.example.catalogs.items()}
        settings = [sorted(self.copy_arguments), sorted(self.freed), self.nearness]
        return strict_json.digest([catalogs, *settings, self.example.turns])

    @cached_property
    def _known(self) -> dict[Place, Texts | None]:
        return {}


def is_named(place: Place, names: Collection[str]) -> bool:
    return EVERY_ARGUMENT in names or place.is_within(names)
