"""The decoder against `generate`, uncached forward passes and enumeration."""

import math
from copy import deepcopy
from functools import cache

import pytest
import torch
import xgrammar

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.data.synthetic import generate
from feasible_mass.engine.cpu_layers import use_products
from feasible_mass.engine.engines import PlainEngine, engine_for
from feasible_mass.engine.job import Job
from feasible_mass.engine.loop import decode
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.engine.products import PlainProduct
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from tests.engine.helpers import outputs
from tests.tiny import PADDING, tiny_model, tiny_tokenizer

LIMIT = 40
EXAMPLES = generate("test")[:6]
SLIDING = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": (PackedEngine, {"initializer_range": 0.1}),  # repeats itself, so guesses often hold
    "qwen3": (PackedEngine, {}),
    "gpt2": (PackedEngine, {}),  # absolute positions
    "gemma3_text": (PlainEngine, SLIDING),
    "lfm2": (PlainEngine, {"layer_types": ["conv", "full_attention"]}),
    "mamba": (PlainEngine, {"state_size": 2}),  # takes the padding mask with the prompt alone
}
# Under `auto` a random model's two paths stay together for a while; under `required` they fork.
RULES = [CallRules("required", True), CallRules("auto", True)]
# Many stop tokens make the rows of a random model end at different steps.
FORMAT = CallFormat.of(tiny_tokenizer("qwen3"), range(880, 900))
GRAMMARS = Grammars(FORMAT, len(FORMAT.tokenizer) + PADDING)

each_architecture = pytest.mark.parametrize("name", ARCHITECTURES)
each_rule = pytest.mark.parametrize("rules", RULES)


@cache
def model_of(name):
    return tiny_model(name, FORMAT.tokenizer, **ARCHITECTURES[name][1])


@cache
def decoded(name, rules, size=4):
    model = deepcopy(model_of(name))
    use_products(model, PlainProduct)
    return outputs(model, FORMAT, EXAMPLES, rules, LIMIT, size=size)


@torch.no_grad()
def plain_steps(name, grammar, prompt, tokens):
    """float64 log Z, the free choices and the allowed ones, from one pass with no cache."""
    logits = model_of(name)(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
    masked = logits.clone()
    xgrammar.apply_token_bitmask_inplace(masked, GRAMMARS.bitmask_along(grammar, list(tokens)))
    log_z = (logits.double().softmax(-1) * masked.isfinite()).sum(-1).log()
    return log_z.tolist(), logits.argmax(-1).tolist(), masked.argmax(-1).tolist()


@each_architecture
def test_an_architecture_gets_the_engine_that_suits_it(name):
    assert type(engine_for(deepcopy(model_of(name)), 1, 1)) is ARCHITECTURES[name][0]


def test_a_model_that_mixes_tokens_outside_attention_is_not_packed():
    model = deepcopy(model_of("llama"))
    model.model.norm.register_forward_hook(lambda _, args, states: states + states.roll(1, 1))
    assert type(engine_for(model, 1, 1)) is PlainEngine
    assert model.config._attn_implementation == "sdpa"


@each_architecture
@each_rule
def test_the_free_output_is_generates(name, rules):
    for _, free, _ in decoded(name, rules):
        prompt = torch.tensor([free.prompt_ids])
        expected = model_of(name).generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            max_new_tokens=LIMIT,
            eos_token_id=list(FORMAT.stop_ids),
        )
        assert [*free.prompt_ids, *free.token_ids] == expected[0].tolist()
        assert free.finish_reason == ("stop" if expected[0, -1] in FORMAT.stop_ids else "length")
        assert free.log_z is None


@each_architecture
@each_rule
def test_the_constrained_output_is_the_masked_argmax_with_its_log_z(name, rules):
    for example, free, output in decoded(name, rules):
        grammar = FORMAT.grammar(example, rules)
        log_z, wanted, chosen = plain_steps(name, grammar, output.prompt_ids, output.token_ids)
        assert output.token_ids == chosen
        assert output.log_z == pytest.approx(log_z, abs=1e-4)
        assert output.overrides == [t for t in range(len(chosen)) if wanted[t] != chosen[t]]
        fork = output.overrides[0] if output.overrides else LIMIT
        assert free.token_ids[:fork] == output.token_ids[:fork]


