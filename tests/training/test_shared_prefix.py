import pytest
import torch
from feasible_mass.training.shared_prefix import can_share_prefixes, logits_sharing_prefixes
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

from feasible_mass.training.rows import IGNORED
from tests.tiny import tiny_model, tiny_tokenizer

ROWS = st.lists(
    st.tuples(st.lists(st.integers(5, 6), min_size=2, max_size=7), st.integers(1, 6)),
    min_size=1,
    max_size=6,
)


def batch_of(rows):
    ids = [torch.tensor(tokens) for tokens, _ in rows]
    labels = [torch.tensor(([IGNORED] * at + each[at:])[: len(each)]) for each, at in rows]
    columns = {"input_ids": ids, "labels": labels, "attention_mask": map(torch.ones_like, ids)}
    return {key: pad_sequence(list(each), batch_first=True) for key, each in columns.items()}


@pytest.fixture(scope="module")
def model():
    return tiny_model("llama", tiny_tokenizer("smollm2"))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(ROWS)
def test_each_row_gets_the_logits_of_its_own_pass(model, rows):
    found = logits_sharing_prefixes(model, batch_of(rows))
    for (tokens, at), (logits, target) in zip(rows, found, strict=True):
        assert target.tolist() == tokens[at:]
        alone = model(input_ids=torch.tensor([tokens])).logits[0, at - 1 : -1]
        torch.testing.assert_close(logits, alone, atol=1e-4, rtol=1e-4)


def test_a_shared_beginning_is_computed_once(model):
    tools, lengths = list(range(100, 130)), []
    rows = [([*tools, 1, 2, 3], 31), ([7] * 9, 5), ([*tools, 4, 5, 6], 31)]
    with model.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: lengths.append(ids[0].numel())
    ):
        logits_sharing_prefixes(model, batch_of(rows))
    assert sorted(lengths) == [8, 34]


def test_a_sliding_window_shares_nothing(model):
    assert can_share_prefixes(model)
    windowed = tiny_model("mistral", tiny_tokenizer("smollm2"), sliding_window=64)
    assert not can_share_prefixes(windowed)
