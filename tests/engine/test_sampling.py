import pytest
import torch
from scipy.stats import chisquare
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from feasible_mass.engine.choice import _cut_off
from feasible_mass.engine.engines import engine_for
from feasible_mass.engine.job import Cutoff, Job
from feasible_mass.engine.loop import decode
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from tests.tiny import tiny_model, tiny_tokenizer

FORMAT = CallFormat.of(tiny_tokenizer("smollm2"))
PROMPT, DRAWS, TEMPERATURE = [11, 12, 13], 1500, 0.7


def test_samples_follow_the_tempered_distribution_and_z_does_not():
    model = tiny_model("llama", FORMAT.tokenizer)
    logits = model(torch.tensor([PROMPT])).logits[0, -1].detach().double()
    grammar, grammars = {"type": "regex", "pattern": "[a-e]"}, Grammars(FORMAT, len(logits))
    jobs = [
        Job(
            prompt_ids=PROMPT,
            grammar=grammar,
            max_new_tokens=1,
            stop_ids=FORMAT.stop_ids,
            temperature=TEMPERATURE,
            noise_seed=seed,
        )
        for seed in range(DRAWS)
    ]
    decoded = [each for _, each in decode(jobs, engine_for(model, 256, 10**6), grammars)]
    allowed, log_p = FORMAT.tokenizer.convert_tokens_to_ids(list("abcde")), logits.log_softmax(-1)

    taken = [each.constrained.token_ids[0] for each in decoded]
    expected = DRAWS * (logits[allowed] / TEMPERATURE).softmax(-1)
    assert chisquare([taken.count(token) for token in allowed], expected).pvalue > 0.01
    free, top = (
        [each.free.token_ids[0] for each in decoded],
        (logits / TEMPERATURE).softmax(-1).topk(4),
    )
    counts, expected = [free.count(token) for token in top.indices], (DRAWS * top.values).tolist()
    assert (
        chisquare([*counts, DRAWS - sum(counts)], [*expected, DRAWS - sum(expected)]).pvalue > 0.01
    )
    for each, unmasked, masked in zip(decoded, free, taken, strict=True):
        assert unmasked not in allowed or unmasked == masked
        assert each.constrained.log_z == pytest.approx(
            [float(log_p[allowed].logsumexp(0))], abs=1e-4
        )
        assert each.free.log_p == pytest.approx([float(log_p[unmasked])], abs=1e-4)
        assert each.constrained.log_p == pytest.approx([float(log_p[masked])], abs=1e-4)


@pytest.mark.parametrize("cutoff", [Cutoff(top_k=3), Cutoff(min_p=0.3), Cutoff(0.6, 20, 0.2)])
def test_a_cutoff_keeps_what_transformers_keeps(cutoff):
    logits = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
    expected = logits / TEMPERATURE
    for warper in (
        TopKLogitsWarper(cutoff.top_k or 64),
        TopPLogitsWarper(cutoff.top_p),
        MinPLogitsWarper(cutoff.min_p),
    ):
        expected = warper(None, expected)
    everything = torch.full((4, 2), -1, dtype=torch.int32)
    _cut_off(logits, everything, torch.full((4, 1), TEMPERATURE), torch.tensor([cutoff] * 4))
    assert logits.isfinite().equal(expected.isfinite()) and not expected.isfinite().all()
