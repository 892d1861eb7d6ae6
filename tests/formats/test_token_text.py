import pytest
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.formats.token_text import TokenText
from tests.tiny import tiny_tokenizer

TOKENIZERS = {family: tiny_tokenizer(family) for family in ("smollm2", "phi3")}


@pytest.mark.parametrize("family", TOKENIZERS)
@given(st.text("a é天🙂\n{"))
def test_the_pieces_join_to_the_text(family, text):
    tokenizer = TOKENIZERS[family]
    tokens = tokenizer.encode(text, add_special_tokens=False)
    pieces = TokenText(tokenizer).pieces(tokens)
    assert len(pieces) == len(tokens) and "".join(pieces) == tokenizer.decode(tokens)


def test_a_character_goes_to_its_last_token_and_a_word_keeps_its_space():
    tokenizer = TOKENIZERS["smollm2"]
    tokens = tokenizer.encode("天", add_special_tokens=False)
    assert TokenText(tokenizer).pieces(tokens) == ["", "", "天"]
    tokenizer = TOKENIZERS["phi3"]
    assert TokenText(tokenizer).text_of(tokenizer.convert_tokens_to_ids("▁the")) == " the"
