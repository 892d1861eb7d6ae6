"""Between the names that a model writes and the values that a call holds."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import some_of
from feasible_mass.core.records import Call, Example
from feasible_mass.grammar.grounding.arguments import (
    Place,
    shapes_at,
    takes_text,
    values_of,
    with_values,
)
from feasible_mass.grammar.grounding.nearest import nearest, nearest_of

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,99}")


def with_ids(calls: list[Call], example: Example) -> list[Call]:
    """Return the calls with each name replaced that stands for one entry."""

    def resolved(place: Place, written: Any) -> Any:
        if not (catalog := place.entry_in(example.catalogs)):
            return written
        values = catalog.values_named(text := text_of(written))
        if text not in catalog and len(values) != 1:
            return written
        return typed(text if text in catalog else values[0], place, example)

    return [with_values(call, resolved) for call in calls] if example.catalogs else calls


def text_of(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def typed(value: str, place: Place, example: Example) -> str | int:
    """A catalogue holds text. It is a number where the schema takes no text."""
    if _WHOLE_NUMBER.fullmatch(value) and (shapes := shapes_at(place, example.schemas)):
        return value if any(map(takes_text, shapes)) else int(value)
    return value


def catalog_problem(calls: list[Call], example: Example) -> str | None:
    """Return why a value of the calls stands for no one entry, or None."""
    for place, written, catalog in catalogued(calls, example):
        if not (values := catalog.values_named(written)):
            return f"{place}: {written!r} is not in the catalogue"
        if len(values) > 1:
            return f"{place}: {written!r} is ambiguous, and may be {some_of(list(values))}"
    return None


def naming_problem(calls: list[Call], example: Example) -> str | None:
    """Return why a reference's value has no name of its own, or None."""
    return catalog_problem(calls, example) and catalog_problem(with_names(calls, example), example)


def catalogued(calls: list[Call], example: Example) -> list[tuple[Place, str, Catalog]]:
    """Return each value of the calls that has a catalogue."""
    found = values_of(calls) if example.catalogs else []
    return [
        (at, text_of(value), own) for at, value in found if (own := at.entry_in(example.catalogs))
    ]


def with_catalogs(example: Example, catalogs: dict[str, Catalog]) -> Example:
    """Return the example with these catalogues. A reference that they lack makes it absent."""
    if not catalogs or example.form:
        return example
    example = replace(example, catalogs=catalogs)
    lacking = (not own.values_named(text) for _, text, own in catalogued(example.calls, example))
    if any(lacking) and not example.answers:
        return replace(example, calls=[], absent=example.calls, has_reference=False)
    return replace(example, calls=with_ids(example.calls, example))


def with_names(calls: list[Call], example: Example) -> list[Call]:
    """Return the calls as a model is taught to write them."""
    if not example.catalogs:
        return calls
    said = request_of(example)

    def named(place: Place, value: Any) -> Any:
        if (
            not (catalog := place.entry_in(example.catalogs))
            or (value := text_of(value)) not in catalog
        ):
            return value
        aliases = catalog.aliases_of(value)
        if not (own := [each for each in aliases if len(catalog.values_named(each)) == 1]):
            return value
        longest_first = sorted(own, key=len, reverse=True)
        name = next(_said([*longest_first, value], said), None) or nearest_of(own, said)
        return as_written(name, said, catalog)

    return [with_values(call, named) for call in calls]


def as_written(name: str, said: str, catalog: Catalog) -> str:
    """An alias has the case that the user gave it, or else lower case, which needs no guess."""
    if name in catalog:
        return name
    spelling = next(_said([name], said), name.lower())
    is_allowed = spelling.encode().lower() in (name.encode().lower(), name.lower().encode())
    return (
        spelling
        if is_allowed and catalog.values_named(spelling) == catalog.values_named(name)
        else name
    )


def _said(names: Iterable[str], said: str) -> Iterator[str]:
    patterns = (rf"(?<!\w){re.escape(name)}(?!\w)" for name in names)
    return (found[0] for each in patterns if (found := re.search(each, said, re.IGNORECASE)))


def request_of(example: Example) -> str:
    """Return what the user has said since the assistant's turn before."""
    texts: list[str] = []
    for message in reversed(example.messages):
        if message["role"] == "user":
            texts.append(message["content"])
        elif texts and message["role"] == "assistant":
            break
    return "\n".join(reversed(texts))


def snapped(calls: list[Call], example: Example) -> list[Call]:
    """Return the calls with each value that is no name moved to the nearest one."""

    def snap(place: Place, written: Any) -> Any:
        catalog = place.entry_in(example.catalogs)
        if not catalog or catalog.values_named(text_of(written)):
            return written
        return nearest(catalog, str(written))[0].name

    return [with_values(call, snap) for call in calls]
