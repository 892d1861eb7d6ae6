"""What each token spells, and how a user's text is kept from encoding to a control token."""

from collections.abc import Collection, Iterator, Sequence
from secrets import token_hex
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

_PART_OF_A_CHARACTER = "\ufffd"
# A prompt is split at this marker, and its pieces are encoded separately. It is random so that no
# input contains it, and alphanumeric so that templates do not escape it.
CUT = f"cut{token_hex(12)}"


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


class TokenText:
    def __init__(self, tokenizer: "Tokenizer") -> None:
        self._tokenizer = tokenizer
        self._texts: dict[int, str] = {}

    def text_of(self, token: int) -> str:
        """Return a token's text in mid-sentence, where SentencePiece keeps its space."""
        if token not in self._texts:
            anchor = self._tokenizer.encode("\n", add_special_tokens=False)
            text = self._decoded([*anchor, token])
            self._texts[token] = text[len(self._decoded(anchor)) :]
        return self._texts[token]

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Split the tokens' text into a piece for each. A character goes to its last token."""
        pieces, text = list(map(self.text_of, tokens)), self._decoded(tokens)
        if "".join(pieces) == text and _PART_OF_A_CHARACTER not in text:
            return pieces
        ends = [0]
        for count in range(1, len(tokens) + 1):
            ends.append(max(ends[-1], shared_length(self._decoded(tokens[:count]), text)))
        return [text[ends[at] : ends[at + 1]] for at in range(len(tokens))]

    def _decoded(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)


def with_cuts(value: Any, control_tokens: Collection[str]) -> Any:
    """Return the JSON value with `CUT` inserted into each control token that its strings spell."""
    texts = "\0".join(_strings(value))
    if not (spelled := [each for each in control_tokens if each[1:] and each in texts]):
        return value

    def cut(each: Any) -> Any:
        if isinstance(each, dict):
            return {cut(key): cut(inner) for key, inner in each.items()}
        if isinstance(each, list):
            return list(map(cut, each))
        for token in spelled if isinstance(each, str) else ():
            each = each.replace(token, token[0] + CUT + token[1:])
        return each

    return cut(value)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(each)