@each_architecture
@torch.no_grad()
def test_the_likeliest_tokens_and_log_p_are_those_before_the_mask(name):
    example, *cells = decoded(name, RULES[0])[0]
    for output in cells:
        prompt, tokens = output.prompt_ids, list(output.token_ids)
        logits = model_of(name)(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
        log_p = logits.double().log_softmax(-1)
        top = log_p.topk(5)
        assert output.log_p == pytest.approx(log_p[range(len(tokens)), tokens].tolist(), abs=1e-4)
        assert output.top_log_p == pytest.approx(top.values.flatten().tolist(), abs=1e-3)
        assert output.top_tokens == [
            *map(FORMAT.token_text.text_of, top.indices.flatten().tolist())
        ]
        assert "".join(output.tokens).startswith(output.output)
    masks = GRAMMARS.bitmask_along(FORMAT.grammar(example, RULES[0]), tokens)
    xgrammar.apply_token_bitmask_inplace(logits, masks)
    assert output.top_allowed == logits.gather(-1, top.indices).isfinite().flatten().tolist()
    assert cells[0].top_allowed is None


@each_architecture
def test_the_reference_tax_is_teacher_forced(name):
    references = [each for each in decoded(name, RULES[0]) if each[2].reference_ids]
    assert references
    for example, _, output in references:
        grammar = FORMAT.grammar(example, RULES[0])
        assert list(output.reference_ids) == FORMAT.target_ids(example)
        log_z, _, _ = plain_steps(name, grammar, output.prompt_ids, output.reference_ids)
        assert output.reference_log_z == pytest.approx(log_z, abs=1e-4)


@each_architecture
def test_batched_equals_one_at_a_time(name):
    for together, alone in zip(decoded(name, RULES[0]), decoded(name, RULES[0], 1), strict=True):
        assert together[1].token_ids == alone[1].token_ids
        assert together[1].log_p == pytest.approx(alone[1].log_p, abs=1e-4)
        assert together[2].token_ids == alone[2].token_ids
        assert together[2].log_z == pytest.approx(alone[2].log_z, abs=1e-4)


def test_logits_that_overflowed_are_refused():
    model = deepcopy(model_of("llama"))
    model.lm_head.weight.data[7] = torch.nan
    with pytest.raises(InputError, match="overflowed"):
        outputs(model, FORMAT, EXAMPLES[:1], RULES[0], LIMIT)


@torch.no_grad()
def test_the_mean_of_exp_minus_tax_is_the_chance_that_the_free_output_is_in_the_grammar():
    tokenizer = tiny_tokenizer("smollm2")
    call_format, model = CallFormat.of(tokenizer), tiny_model("llama", tokenizer)
    grammars, prompt = Grammars(call_format, model.config.vocab_size), [5, 6, 7]
    language = {"in", "int", "to", "the"}
    grammar = {"type": "regex", "pattern": "|".join(sorted(language))}
    spellings = [tokenizer.decode([token]) for token in range(len(tokenizer))]

    def paths(tokens, text, p, q):
        """Every way to spell a word of the language, with its free and constrained probability."""
        odds = model(torch.tensor([prompt + tokens])).logits[0, -1].double().softmax(-1).tolist()
        stops = list(call_format.stop_ids) if text in language else []
        onward = [
            t for t, s in enumerate(spellings) if any(w.startswith(text + s) for w in language)
        ]
        z = sum(odds[token] for token in stops + onward)
        for token in stops + onward:
            step = [*tokens, token], text + spellings[token], p * odds[token], q * odds[token] / z
            yield from [step] if token in stops else paths(*step)

    found = list(paths([], "", 1.0, 1.0))
    jobs = [
        Job(
            prompt_ids=prompt,
            grammar=grammar,
            max_new_tokens=1,
            stop_ids=call_format.stop_ids,
            reference_ids=ids,
        )
        for ids, *_ in found
    ]
    decoded = dict(decode(jobs, engine_for(model, 32, 10_000), grammars))
    expectation = sum(
        q * math.exp(sum(decoded[job].reference_log_z))
        for job, (*_, q) in zip(jobs, found, strict=True)
    )
    assert len(found) > 2 * len(language)
    assert expectation == pytest.approx(sum(p for _, _, p, _ in found), rel=1e-4, abs=0)
