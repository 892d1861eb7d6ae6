"""Parses JSON: the records of a file, and values that are encoded inside strings.

The file reader is written by hand because no library streams JSON Lines, arrays and indented
objects alike, gives each record's line number, and rejects duplicate keys.
"""

import ast
import gzip
import io
import json
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, LimitError
from feasible_mass.core.records import Json

MAX_RECORD = 32 * 2**20  # in characters
_CHUNK = 2**20
_LONGEST_WORD = 16  # an error this close to a chunk's end may only be a token cut in two
_ARRAY = re.compile(r"\[\s*(?:[{\]]|\Z)")
_BETWEEN = re.compile(r"[\s,\ufeff]*")  # files joined with `cat` keep their byte-order marks

OnUnreadable = Callable[[str, InputError], None]

_JSON_WORDS = {"true": True, "false": False, "null": None}


def read_records(path: Path, skip: OnUnreadable | None = None) -> Iterator[tuple[str, Json]]:
    """Yield ("file:line", object) from UTF-8 or UTF-16 JSON, which may be gzipped.

    An unreadable line raises, unless `skip` is given to receive it. A record over `MAX_RECORD` or
    nested too deeply always raises.
    """
    try:
        opened: Any = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        with opened as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            text = io.TextIOWrapper(raw, encoding, "surrogateescape")
            yield from _Reader(path, text, skip).records()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: {cause}. Give the path of a JSON file.") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as JSON in UTF-8.") from None


class _Reader:
    """Decodes one record at a time from a buffer, which grows until the record fits."""

    def __init__(self, path: Path, file: IO[str], skip: OnUnreadable | None) -> None:
        self._path, self._file, self._skip = path, file, skip
        self._text, self._at, self._line = "", 0, 1

    def records(self) -> Iterator[tuple[str, Json]]:
        in_array, is_empty = False, True
        while first := self._next_character():
            if first == "]" if in_array else _ARRAY.match(self._text, self._at):
                in_array = not in_array
                self._move_to(self._at + 1)
                continue
            source, is_empty = f"{self._path}:{self._line}", False
            try:
                record = self._record()
            except InputError as error:
                if self._skip is None or in_array or isinstance(error, LimitError):
                    raise type(error)(f"{source}: {error}") from None
                self._skip(source, error)
                self._skip_line()
            else:
                yield source, record
        if in_array:
            raise InputError(f"{self._path}: the array is never closed. Is the file cut short?")
        if is_empty:
            raise InputError(
                f"{self._path}: the file holds no records. Write one JSON object per line."
            )

    def _record(self) -> Json:
        while True:
            try:
                record, end = strict_json.decode_at(self._text, self._at)
                break
            except strict_json.TooDeepError as error:
                raise LimitError(f"this record is {error}. Flatten it.") from None
            except ValueError as error:
                if not (self._may_be_cut_by_chunk(error) and self._read_more()):
                    self._check_decoded(self._text.find("\n", self._at) % (len(self._text) + 1))
                    raise InputError(
                        f"this record is not valid JSON ({self._cause(error)}). Fix or remove it."
                    ) from None
        self._check_size(end)
        if not self._text.isascii():
            self._check_decoded(end)
        if not isinstance(record, dict):
            raise InputError("a record must be a JSON object. Write one per line.")
        self._move_to(end)
        return record

    def _may_be_cut_by_chunk(self, error: ValueError) -> bool:
        return isinstance(error, json.JSONDecodeError) and (
            error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LONGEST_WORD
        )

    def _cause(self, error: ValueError) -> str:
        if not isinstance(error, json.JSONDecodeError):
            return str(error)
        if error.msg.startswith("Unterminated") or self._text[error.pos :][:1] in ("", "\n"):
            return "it is cut short, or a string holds a line break"
        line = self._line + self._text.count("\n", self._at, error.pos)
        return f"{error.msg.removesuffix(' at')} in line {line}"

    def _check_decoded(self, end: int) -> None:
        try:
            is_text = b"\0" not in self._text[self._at : end].encode()
        except UnicodeEncodeError:  # at a byte that could not be decoded
            is_text = False
        if not is_text:
            raise InputError("not UTF-8 text. Save it as JSON in UTF-8, or as a .parquet file.")

    def _check_size(self, end: int) -> None:
        if end - self._at > MAX_RECORD:
            raise LimitError(
                f"this record exceeds the limit of {MAX_RECORD >> 20} MiB. Shorten it."
            )

    def _next_character(self) -> str:
        while True:
            self._move_to(_BETWEEN.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0:
            self._move_to(len(self._text))
            if not self._read_more():
                return
        self._move_to(end)

    def _read_more(self) -> bool:
        self._check_size(len(self._text))
        if more := self._file.read(max(_CHUNK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position


def decoded(value: Any, key: str) -> Any:
    """Parse a value that may be stored as JSON text. `key` names it in the error message."""
    while isinstance(value, str):  # some exports encode twice
        try:
            value = strict_json.loads(value) if value.strip() else None
        except ValueError as error:
            raise InputError(f"`{key}` is text but not JSON ({error}). Correct it.") from None
    return value


def packed_conversation(text: str) -> Any:
    """If the text is a conversation or a request encoded as JSON, return it parsed."""
    if text.lstrip().startswith(("[", "{", '"')) and '"role' in text:
        with suppress(InputError):
            inner = value = decoded(text, "")
            if isinstance(value, dict):
                inner = (
                    value.get("messages") or value.get("contents") or value.get("input") or [value]
                )
            first = inner[0] if isinstance(inner, list) and inner else None
            if isinstance(first, dict) and "role" in first and first.keys() & {"content", "parts"}:
                return value
    return None


def json_or_literal(text: str, what: str) -> Any:
    """Parse JSON, or else a Python literal. Nothing is executed."""
    try:
        return strict_json.loads(text)
    except ValueError as error:
        cause = error
    try:
        return strict_json.loads(json.dumps(_literal(parse_python(text))))
    except (ValueError, TypeError):
        raise InputError(f"{what} is not JSON or a Python literal ({cause}). Correct it.") from None


def parse_python(text: str) -> ast.expr:
    """Return the syntax tree of a Python expression, or raise ValueError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(text) from None


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, values):
            pairs = {_literal(k): _literal(v) for k, v in zip(keys, values, strict=True)}
            if len(pairs) == len(keys):
                return pairs
    raise ValueError(node)


def check_is_text(value: Any) -> str:
    """Return the value as JSON text, or raise if it holds anything that cannot be tokenized."""
    try:
        text = strict_json.dumps(value)
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{error.object[error.start]!a} is half of a character (a lone surrogate), and cannot "
            "be tokenized. Remove it."
        ) from None
    except (TypeError, ValueError):
        raise InputError(
            "a value is stored as a date, bytes or NaN, and its original text is lost. Save "
            "arguments and tools as JSON strings."
        ) from None
    return text
