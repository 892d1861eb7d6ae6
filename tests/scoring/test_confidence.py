from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from feasible_mass.core.records import GroundedValue, Judgement, Output, Sample
from feasible_mass.evaluate.scoring.cells import coverage_of
from feasible_mass.evaluate.scoring.confidence import Calibration, lowest_threshold, own_probability
from feasible_mass.formats.syntaxes import HERMES
from tests.builders import OSLO, example

TOKENS = ['<tool_call>\n{"name": "', 'weather"', ', "arguments": {"city": "Oslo"}}\n</tool_call>']


def sample(right, surprisal=0.1, margin=5.0, tax=0.01):
    log_p = [0.0, -0.01, -surprisal]
    output = Output(
        "lora",
        "constrained",
        "".join(TOKENS),
        tokens=TOKENS,
        log_p=log_p,
        log_z=[0.0, 0.0, -tax],
        top_tokens=[text for token in TOKENS for text in (token, "other")],
        top_log_p=[0.0, -30.0, -0.01, -0.01 - margin, -surprisal, -surprisal],
        top_allowed=[1] * 6,
    )
    return Sample(example(OSLO), output, Judgement(True, right, right, True))


def drawn(count, seed):
    """Samples whose chance of being right is known."""
    rng = np.random.default_rng(seed)
    surprisals, margins = np.exp(rng.uniform(-3, 1, count)), rng.uniform(0, 8, count)
    chances = 1 / (1 + np.exp(1 + 1.5 * np.log(surprisals + 0.01) - 0.4 * margins))
    outcomes = (rng.random(count) < chances).tolist()
    return list(map(sample, outcomes, surprisals, margins)), chances


def with_confidence(samples, scores):
    pairs = zip(samples, scores, strict=True)
    return [replace(s, output=replace(s.output, confidence=float(c))) for s, c in pairs]


def fit(samples, precision):
    fitted = Calibration.blank(None).fit(samples, HERMES)
    scores = [fitted.confidence(s.output, s.judgement, HERMES) for s in samples]
    right = [s.judgement.accurate for s in samples]
    return fitted.replace(precision=precision, threshold=lowest_threshold(scores, right, precision))


def test_the_fit_finds_the_true_chances_and_its_threshold_holds_on_other_samples():
    fitted = fit(drawn(4000, 0)[0], 0.95)
    samples, chances = drawn(4000, 1)
    scores = np.array([fitted.confidence(s.output, s.judgement, HERMES) for s in samples])
    assert np.abs(scores - chances).mean() < 0.02
    found = coverage_of(with_confidence(samples, scores), fitted, "test")
    assert found.precision.estimate == pytest.approx(0.95, abs=0.02)
    assert found.calibration_error < 0.03
    right = np.array([s.judgement.accurate for s in samples])
    wins = mannwhitneyu(scores[right], scores[~right]).statistic
    assert found.auroc.estimate == pytest.approx(wins / right.sum() / (~right).sum())


def test_coverage_risk_and_calibration_error_by_hand():
    samples = with_confidence(map(sample, [True] * 9 + [False] * 11), [0.9] * 10 + [0.3] * 10)
    fitted = fit(samples, 0.9).replace(threshold=0.9)
    found = coverage_of(samples, fitted, "test")
    assert (found.coverage.estimate, found.precision.estimate) == (0.5, 0.9)
    assert found.risks == pytest.approx([0.1] * 10 + [0.55] * 10)
    assert found.calibration_error == pytest.approx((4 * 0.2 + 0.8 + 5 * 0.6) / 20)


@given(st.lists(st.tuples(st.sampled_from([0.0, 0.2, 0.5, 0.7, 1.0]), st.booleans()), min_size=1))
def test_the_threshold_is_the_lowest_that_reaches_the_precision(pairs):
    def reaches(cut):
        kept = [right for score, right in pairs if score >= cut]
        return 4 * sum(kept) >= 3 * len(kept)

    expected = min((score for score, _ in pairs if score and reaches(score)), default=None)
    assert lowest_threshold(*zip(*pairs, strict=True), 0.75) == expected


@pytest.mark.parametrize("right", [False, True])
def test_a_fit_on_one_outcome_stays_finite_and_an_invalid_output_gets_0(right):
    fitted, one = fit([sample(right)] * 30, 0.95), sample(right)
    assert 0.9 < abs(fitted.confidence(one.output, one.judgement, HERMES) - (not right)) < 1
    assert (fitted.threshold is None) != right
    assert fitted.confidence(one.output, replace(one.judgement, valid=False), HERMES) == 0


def test_a_replys_own_probability_is_that_of_not_calling():
    tops = {"top_tokens": ["No", "Sorry", "<tool_call>"], "top_allowed": [1, 1, 1]}
    log_ps = [log(0.5), log(0.3), log(0.2)]
    output = Output("", "", "No", tokens=["No"], log_p=log_ps[:1], top_log_p=log_ps, **tops)
    replied, called = Judgement(True, None, None, False), sample(True)
    assert own_probability(output, replied, HERMES) == pytest.approx(0.8)
    assert own_probability(called.output, called.judgement, HERMES) == pytest.approx(exp(-0.11))


def test_a_spans_tax_is_forgiven_only_where_the_calibration_says_so():
    copied = sample(True, surprisal=2.1)
    output = replace(copied.output, values=[GroundedValue("weather.city", "Oslo", "span", (), 2.0)])
    strict = Calibration.blank(None)
    found = [
        each.confidence(output, copied.judgement, HERMES)
        for each in (strict, strict.replace(forgives_spans=True))
    ]
    assert found == pytest.approx([exp(-2.11), exp(-0.11)], abs=1e-3)
