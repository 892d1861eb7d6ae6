"""The values that an argument may take, and the names by which people call them."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from json.encoder import encode_basestring
from typing import Any, Self
from unicodedata import normalize

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError

Entry = str | int | Mapping[str, Any]
MOST_NAME_CHARACTERS = 1000
_TEXT_TYPES, _LIST_TYPES = (str, int), (list, tuple)
_SHAPE = 'Write each as a string, or as {"value": ..., "aliases": [...]}.'


class Catalog:
    """Each entry is a string, or `{"value": ..., "aliases": [...]}`. Its value and its aliases are
    its names. A catalogue never changes: `with_entry` and `without` return another, at little cost.
    """

    def __init__(self, entries: Iterable[Entry]) -> None:
        if isinstance(entries, str | bytes | Mapping) or not isinstance(entries, Iterable):
            raise InputError(f"a catalogue is a list of entries. {_SHAPE}")
        self._aliases: dict[str, tuple[str, ...]] = {}
        for number, entry in enumerate(entries, 1):
            try:
                value, aliases = _read(entry)
            except InputError as error:
                raise InputError(f"entry {number}: {error}") from None
            self._aliases[value] = self._aliases.get(value, ()) + aliases
        if not self._aliases:
            raise InputError("the catalogue has no entry. Add one, or do not offer its tool.")
        self._values: dict[str, tuple[str, ...]] = {}  # by a folded name
        self.spellings: list[bytes] = []  # the names as JSON spells them, sorted, for the mask
        for value, name in self.names():
            self._link(value, name)
            self.spellings += _spellings(name)
        self.spellings.sort()

    def __len__(self) -> int:
        return len(self._aliases)

    def __contains__(self, value: object) -> bool:
        return value in self._aliases

    def __repr__(self) -> str:
        return f"Catalog({len(self)} entries)"

    def with_entry(self, entry: Entry) -> Self:
        """Return a catalogue that has this entry, in place of any with the same value."""
        value, aliases = _read(entry)
        changed = self._without(value)
        changed._aliases[value] = aliases
        for name in (value, *aliases):
            changed._link(value, name)
            for spelling in _spellings(name):
                insort(changed.spellings, spelling)
        return changed

    def without(self, value: str | int) -> Self:
        """Return a catalogue that lacks the entry with this value."""
        if (value := str(value)) not in self:
            raise InputError(f"the catalogue has no entry {value!r}. Give an entry's value.")
        if len(self) == 1:
            raise InputError(f"{value!r} is the catalogue's last entry. Do not offer its tool.")
        return self._without(value)

    def names(self) -> Iterator[tuple[str, str]]:
        """Yield each value with each of its names."""
        return ((value, name) for value, more in self._aliases.items() for name in (value, *more))

    def first_names(self) -> list[str]:
        """Return each entry's first alias, or else its value."""
        return [(*aliases, value)[0] for value, aliases in self._aliases.items()]

    def aliases_of(self, value: str) -> tuple[str, ...]:
        return self._aliases[value]

    def values_named(self, name: str) -> tuple[str, ...]:
        """Return the values that the name may stand for. Case matters only to tell two apart."""
        found = self._values.get(key := folded(name), ())
        if len(found) > 1 and name in self:
            return tuple(v for v in found if v == name or key in map(folded, self._aliases[v]))
        return found

    def shared_names(self) -> list[str]:
        """Return the aliases that stand for several entries."""
        shared = ((key, values) for key, values in self._values.items() if len(values) > 1)
        return [
            key
            for key, values in shared
            if len(self.values_named(values[0])) > 1 or key != folded(values[0])
        ]

    def entries(self) -> list[Entry]:
        return [
            {"value": v, "aliases": list(more)} if more else v for v, more in self._aliases.items()
        ]

    @cached_property
    def digest(self) -> str:
        return strict_json.digest(self._aliases)

    def _link(self, value: str, name: str) -> None:
        if value not in (values := self._values.get(key := folded(name), ())):
            self._values[key] = (*values, value)

    def _without(self, value: str) -> Self:
        less = copy(self)
        vars(less).pop("digest", None)
        less._aliases, less._values = self._aliases.copy(), self._values.copy()
        less.spellings = self.spellings.copy()
        for name in (value, *less._aliases.pop(value)) if value in self else ():
            if others := tuple(v for v in less._values.pop(folded(name), ()) if v != value):
                less._values[folded(name)] = others
            for spelling in _spellings(name):
                del less.spellings[bisect_left(less.spellings, spelling)]
        return less


def folded(name: str) -> str:
    """Return the form in which names are compared: without case, and with single spaces."""
    return " ".join(normalize("NFC", name).casefold().split())


def spelled(text: str) -> bytes:
    """Return the text as it stands between the quotes of JSON."""
    return encode_basestring(text)[1:-1].encode()


def _spellings(name: str) -> Iterable[bytes]:
    """The mask ignores case only in ASCII, so other names are listed as given and in lower case."""
    if name.isascii():
        return (spelled(name).lower(),)
    usual = " ".join(normalize("NFC", name).split())
    forms = (each for each in (name, usual, usual.lower()) if folded(each) == folded(name))
    return {spelled(each).lower() for each in forms}


def _read(entry: Entry) -> tuple[str, tuple[str, ...]]:
    if type(entry) is not dict and not isinstance(entry, Mapping):
        return _text(entry), ()
    if "value" not in entry or len(entry) > 1 + ("aliases" in entry):
        keys = ", ".join(map(str, entry))
        raise InputError(f"it has the keys ({keys[:200]}). {_SHAPE}")
    aliases = entry.get("aliases") or ()
    aliases = aliases if isinstance(aliases, _LIST_TYPES) else [aliases]
    return _text(entry["value"]), tuple([" ".join(_text(each).split()) for each in aliases])


def _text(name: object) -> str:
    if isinstance(name, float) and name.is_integer() and abs(name) < 2**53:  # as pandas saves ids
        name = int(name)
    if type(name) is bool or not isinstance(name, _TEXT_TYPES) or not (text := str(name)).strip():
        raise InputError(f"{name!r:.80} is not a name. {_SHAPE}")
    if len(text) > MOST_NAME_CHARACTERS:
        raise InputError(
            f"a name is past the limit of {MOST_NAME_CHARACTERS} characters. Shorten it."
        )
    if not text.isascii() and any("\ud800" <= each <= "\udfff" for each in text):
        raise InputError(f"{text!r:.80} holds half of a surrogate pair. Correct it.")
    return text
