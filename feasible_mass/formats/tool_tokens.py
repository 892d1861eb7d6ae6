"""Tool tokens: one token for each fixed piece of a specialist's calls.

    {"name": "play", "arguments": {   "artist": "   Nina Simone   ",    "year":    1965   }}

Such an opening decides at once whether to call and what, which takes many examples to learn. So a
tool with few calls begins with a token that all tools share, and its name stays in plain tokens.

Tool tokens spell the same JSON as plain ones, so no grammar or parser needs to know of them. They
take over the ids of the rarest merges of a byte-level BPE vocabulary, which has two effects. The
model keeps its shape, so the adapter loads on the unchanged base. And no merge leads to a tool
token, so no text encodes to one, in any runtime. Only a target is written in them.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from feasible_mass.core.records import Call, Schema
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.schema.structure import parts_with_paths

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

MOST_TOKENS = 1024  # rarer pieces stay plain text
_LEXEME = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*")(?P<colon>: )?|(?P<mark>[][{}, ])|[^][{}, ]+')
_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W_]+?(?=[A-Z][a-z]|[\W_]|$)")


class Piece(NamedTuple):
    text: str
    is_fixed: bool = False
    name: str = ""  # of the tool or the key that it holds


def pieces_of(
    calls: list[Call],
    syntax: Syntax,
    learned: Mapping[str, Schema],
    control_tokens: Collection[str],
    has_a_token: Callable[[Piece], bool],
) -> Iterator[Piece]:
    """Split the calls' text. Only a learned tool's call has fixed pieces. `has_a_token` says
    whether its whole opening is one piece."""
    for number, call in enumerate(calls):
        yield Piece(syntax.separator if number else "")
        text = syntax.write([call], control_tokens)
        if call.name not in learned:
            yield Piece(text)
            continue
        # A tag that is a token of its own stays one, since other runtimes' parsers look for it.
        first, last = (
            t if t in control_tokens else "" for t in (syntax.open_tag, syntax.close_tag)
        )
        opening = syntax.head(call.name) + "{"
        yield Piece(first)
        if has_a_token(whole := Piece(opening.removeprefix(first), True, call.name)):
            yield whole
        else:
            after_the_name = syntax.head("?").partition("?")[2] + "{"
            yield Piece(syntax.opening.removeprefix(first), True)
            yield Piece(opening.removeprefix(syntax.opening).removesuffix(after_the_name))
            yield Piece(after_the_name, True)
        arguments = text.removeprefix(opening).removesuffix(syntax.tail)
        yield from _arguments(arguments, learned[call.name], syntax.tail.removesuffix(last))
        yield Piece(last)


def _arguments(text: str, schema: Schema, tail: str) -> Iterator[Piece]:
    """Split what follows the opening brace. A key's piece begins at the key, so that it is the
    same token wherever it stands, and all of its examples teach it."""
    declared = {key for _, part in parts_with_paths(schema) for key in part.get("properties", ())}
    fixed = name = ""
    for found in _LEXEME.finditer(text):
        if found["mark"]:
            fixed += found[0]
        elif found["colon"] and (key := json.loads(found["string"])) in declared:
            yield Piece(fixed, True, name)
            fixed, name = found[0], key
        else:
            quote = '"' if found["string"] else ""
            yield Piece(fixed + quote, True, name)
            yield Piece(found["string"][1:-1] if quote else found[0])
            fixed, name = quote + (found["colon"] or ""), ""
    yield Piece(fixed + tail, True, name)


def encode_pieces(
    pieces: Iterable[Piece], ids: Mapping[str, int], tokenizer: "Tokenizer"
) -> list[int]:
    """Return the pieces' tokens. `ids` has the tool tokens, and all else is encoded as text."""
    found: list[int] = []
    for has_token, run in groupby(pieces, lambda piece: piece.is_fixed and piece.text in ids):
        texts = [piece.text for piece in run]
        found += map(ids.__getitem__, texts) if has_token else _plain(tokenizer, "".join(texts))
    return found


def can_have_tool_tokens(tokenizer: "Tokenizer") -> bool:
    """Return whether it is a byte-level BPE tokenizer that adds nothing in front of a text."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return False
    kinds = (type(getattr(tokenizer.backend_tokenizer, part)) for part in ("model", "decoder"))
    is_byte_level = [kind.__name__ for kind in kinds] == ["BPE", "ByteLevel"]
    return is_byte_level and tokenizer.decode(_plain(tokenizer, "a")) == "a"


def add_tool_tokens(tokenizer: "Tokenizer", pieces: Iterable[Piece]) -> dict[Piece, int]:
    """Give the fixed pieces tokens, in place. Return their ids, the highest for the commonest."""
    backend = tokenizer.backend_tokenizer
    described = json.loads(backend.to_str())
    vocabulary, merges = described["model"]["vocab"], described["model"]["merges"]
    counts = Counter(piece for piece in pieces if piece.is_fixed and piece.text)
    spelled, split = {}, backend.pre_tokenizer.pre_tokenize_str
    for piece, _ in counts.most_common():
        plain = _plain(tokenizer, piece.text)
        text = "".join(tokenizer.convert_ids_to_tokens(plain))
        # With `ignore_merges`, as in Llama 3, a whole word is looked up without any merge.
        is_reachable = backend.model.ignore_merges and len(split(piece.text)) == 1
        if not (text in vocabulary or is_reachable) and tokenizer.decode(plain) == piece.text:
            spelled[text] = piece
    merged = {"".join(pair) for pair in merges} - tokenizer.get_added_vocab().keys()
    rarest = sorted(merged, key=vocabulary.__getitem__, reverse=True)
    replaced = dict(zip(rarest[: min(MOST_TOKENS, len(merged) // 4)], spelled, strict=False))
    described["model"]["vocab"] = {replaced.get(text, text): at for text, at in vocabulary.items()}
    described["model"]["merges"] = [
        pair for pair in merges if replaced.keys().isdisjoint([*pair, "".join(pair)])
    ]
    backend.model = type(backend).from_str(json.dumps(described)).model
    return {spelled[new]: vocabulary[old] for old, new in replaced.items()}


def starting_tokens(piece: Piece, tokenizer: "Tokenizer") -> list[int]:
    """Return the plain tokens whose mean embedding the piece's token starts from: the words of its
    name, and its first punctuation."""
    words = "".join(f" {word.lower()}" for word in _WORD.findall(piece.name))
    own = _plain(tokenizer, piece.text)
    return [*_plain(tokenizer, words), own[0]] if words else own


def _plain(tokenizer: "Tokenizer", text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False, verbose=False)
