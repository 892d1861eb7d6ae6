"""Converts between the names that a model writes and the ids that a call holds.

An entry's names are its id and its aliases. A name that belongs to no entry, or to several, makes
the output invalid. The baselines that snap to a name or list names in the prompt are here too.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import some_of
from feasible_mass.core.records import Call, Example, Message
from feasible_mass.grammar.grounding.arguments import (
    Place,
    shapes_at,
    takes_text,
    unshadowed,
    values_of,
    with_values,
)
from feasible_mass.grammar.grounding.nearest import nearest, nearest_of

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,99}")
RETRIEVED = 10  # names that the `retrieved` baseline lists


def with_ids(calls: list[Call], example: Example) -> list[Call]:
    """Return the calls with each unambiguous name replaced by its id."""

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
    """Return an id as an integer if the schema takes no text there. Catalogues store only text."""
    if _WHOLE_NUMBER.fullmatch(value) and (shapes := shapes_at(place, example.schemas)):
        return value if any(map(takes_text, shapes)) else int(value)
    return value


def catalog_problem(calls: list[Call], example: Example) -> str | None:
    """Return why some value does not name exactly one entry, or None."""
    for place, written, catalog in catalogued(calls, example):
        if not (values := catalog.values_named(written)):
            return f"{place}: {written!r} is not in the catalogue"
        if len(values) > 1:
            return f"{place}: {written!r} is ambiguous, and may be {some_of(list(values))}"
    return None


def naming_problem(calls: list[Call], example: Example) -> str | None:
    """Return why a reference cannot be written with unambiguous names, or None."""
    return catalog_problem(calls, example) and catalog_problem(with_names(calls, example), example)


def catalogued(calls: list[Call], example: Example) -> list[tuple[Place, str, Catalog]]:
    """Return each value of the calls that has a catalogue."""
    found = values_of(calls) if example.catalogs else []
    return [
        (at, text_of(value), own) for at, value in found if (own := at.entry_in(example.catalogs))
    ]


def with_catalogs(example: Example, catalogs: dict[str, Catalog]) -> Example:
    """Attach the catalogues. If they lack a value of the reference, mark the example as absent."""
    if not catalogs or example.form:
        return example
    example = replace(example, catalogs=unshadowed(catalogs, example.schemas))
    lacking = (not own.values_named(text) for _, text, own in catalogued(example.calls, example))
    if any(lacking) and not example.answers:
        return replace(example, calls=[], absent=example.calls, has_reference=False)
    return replace(example, calls=with_ids(example.calls, example))


def with_names(calls: list[Call], example: Example) -> list[Call]:
    """Return the calls with each id replaced by the name that training teaches.

    That is the longest alias in the request, or else the id if the request has it, or else the
    alias nearest to the request. An ambiguous alias is never taught.
    """
    if not example.catalogs:
        return calls
    said = request_of(example)

    def named(place: Place, value: Any) -> Any:
        catalog = place.entry_in(example.catalogs)
        if not catalog or (value := text_of(value)) not in catalog:
            return value
        aliases = catalog.aliases_of(value)
        if not (own := [each for each in aliases if len(catalog.values_named(each)) == 1]):
            return value
        longest_first = sorted(own, key=len, reverse=True)
        name = next(_said([*longest_first, value], said), None) or nearest_of(own, said)
        return as_written(name, said, catalog)

    return [with_values(call, named) for call in calls]


def as_written(name: str, said: str, catalog: Catalog) -> str:
    """Return an alias in the case that the user gave it, or else in lower case."""
    if name in catalog:
        return name
    spelling = next(_said([name], said), name.lower())
    is_allowed = spelling.encode().lower() in (name.encode().lower(), name.lower().encode())
    is_same_entry = catalog.values_named(spelling) == catalog.values_named(name)
    return spelling if is_allowed and is_same_entry else name


def in_order_of_mention(call: Call, example: Example) -> Call:
    """Return the call with the arguments that the request mentions in that order. The others keep
    their places."""
    said, starts = request_of(example), {}
    for key, value in call.arguments.items():
        is_spoken = type(value) in (str, int, float) and value != ""
        if is_spoken and (found := _search(str(value), said)):
            starts[key] = found.start()
    mentioned = iter(sorted(starts, key=starts.__getitem__))
    keys = (next(mentioned) if key in starts else key for key in call.arguments)
    return Call(call.name, {key: call.arguments[key] for key in keys})


def _search(name: str, said: str) -> re.Match[str] | None:
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", said, re.IGNORECASE)


def _said(names: Iterable[str], said: str) -> Iterator[str]:
    return (found[0] for name in names if (found := _search(name, said)))


def request_of(example: Example) -> str:
    """Return the user's latest messages, back to the assistant turn before them."""
    texts: list[str] = []
    for message in reversed(example.messages):
        if message["role"] == "user":
            texts.append(message["content"])
        elif texts and message["role"] == "assistant":
            break
    return "\n".join(reversed(texts))


def snapped(calls: list[Call], example: Example) -> list[Call]:
    """Return the calls with each unknown name replaced by the nearest one in its catalogue."""

    def snap(place: Place, written: Any) -> Any:
        catalog = place.entry_in(example.catalogs)
        if not catalog or catalog.values_named(text_of(written)):
            return written
        return nearest(catalog, str(written))[0].name

    return [with_values(call, snap) for call in calls]


def with_all_names(example: Example) -> Example:
    """List every entry in the system message, where it is part of the shared prefix."""
    lines = [
        _line(argument, [as_written(name, "", catalog) for name in catalog.first_names()])
        for argument, catalog in example.catalogs.items()
    ]
    first, *rest = example.messages
    if not lines:
        return example
    if first["role"] == "system":
        return replace(example, messages=[_with_lines(first, lines), *rest])
    system = Message(role="system", content="\n".join(lines))
    return replace(example, messages=[system, first, *rest])


def with_nearest_names(example: Example) -> Example:
    """Append the names nearest to the request to the last user message, nearest first."""
    said, messages = request_of(example), list(example.messages)
    lines = [
        _line(argument, [as_written(n.name, said, own) for n in nearest(own, said, RETRIEVED)])
        for argument, own in example.catalogs.items()
    ]
    for at in [at for at, each in enumerate(messages) if each["role"] == "user"][-1:]:
        messages[at] = _with_lines(messages[at], lines)
    return replace(example, messages=messages)


def _line(argument: str, names: list[str]) -> str:
    return f"Choices for {argument}: {'; '.join(names)}"


def _with_lines(message: Message, lines: list[str]) -> Message:
    return message | {"content": "\n".join([message["content"], *lines])}
