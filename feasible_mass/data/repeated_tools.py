"""A log repeats its list of tools in every line, and that can be nearly all of its text."""

import re
from contextlib import suppress
from typing import Any

from feasible_mass import strict_json

_TOOLS = re.compile(r'"(?:tools|functions)"\s*:\s*(?=\[)')
_WORTH_IT = 2000  # characters


class RepeatedTools:
    """Decodes a line around the list that an earlier one had, and hands out that same list."""

    def __init__(self) -> None:
        self._text, self._misses = "", 0
        self._tools: Any = None

    def decode_at(self, text: str, start: int) -> tuple[Any, int]:
        """As `strict_json.decode_at`."""
        line_end = text.find("\n", start)
        if line_end - start < _WORTH_IT or not (key := _TOOLS.search(text, start, line_end)):
            return strict_json.decode_at(text, start)
        at = key.end()
        if self._text and text.startswith(self._text, at):
            with suppress(ValueError):
                after = text[at + len(self._text) : line_end]
                record, unread = strict_json.decode_around(text[start:at], self._tools, after)
                self._misses = 0
                return record, line_end - unread
        record, end = strict_json.decode_at(text, start)
        self._misses += 1
        if at < end and self._misses.bit_count() == 1:  # ever more rarely, where the lists differ
            self._tools, tools_end = strict_json.decode_at(text, at)
            self._text = text[at:tools_end] if tools_end <= line_end else ""
        return record, end
