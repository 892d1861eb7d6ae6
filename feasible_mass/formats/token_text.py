"""Tokens as text, so that a run can be shown with no tokenizer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

_PART_OF_A_CHARACTER = "\ufffd"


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
        """Return a piece of the text for each token. A character goes to its last token."""
        pieces, text = list(map(self.text_of, tokens)), self._decoded(tokens)
        if "".join(pieces) == text and _PART_OF_A_CHARACTER not in text:
            return pieces
        ends = [0]
        for count in range(1, len(tokens) + 1):
            ends.append(max(ends[-1], shared_length(self._decoded(tokens[:count]), text)))
        return [text[ends[at] : ends[at + 1]] for at in range(len(tokens))]

    def _decoded(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)
