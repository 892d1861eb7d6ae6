"""Where an output stands among its calls' values. The grammar has checked its JSON already."""

import json
from collections.abc import Hashable
from typing import NamedTuple

from feasible_mass.grammar.grounding.arguments import Place
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.grounding.texts import Texts

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_OBJECT, _LIST = b"{["
_KEY_IS_DUE, _IN_A_LIST = 0, 1  # in place of the key of an object that is open


class Written(NamedTuple):
    place: Place
    text: str


class Cursor(NamedTuple):
    grounding: Grounding
    opening: bytes | None  # what is left of the text that begins a call. None in a plain reply
    keys: tuple[str | int, ...] = ()  # one for each open object or list
    tool: str = ""
    string: bytes | None = None  # inside one: its text so far, if that is needed
    is_escaped: bool = False
    texts: Texts | None = None  # inside a grounded value: what it may be
    state: Hashable = None
    written: tuple[Written, ...] = ()  # the grounded values that have ended

    @classmethod
    def start(cls, grounding: Grounding, open_tag: str) -> "Cursor":
        return cls(grounding, (open_tag or "{").encode())

    @property
    def place(self) -> Place:
        return Place(self.tool, tuple(key for key in self.keys[1:] if isinstance(key, str)))

    def after(self, text: bytes) -> "Cursor | None":
        """Return None if the text takes a grounded value where no allowed one goes."""
        cursor: Cursor | None = self
        for byte in text:
            if cursor is None or cursor.opening is None:
                break
            cursor = cursor._outside(byte) if cursor.string is None else cursor._inside(byte)
        return cursor

    def _outside(self, byte: int) -> "Cursor":
        if self.opening:
            if byte != self.opening[0]:
                return self._replace(opening=None)
            return self._replace(opening=self.opening[1:], keys=(_KEY_IS_DUE,) * (byte == _OBJECT))
        if byte in (_OBJECT, _LIST):
            return self._replace(keys=(*self.keys, _IN_A_LIST if byte == _LIST else _KEY_IS_DUE))
        if not self.keys:
            return self
        if byte in b"}]":
            return self._replace(keys=self.keys[:-1])
        if byte == _COMMA and self.keys[-1] != _IN_A_LIST:
            return self._replace(keys=(*self.keys[:-1], _KEY_IS_DUE))
        if byte != _QUOTE:
            return self
        is_argument = len(self.keys) > 1 and self.keys[-1] != _KEY_IS_DUE
        texts = self.grounding.texts_at(self.place) if is_argument else None
        return self._replace(string=b"", texts=texts, state=texts.start if texts else None)

    def _inside(self, byte: int) -> "Cursor | None":
        if byte == _QUOTE and not self.is_escaped:
            return self._closed()
        state, string = None, self.string or b""
        if self.texts and (state := self.texts.after(self.state, byte)) is None:
            return None
        if self.texts or len(self.keys) == 1 or self.keys[-1] == _KEY_IS_DUE:
            string += bytes([byte])
        is_escaped = byte == _BACKSLASH and not self.is_escaped
        return self._replace(string=string, state=state, is_escaped=is_escaped)

    def _closed(self) -> "Cursor | None":
        if self.texts and not self.texts.ends(self.state):
            return None
        text = json.loads((b'"%s"' % self.string).decode(errors="replace"))
        closed = self._replace(string=None, texts=None, state=None)
        if self.texts:
            return closed._replace(written=(*self.written, Written(self.place, text)))
        if self.keys[-1] == _KEY_IS_DUE:
            return closed._replace(keys=(*self.keys[:-1], text))
        return closed._replace(tool=text) if self.keys == ("name",) else closed
