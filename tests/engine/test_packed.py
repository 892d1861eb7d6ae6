"""The packed engine: its logits on any tree of paths, and the work that it leaves undone."""

from copy import deepcopy
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from feasible_mass.engine import attention, kv_cache, packed
from feasible_mass.engine.job import Continuation, Job, Prompt
from feasible_mass.engine.loop import Batch, decode
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from tests.tiny import tiny_model, tiny_tokenizer

FORMAT = CallFormat.of(tiny_tokenizer("smollm2"))
MODEL = tiny_model("llama", FORMAT.tokenizer)
GRAMMARS = Grammars(FORMAT, MODEL.config.vocab_size)
ANY_TEXT = {"type": "any_text", "excludes": []}


def job(prompt, limit=1):
    return Job(prompt_ids=prompt, grammar=ANY_TEXT, max_new_tokens=limit, stop_ids=())


def watched(size=32, tokens=10_000, kept_tokens=0):
    """An engine, and the tokens and logit rows of each of its forward passes."""
    model, passes = deepcopy(MODEL), []
    model.register_forward_pre_hook(
        lambda _, args, kwargs: passes.append(
            (kwargs["input_ids"].numel(), len(kwargs["logits_to_keep"]))
        ),
        with_kwargs=True,
    )
    return PackedEngine(model, size, tokens, kept_tokens), passes


def few_tokens(least, most):
    return st.lists(st.integers(5, 6), min_size=least, max_size=most)  # so that paths often agree


@pytest.fixture(params=["in place", "paged"])
def each_layout(request, monkeypatch):
    monkeypatch.setattr(packed, "is_paged", lambda _: request.param == "paged")
    monkeypatch.setattr(attention, "PAGED_BLOCK", 3)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@pytest.mark.usefixtures("each_layout")
@given(st.lists(few_tokens(1, 6), min_size=1, max_size=3), st.integers(2, 12), st.data())
@torch.inference_mode()
def test_any_forks_and_rejected_guesses_give_the_logits_of_a_plain_pass(prompts, pass_tokens, data):
    engine, _ = watched()
    engine._tokens_at_once, engine._worth_splitting = pass_tokens, 2
    waiting, paths = [Prompt(prompt, 12) for prompt in prompts], []
    with patch.object(packed, "PASS_TOKENS", pass_tokens):
        for _ in range(3):
            joining = data.draw(st.integers(0 if paths else 1, len(waiting)))
            paths += [Continuation(each) for each in waiting[:joining] for _ in range(2)]
            waiting = waiting[joining:]
            for path in paths:
                path.speculated = data.draw(few_tokens(0, 3))
            logits, path_rows = engine.logits(paths)
            for path, rows in zip(paths, path_rows, strict=True):
                whole = torch.tensor([path.prompt.token_ids + path.token_ids + path.speculated])
                expected = MODEL(whole).logits[0, -len(path.speculated) - 1 :]
                torch.testing.assert_close(logits[rows], expected, atol=1e-4, rtol=0)
                path.token_ids += path.speculated[: data.draw(st.integers(0, 3))]
                path.token_ids += data.draw(few_tokens(1, 1))


@pytest.mark.usefixtures("each_layout")
def test_a_shared_prefix_is_computed_once_and_logits_only_where_they_are_read():
    engine, passes = watched(size=2)
    prefix = list(range(300, 400))
    endings = [[7, 8, 9], [10], [7, 8, 11, 12], [13, 14], [7, 15]]
    list(decode([job(prefix + ending) for ending in endings], engine, GRAMMARS))
    distinct = {tuple(ending[: n + 1]) for ending in endings for n in range(len(ending))}
    assert [sum(column) for column in zip(*passes, strict=True)] == [100 + len(distinct), 5]


def test_an_output_that_equals_its_reference_takes_one_pass_for_all_three_paths():
    grammar = {"type": "regex", "pattern": "[a-z ]*"}
    unaided = replace(job([300, 301, 302], limit=20), grammar=grammar)
    engine, passes = watched()
    letters = [t for t in range(len(FORMAT.tokenizer)) if FORMAT.text([t]).strip().islower()]
    letters = [t for t in letters if FORMAT.text([t]).strip().isalpha()]
    bonus = torch.zeros(MODEL.config.vocab_size).index_fill(0, torch.tensor(letters), 100)
    engine._model.lm_head.bias = torch.nn.Parameter(bonus)
    ((_, first),) = decode([unaided], engine, GRAMMARS)
    assert first.free.token_ids == first.constrained.token_ids and len(passes) > 5

    passes.clear()
    ((_, second),) = decode(
        [replace(unaided, reference_ids=first.free.token_ids)], engine, GRAMMARS
    )
    assert second.constrained.token_ids == second.free.token_ids == first.free.token_ids
    assert passes == [(20, 20)]


