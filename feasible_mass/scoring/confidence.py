"""The chance that an output is right, from its log p, its tax and the margin between tools."""

from collections.abc import Sequence
from itertools import accumulate
from math import exp, log, log1p
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from feasible_mass.core.records import Json, Judgement, Output, Sample
from feasible_mass.core.stored import Stored
from feasible_mass.formats.syntax import Syntax
from feasible_mass.scoring.intervals import Floats

FEWEST_EXAMPLES = 20
_SIGNALS = ("is_reply", "log_surprisal", "log_tax", "margin")
_FLOOR = 1e-4  # in nats. Below it a sum of rounded log p is noise
_MOST_MARGIN = 15.0


class Calibration(Stored):
    """A logistic regression on development data, and the threshold that was chosen there."""

    intercept: float
    weights: dict[str, float]
    precision: float  # the aim
    threshold: float | None  # None where no threshold reached the aim
    development: list[str]
    n: int
    settings: Json = {}  # of the decoding that it was fitted to

    @classmethod
    def fit(
        cls, samples: list[Sample], syntax: Syntax, precision: float, development: list[str]
    ) -> Self:
        usable = [s for s in samples if is_answer(s.output, s.judgement)]
        signals = np.array([_signals(s.output, syntax) for s in usable]).reshape(-1, len(_SIGNALS))
        intercept, *weights = _regression(signals, np.array([s.judgement.accurate for s in usable]))
        fitted = cls(
            intercept=intercept,
            weights=dict(zip(_SIGNALS, weights, strict=True)),
            precision=precision,
            threshold=None,
            development=development,
            n=len(samples),
        )
        scores = [fitted.confidence(s.output, s.judgement, syntax) for s in samples]
        right = [sample.judgement.accurate for sample in samples]
        return fitted.replace(threshold=lowest_threshold(scores, right, precision))

    def confidence(self, output: Output, judgement: Judgement, syntax: Syntax) -> float:
        if not is_answer(output, judgement):
            return 0.0
        signals = zip(_SIGNALS, _signals(output, syntax), strict=True)
        score = self.intercept + sum(self.weights.get(name, 0) * value for name, value in signals)
        return round(float(expit(score)), 6)

    def accepts(self, confidence: float) -> bool:
        return self.threshold is not None and confidence >= self.threshold


def is_answer(output: Output, judgement: Judgement) -> bool:
    return judgement.valid and not output.abstained


def own_probability(output: Output, judgement: Judgement, syntax: Syntax | None) -> float:
    """Return the model's own probability of the output, which serves where nothing is calibrated.
    `syntax` is None for a turn in which no call was on offer."""
    if not is_answer(output, judgement):
        return 0.0
    if syntax and not judgement.called:
        return round(1 - _chance_of_a_call(output, syntax), 6)
    return round(exp(sum(output.log_p or ())), 6)


def lowest_threshold(
    scores: Sequence[float], right: Sequence[bool], precision: float
) -> float | None:
    """Return the lowest score from which on the share of right outputs reaches `precision`."""
    distinct, groups = np.unique(-np.array(scores), return_inverse=True)
    shares = np.bincount(groups, np.array(right, float)).cumsum() / np.bincount(groups).cumsum()
    reaching = -distinct[(shares >= precision - 1e-12) & (distinct < 0)]
    return float(reaching[-1]) if len(reaching) else None


def _signals(output: Output, syntax: Syntax) -> list[float]:
    """A reply has many right wordings, so only its decision not to call counts."""
    if is_reply := not syntax.tries_to_call(output.output):
        surprisal = -log1p(-(chance := _chance_of_a_call(output, syntax)))
        margin = -surprisal - log(chance)
    else:
        surprisal, margin = abs(sum(output.log_p or ())), _margin_between_tools(output, syntax)
    tax = 0 if is_reply else output.tax or 0
    margin = max(-_MOST_MARGIN, min(_MOST_MARGIN, margin))
    return [is_reply, log(surprisal + _FLOOR), log(tax + _FLOOR), margin]


def _margin_between_tools(output: Output, syntax: Syntax) -> float:
    """Return the smallest lead over another allowed token, up to the end of the first name."""
    tokens, names = output.tokens or (), syntax.outline(output.output).names
    starts = accumulate(map(len, tokens), initial=0)
    leads = [
        log_p - max(each for text, each in _rivals(output, step) if text != token)
        for step, (token, log_p, start) in enumerate(
            zip(tokens, output.log_p or (), starts, strict=False)
        )
        if start < (names[0].end if names else 1)
    ]
    return min(leads, default=0.0)


def _chance_of_a_call(output: Output, syntax: Syntax) -> float:
    opening = syntax.before + syntax.head("")
    found = (
        p for text, p in _rivals(output, 0) if text is None or (text and opening.startswith(text))
    )
    return exp(max(-2 * _MOST_MARGIN, min(-_FLOOR, max(found))))


def _rivals(output: Output, step: int) -> list[tuple[str | None, float]]:
    """Return a step's allowed top tokens with their log p, and as None a bound on all others."""
    at = output.top_at(step)
    texts, log_ps, allowed = (
        (each or ())[at] for each in (output.top_tokens, output.top_log_p, output.top_allowed)
    )
    rivals = [(text, p) for text, p, bit in zip(texts, log_ps, allowed, strict=True) if bit]
    return [*rivals, (None, min(log_ps, default=0.0))]  # type: ignore[list-item]


def _regression(signals: Floats, right: Floats) -> list[float]:
    """Return the intercept and the weights. A ridge keeps them finite where none is wrong."""
    if not len(right):
        return [0.0] * (1 + len(_SIGNALS))
    centre, scale = signals.mean(0), np.maximum(signals.std(0), 0.1)
    inputs = np.column_stack([np.ones(len(right)), (signals - centre) / scale])
    ridge = np.array([0.1, *np.ones(len(_SIGNALS))])

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores = inputs @ weights
        value = np.logaddexp(0, scores).sum() - right @ scores + ridge @ weights**2 / 2
        return value, inputs.T @ (expit(scores) - right) + ridge * weights

    intercept, *slopes = minimize(loss, np.zeros(len(ridge)), jac=True).x
    weights = np.array(slopes) / scale
    return [round(float(each), 6) for each in (intercept - weights @ centre, *weights)]
