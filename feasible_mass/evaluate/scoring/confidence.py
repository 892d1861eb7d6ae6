"""The chance that an output is right, from its log p, its tax, the margin between tools and the
scope classifier."""

from collections.abc import Sequence
from itertools import accumulate, islice
from math import exp, expm1, log, log1p
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from feasible_mass.core.files import IfAny, Omitted, Stored
from feasible_mass.core.records import Json, Judgement, Output, Sample
from feasible_mass.evaluate.scoring.intervals import Floats
from feasible_mass.evaluate.scoring.scope import ScopeClassifier
from feasible_mass.formats.syntax import Syntax

FEWEST_EXAMPLES = 20
CAUTIOUS_THRESHOLD = 0.5  # a call that is more likely wrong than right is withheld
_SIGNALS = ("is_reply", "log_surprisal", "log_tax", "margin", "value_tax", "log_odds", "scope")
# The intercept and the weights before any example is seen. Alone, a model gives its own
# probability. Those with a scope classifier come from four specialists' development requests, in
# phrasings that training lacked and with near misses among them.
_PRIOR = 0.0, {"log_odds": 1.0}
_PRIOR_WITH_SCOPE = 1.1, {"log_odds": 0.6, "scope": 0.35}
_FLOOR = 1e-4  # in nats. Below it a sum of rounded log p is noise
_MOST_MARGIN = 15.0
_REWORDING = 5.0  # nats that a name may cost a model which was asked for it in other words


class Calibration(Stored):
    """A logistic regression on development data, and the threshold that was chosen there."""

    intercept: float
    weights: dict[str, float]
    precision: float | None  # the aim, if there was one
    threshold: float | None  # None where no threshold reached the aim
    development: list[str]
    n: int
    settings: Json = {}  # of the decoding that it was fitted to
    chosen: IfAny[list[str]] = []  # those of the settings that the development data chose
    scope: Omitted[ScopeClassifier] = None
    max_unsure_tax: Omitted[float] = None  # up to which an unsure catalogue name is a rewording

    @classmethod
    def blank(cls, scope: ScopeClassifier | None) -> Self:
        """Return what holds before any example is seen."""
        intercept, weights = _PRIOR_WITH_SCOPE if scope else _PRIOR
        return cls(
            intercept=intercept,
            weights=weights,
            precision=None,
            threshold=CAUTIOUS_THRESHOLD,
            development=[],
            n=0,
            scope=scope,
        )

    def fit(self, samples: list[Sample], syntax: Syntax) -> Self:
        """Return the weights that these samples give, starting from the present ones."""
        usable = [s for s in samples if is_answer(s.output, s.judgement)]
        if len(usable) < FEWEST_EXAMPLES:
            return self
        signals = np.array([_signals(s.output, syntax, self._rewording) for s in usable])
        prior = np.array([self.intercept, *(self.weights.get(name, 0) for name in _SIGNALS)])
        intercept, *weights = _regression(signals, np.array(list(map(is_right, usable))), prior)
        return self.replace(intercept=intercept, weights=dict(zip(_SIGNALS, weights, strict=True)))

    def confidence(self, output: Output, judgement: Judgement, syntax: Syntax) -> float:
        if not is_answer(output, judgement):
            return 0.0
        signals = zip(_SIGNALS, _signals(output, syntax, self._rewording), strict=True)
        score = self.intercept + sum(self.weights.get(name, 0) * value for name, value in signals)
        return round(float(expit(score)), 6)

    @property
    def _rewording(self) -> float:
        return 0.0 if self.max_unsure_tax is None else _REWORDING

    @property
    def asked_settings(self) -> Json:
        """The settings as they were asked for, which also hold for the next calibration."""
        given = {key: value for key, value in self.settings.items() if value not in (None, [])}
        return given | dict.fromkeys(self.chosen, "auto")

    @property
    def least_confidence(self) -> float:
        """From this on a call is made. Where no threshold reached the aim, that is the aim."""
        return self.threshold or self.precision or CAUTIOUS_THRESHOLD


def is_answer(output: Output, judgement: Judgement) -> bool:
    return judgement.valid and not output.abstained