def test_a_long_prompt_is_prefilled_in_pieces_and_shares_the_cache_with_no_other():
    engine, passes = watched(tokens=2000)
    short = [job([100 + n, 7], limit=3) for n in range(4)]
    held, caches = [], engine._store.caches
    engine._model.register_forward_pre_hook(
        lambda *_: held.append([each for each in caches if not caches[each].is_finished])
    )
    long = job([102, *range(5, 900)] * 3, limit=3)
    assert len(dict(decode([*short, long], engine, GRAMMARS))) == 5
    assert max(tokens for tokens, _ in passes) <= packed.PASS_TOKENS
    assert all(each == [long.prompt] for each in held if long.prompt in each)
    assert [long.prompt] in held
    assert max(map(len, held)) > 1


def test_a_pass_that_fails_stops_the_one_beside_it_and_leaves_the_threads_alone():
    model, threads = deepcopy(MODEL), torch.get_num_threads()

    def fail_in_the_first_pass(_, args, kwargs):
        if kwargs["position_ids"][0, 0] == 0:
            raise MemoryError

    model.model.layers[1].register_forward_pre_hook(fail_in_the_first_pass, with_kwargs=True)
    engine = PackedEngine(model, 1, 1)
    with pytest.raises(MemoryError):
        engine.logits([Continuation(Prompt([*range(5, 900)]))])
    engine._threads.shutdown()  # hangs if a pass still waits
    assert torch.get_num_threads() == threads


@pytest.mark.usefixtures("each_layout")
def test_kept_prompts_lend_their_prefixes_to_later_jobs_within_their_budget():
    first, second = [5] * 100, [6] * 100
    for kept_tokens, computed in ((1000, 2), (150, 102)):
        engine, passes = watched(kept_tokens=kept_tokens)
        for prompt in (first, second):
            list(decode([job(prompt)], engine, GRAMMARS))
        passes.clear()
        ((_, reusing),) = decode([job([*first, 7, 8])], engine, GRAMMARS)
        ((_, fresh),) = decode([job([*first, 7, 8])], watched()[0], GRAMMARS)
        assert sum(tokens for tokens, _ in passes) == computed
        assert reusing.free.log_p == pytest.approx(fresh.free.log_p, abs=1e-4)


@pytest.mark.usefixtures("each_layout")
def test_the_store_drops_finished_prompts_beyond_its_bounds():
    def kept(prompts, kept_tokens):
        engine, _ = watched(size=1, kept_tokens=kept_tokens)
        list(decode(map(job, prompts), engine, GRAMMARS))
        return [prompt.token_ids for prompt in engine._store.caches]

    distinct = [[5 + n] * 10 for n in range(20)]
    assert kept(distinct, 0) == distinct[-1:]
    assert kept(distinct, 40) == distinct[-3:]
    assert kept(distinct, 10**6) == distinct[-kv_cache.KEPT_PROMPTS :]
    growing = [[5] * (10 * n) for n in range(1, 5)]  # a conversation
    assert kept(growing, 10**6) == growing[-1:]


@pytest.mark.usefixtures("each_layout")
def test_prompts_that_are_read_in_pieces_share_a_prefix_even_after_a_cancellation(monkeypatch):
    monkeypatch.setattr(packed, "PAGED_PIECE", packed.PIECE)
    (engine, passes), prefix = watched(kept_tokens=10_000), list(range(5, 605))
    cancelled, *others = (job([*prefix, 700 + n]) for n in range(3))
    batch, ended = Batch(engine, GRAMMARS), {}
    batch.add(cancelled)
    assert not batch.step(in_pieces=True)
    batch.remove(cancelled)
    for each in others:
        batch.add(each)
    while batch.jobs:
        ended |= batch.step(in_pieces=True)
    assert sum(tokens for tokens, _ in passes) == len(prefix) + 2
    assert max(tokens for tokens, _ in passes) <= packed.PIECE
    for each in others:
        with torch.inference_mode():
            expected = MODEL(torch.tensor([each.prompt_ids])).logits[0, -1].log_softmax(-1).max()
        assert ended[each].free.log_p == pytest.approx([expected.item()], abs=1e-4)
