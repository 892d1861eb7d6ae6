"""The decoder against `generate`, uncached forward passes and enumeration."""

import math
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import xgrammar

from feasible_mass.data.synthetic import generate
from feasible_mass.decode.batch import Batch
from feasible_mass.decode.cells import Decoder
from feasible_mass.decode.cpu_linear import use_weight_first_products
from feasible_mass.decode.grammars import Grammars
from feasible_mass.decode.teacher_forcing import log_z_along
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import CallRules
from tests.tiny import tiny_model, tiny_tokenizer

LIMIT = 40
EXAMPLES = generate("test")[:6]
ARCHITECTURES = {
    "llama": {},
    "qwen3": {},
    "gpt2": {},  # absolute positions
    "gemma3_text": {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
# Under `auto` a random model's two paths stay together for a while; under `required` they fork.
RULES = [CallRules("required", True), CallRules("auto", True)]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def decoder(request):
    tokenizer = tiny_tokenizer("qwen3")
    model = tiny_model(request.param, tokenizer, **ARCHITECTURES[request.param])
    # Many stop tokens make the rows of a random model end at different steps.
    call_format = CallFormat.of(tokenizer, range(880, 900))
    return Decoder("tiny", model, call_format, Grammars(call_format, model.config.vocab_size))


def decode(decoder, rules, batch_size=6):
    decoder = replace(decoder, model=deepcopy(decoder.model))
    use_weight_first_products(decoder.model)
    outputs = decoder.outputs(EXAMPLES, rules, LIMIT, batch_size)
    return sorted(outputs, key=lambda each: each[0].id)


@torch.no_grad()
def plain_steps(decoder, grammar, prompt, tokens):
    """float64 log Z, the free choices and the allowed ones, from one pass with no cache."""
    logits = decoder.model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    masked = logits.clone()
    xgrammar.apply_token_bitmask_inplace(masked, decoder.grammars.bitmask_along(grammar, tokens))
    log_z = (logits.double().softmax(-1) * masked.isfinite()).sum(-1).log()
    return log_z.tolist(), logits.argmax(-1).tolist(), masked.argmax(-1).tolist()


@pytest.mark.parametrize("rules", RULES)
def test_the_free_output_is_generates(decoder, rules):
    stop_ids = list(decoder.call_format.stop_ids)
    for _, free, _ in decode(decoder, rules):
        prompt = torch.tensor([free.prompt_ids])
        expected = decoder.model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            max_new_tokens=LIMIT,
            eos_token_id=stop_ids,
        )[0, prompt.shape[1] :].tolist()
        assert free.token_ids == expected
        assert free.finish_reason == ("stop" if expected[-1] in stop_ids else "length")
        assert free.log_z is None


@pytest.mark.parametrize("rules", RULES)
def test_the_constrained_output_is_the_masked_argmax_with_its_log_z(decoder, rules):
    for example, free, output in decode(decoder, rules):
        grammar = decoder.call_format.grammar(example, rules)
        log_z, wanted, chosen = plain_steps(decoder, grammar, output.prompt_ids, output.token_ids)
        assert output.token_ids == chosen
        assert output.log_z == pytest.approx(log_z, abs=2e-4)
        assert output.overrides == [t for t in range(len(chosen)) if wanted[t] != chosen[t]]
        fork = output.overrides[0] if output.overrides else LIMIT
        assert free.token_ids[:fork] == output.token_ids[:fork]


def test_the_reference_tax_is_teacher_forced(decoder):
    references = [each for each in decode(decoder, RULES[0]) if each[2].reference_ids]
    assert references
    for example, _, output in references:
        grammar = decoder.call_format.grammar(example, RULES[0])
        assert output.reference_ids == decoder.call_format.target_ids(example)
        log_z, _, _ = plain_steps(decoder, grammar, output.prompt_ids, output.reference_ids)
        assert output.reference_log_z == pytest.approx(log_z, abs=2e-4)


@pytest.mark.parametrize("rules", RULES)
def test_batched_equals_one_at_a_time(decoder, rules):
    for together, alone in zip(decode(decoder, rules), decode(decoder, rules, 1), strict=True):
        assert together[1] == alone[1]
        assert together[2].token_ids == alone[2].token_ids
        assert together[2].log_z == pytest.approx(alone[2].log_z, abs=2e-4)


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
    targets = {
        row: (ids, grammars.bitmask_along(grammar, ids)) for row, (ids, *_) in enumerate(found)
    }
    log_z = log_z_along(Batch(model, [prompt] * len(found)), targets)
    expectation = sum(q * math.exp(sum(log_z[row])) for row, (*_, q) in enumerate(found))
    assert len(found) > 2 * len(language)
    assert expectation == pytest.approx(sum(p for _, _, p, _ in found), rel=1e-4, abs=0)