def is_right(sample: Sample) -> bool:
    return not sample.judgement.called if sample.example.absent else sample.judgement.accurate


def own_probability(output: Output, judgement: Judgement, syntax: Syntax | None) -> float:
    """Return the model's own probability of the output, which serves where nothing is calibrated.
    `syntax` is None for a turn in which no call was on offer."""
    if not is_answer(output, judgement):
        return 0.0
    if syntax and not judgement.called:
        return round(1 - _chance_of_a_call(output, syntax), 6)
    return round(exp(sum(output.log_p or ())), 6)


def tool_probability(output: Output, syntax: Syntax) -> float:
    """Return the model's own probability of a call's beginning, through the tool's name."""
    return exp(sum((output.log_p or ())[: _steps_through_the_name(output, syntax)]))


def lowest_threshold(
    scores: Sequence[float], right: Sequence[bool], precision: float
) -> float | None:
    """Return the lowest score from which on the share of right outputs reaches `precision`."""
    distinct, groups = np.unique(-np.array(scores), return_inverse=True)
    shares = np.bincount(groups, np.array(right, float)).cumsum() / np.bincount(groups).cumsum()
    reaching = -distinct[(shares >= precision - 1e-12) & (distinct < 0)]
    return float(reaching[-1]) if len(reaching) else None


def _signals(output: Output, syntax: Syntax, rewording: float) -> list[float]:
    """A reply has many right wordings, so only its decision not to call counts."""
    if is_reply := not syntax.tries_to_call(output.output):
        surprisal = -log1p(-(chance := _chance_of_a_call(output, syntax)))
        margin = -surprisal - log(chance)
    else:
        surprisal, margin = abs(sum(output.log_p or ())), _margin_between_tools(output, syntax)
    tax = 0 if is_reply else output.tax or 0
    margin = max(-_MOST_MARGIN, min(_MOST_MARGIN, margin))
    names = [value for value in output.values or () if value.source == "catalog"]
    named = max((name.tax or 0 for name in names), default=0)
    scope = 0 if output.scope is None else logit(np.clip(output.scope, _FLOOR, 1 - _FLOOR))
    own = max(0, surprisal - sum(min(rewording, -(name.log_p or 0)) for name in names))
    odds = max(-_MOST_MARGIN, -own - log(-expm1(-own - _FLOOR)))
    logs = log(surprisal + _FLOOR), log(tax + _FLOOR)
    return [is_reply, *logs, margin, log1p(named), odds, scope]


def _margin_between_tools(output: Output, syntax: Syntax) -> float:
    """Return the smallest lead over another allowed token, up to the end of the first name."""
    steps = zip(output.tokens or (), output.log_p or (), strict=False)
    leads = [
        log_p - max(each for text, each in _rivals(output, step) if text != token)
        for step, (token, log_p) in enumerate(
            islice(steps, _steps_through_the_name(output, syntax))
        )
    ]
    return min(leads, default=0.0)


def _steps_through_the_name(output: Output, syntax: Syntax) -> int:
    names, starts = syntax.outline(output.output).names, accumulate(map(len, output.tokens or ()))
    return 1 + sum(start < (names[0].end if names else 1) for start in starts)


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


def _regression(signals: Floats, right: Floats, prior: Floats) -> list[float]:
    """Return the intercept and the weights. A ridge holds them near the prior, and so finite."""
    centre, scale = signals.mean(0), np.maximum(signals.std(0), 0.1)
    inputs = np.column_stack([np.ones(len(right)), (signals - centre) / scale])
    offsets, ridge = prior[0] + signals @ prior[1:], np.array([0.1, *np.ones(len(_SIGNALS))])

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores = offsets + inputs @ weights
        value = np.logaddexp(0, scores).sum() - right @ scores + ridge @ weights**2 / 2
        return value, inputs.T @ (expit(scores) - right) + ridge * weights

    intercept, *slopes = minimize(loss, np.zeros(len(ridge)), jac=True).x
    weights = np.array(slopes) / scale
    return (prior + np.array([intercept - weights @ centre, *weights])).round(6).tolist()
