"""The confidence: the chance that an output is right, as a logistic function of these signals.

| Signal        | For a call                                  | For a plain reply          |
|---------------|---------------------------------------------|----------------------------|
| log_odds      | of the probability of all its tokens        | of not calling             |
| log_surprisal | log(−log p) of all its tokens               | of not calling             |
| margin        | least lead in log p, up to the tool's name  | log-odds of not calling    |
| log_tax       | of its tax                                  | none                       |
| value_tax     | the highest tax of its catalogue names      | none                       |
| scope         | the scope classifier's log-odds of its tool | its log-odds of no tool    |

A reply has many right wordings, so only the decision not to call counts. An output that is invalid
or withheld gets 0.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate, islice
from math import exp, expm1, log, log1p
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax

from feasible_mass.core.files import IfAny, Omitted, Stored
from feasible_mass.core.records import Example, Json, Judgement, Output, Sample
from feasible_mass.evaluate.scoring.intervals import Floats
from feasible_mass.formats.syntax import Syntax

NO_TOOL = ""  # the scope classifier's class for a request that no tool serves
FEWEST_EXAMPLES = 20  # with fewer, a calibration keeps its prior
CAUTIOUS_THRESHOLD = 0.5  # a call that is more likely wrong than right is withheld
_SIGNALS = ("is_reply", "log_surprisal", "log_tax", "margin", "value_tax", "log_odds", "scope")
# The intercept and the weights before any example is seen. The first gives the model's own
# probability. The second was fitted to four specialists' development requests, which had phrasings
# that training lacked, and near misses.
_PRIOR = 0.0, {"log_odds": 1.0}
_PRIOR_WITH_SCOPE = 1.1, {"log_odds": 0.6, "scope": 0.35}
_FLOOR = 1e-4  # in nats; a smaller sum of log p is rounding noise
_MOST_MARGIN = 15.0
_REWORDING = 5.0  # nats forgiven for each catalogue name, which a request may word differently
_SCOPE_RIDGE = 0.05
_MOST_CHARACTERS = 1000  # of a request; an encoder reads fewer
_MOST_JOINED = 300  # characters, so that earlier messages never push the last one out


class ScopeClassifier(Stored):
    """Predicts which of a specialist's tools a request is for, or none, from its sentence vector.

    It is a multinomial logistic regression on centred unit vectors. A small tuned model takes a
    near miss for a request that it knows. This classifier makes other mistakes, so both are used.
    """

    encoder: str
    revision: str | None
    classes: list[str]
    centre: list[float]
    weights: list[list[float]]  # for each class, with its intercept last
    # A part of a request that no call covers is a request of its own if it is more likely than this
    # to be for a tool that was not called, or for one that was.
    part_limits: tuple[float, float] = (0.5, 0.5)

    @classmethod
    def fit(
        cls, vectors: Floats, labels: Sequence[str], encoder: str, revision: str | None
    ) -> Self:
        classes, numbers = np.unique(labels, return_inverse=True)
        inputs, targets = _inputs(vectors, vectors.mean(0)), np.eye(len(classes))[numbers]

        def loss(flat: Floats) -> tuple[float, Floats]:
            weights = flat.reshape(len(classes), -1)
            log_p = log_softmax(inputs @ weights.T, axis=1)
            gradient = (np.exp(log_p) - targets).T @ inputs + _SCOPE_RIDGE * weights
            return _SCOPE_RIDGE * flat @ flat / 2 - (targets * log_p).sum(), gradient.ravel()

        start = np.zeros(len(classes) * inputs.shape[1])
        weights = minimize(loss, start, jac=True, method="L-BFGS-B").x.reshape(len(classes), -1)
        return cls(
            encoder=encoder,
            revision=revision,
            classes=classes.tolist(),
            centre=vectors.mean(0).round(5).tolist(),
            weights=weights.round(4).tolist(),
        )

    def probability(self, vector: Floats, tools: Collection[str]) -> float | None:
        """Return the chance that the request is for one of `tools`, or for no tool if that is
        empty. Return None if one of them was not learned."""
        if not (wanted := set(tools) or {NO_TOOL}) <= set(self.classes):
            return None
        chances = softmax(np.array(self.weights) @ _inputs(vector[None], np.array(self.centre))[0])
        return round(float(chances[np.isin(self.classes, list(wanted))].sum()), 6)


def _inputs(vectors: Floats, centre: Floats) -> Floats:
    centred = vectors - centre
    units = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return np.column_stack([units, np.ones(len(units))])


def open_request(example: Example) -> str:
    """Return the user's last message, after the earlier ones if it answers a question on them."""
    texts: list[str] = []
    for message in reversed(example.messages):
        if message["role"] == "user":
            if texts and sum(map(len, [*texts, message["content"]])) > _MOST_JOINED:
                break
            texts.append(message["content"])
        elif texts and "?" not in message["content"]:
            break
    return " ".join(reversed(texts))[:_MOST_CHARACTERS]


class Calibration(Stored):
    """A logistic regression on development data, and the threshold that was chosen there."""

    intercept: float
    weights: dict[str, float]
    precision: float | None  # the target precision, if one was asked for
    threshold: float | None  # None if no threshold reached the target
    development: list[str]
    n: int
    settings: Json = {}  # of the decoding that it was fitted to
    chosen: IfAny[list[str]] = []  # the settings that were chosen on the development data
    defaults: IfAny[list[str]] = []  # the settings that training added, since its data was small
    forgives_spans: IfAny[bool] = False  # a span's tax repaired a miscopy, and is no sign of doubt
    scope: Omitted[ScopeClassifier] = None
    max_unsure_tax: Omitted[float] = None  # an unsure name with less tax counts as a rewording
    int8: IfAny[bool] = False  # int8 gave the same calls as float32, and the fit is to its outputs

    @classmethod
    def blank(cls, scope: ScopeClassifier | None) -> Self:
        """Return the prior, which applies until the calibration is fitted."""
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
        """Return the calibration fitted to these samples, with the present weights as the prior."""
        usable = [s for s in samples if is_answer(s.output, s.judgement)]
        if len(usable) < FEWEST_EXAMPLES:
            return self
        signals = np.array([self._signals(s.output, syntax) for s in usable])
        prior = np.array([self.intercept, *(self.weights.get(name, 0) for name in _SIGNALS)])
        intercept, *weights = _regression(signals, np.array(list(map(is_right, usable))), prior)
        return self.replace(intercept=intercept, weights=dict(zip(_SIGNALS, weights, strict=True)))

    def confidence(self, output: Output, judgement: Judgement, syntax: Syntax) -> float:
        if not is_answer(output, judgement):
            return 0.0
        signals = zip(_SIGNALS, self._signals(output, syntax), strict=True)
        score = self.intercept + sum(self.weights.get(name, 0) * value for name, value in signals)
        return round(float(expit(score)), 6)

    def _signals(self, output: Output, syntax: Syntax) -> list[float]:
        """Some of a value's surprisal says only that the model would have spelled it otherwise."""
        forgiven = 0.0
        for value in output.values or ():
            if value.source == "span":
                forgiven += (value.tax or 0) if self.forgives_spans else 0
            elif self.max_unsure_tax is not None:
                forgiven += min(_REWORDING, -(value.log_p or 0))
        return _signals(output, syntax, forgiven)

    @property
    def asked_settings(self) -> Json:
        """The settings as the user gave them, with `auto` for those that were chosen."""
        given = {key: value for key, value in self.settings.items() if value not in (None, [])}
        return given | dict.fromkeys(self.chosen, "auto")

    @property
    def least_confidence(self) -> float:
        """The confidence that a call needs. If no threshold was found, it is the target."""
        return self.threshold or self.precision or CAUTIOUS_THRESHOLD


def is_answer(output: Output, judgement: Judgement) -> bool:
    return judgement.valid and not output.abstained


def is_right(sample: Sample) -> bool:
    return not sample.judgement.called if sample.example.absent else sample.judgement.accurate


def own_probability(output: Output, judgement: Judgement, syntax: Syntax | None) -> float:
    """Return the model's own probability of the output, which is the confidence when there is no
    calibration. `syntax` is None for a turn in which no tool was offered."""
    if not is_answer(output, judgement):
        return 0.0
    if syntax and not judgement.called:
        return round(1 - chance_of_a_call(output, syntax), 6)
    return round(exp(sum(output.log_p or ())), 6)


def tool_probability(output: Output, syntax: Syntax) -> float:
    """Return the model's own probability of a call's beginning, through the tool's name."""
    return exp(sum((output.log_p or ())[: _steps_through_the_name(output, syntax)]))


def lowest_threshold(
    scores: Sequence[float], right: Sequence[bool], precision: float
) -> float | None:
    """Return the lowest threshold at which the outputs kept reach `precision`. It has no safety
    margin, so a test set falls short about half of the time."""
    distinct, groups = np.unique(-np.array(scores), return_inverse=True)
    shares = np.bincount(groups, np.array(right, float)).cumsum() / np.bincount(groups).cumsum()
    reaching = -distinct[(shares >= precision - 1e-12) & (distinct < 0)]
    return float(reaching[-1]) if len(reaching) else None


def _signals(output: Output, syntax: Syntax, forgiven: float) -> list[float]:
    """Return the values of `_SIGNALS`."""
    if is_reply := not syntax.tries_to_call(output.output):
        surprisal = -log1p(-(chance := chance_of_a_call(output, syntax)))
        margin = -surprisal - log(chance)
    else:
        surprisal, margin = abs(sum(output.log_p or ())), _margin_between_tools(output, syntax)
    tax = 0 if is_reply else output.tax or 0
    margin = max(-_MOST_MARGIN, min(_MOST_MARGIN, margin))
    names = [value for value in output.values or () if value.source == "catalog"]
    named = max((name.tax or 0 for name in names), default=0)
    scope = 0 if output.scope is None else logit(np.clip(output.scope, _FLOOR, 1 - _FLOOR))
    own = max(0, surprisal - forgiven)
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


def chance_of_a_call(output: Output, syntax: Syntax) -> float:
    """Return the first step's probability of any call. A plain token begins every call, while a
    tool token begins only one tool's."""
    opening, rivals = syntax.before + syntax.head(""), _rivals(output, 0)
    plain = max(p for text, p in rivals if text is None or (text and opening.startswith(text)))
    named = [p for text, p in rivals if text and text.startswith(syntax.opening)]
    log_p = float(np.logaddexp.reduce([plain, *named]))
    return exp(max(-2 * _MOST_MARGIN, min(-_FLOOR, log_p)))


def _rivals(output: Output, step: int) -> list[tuple[str | None, float]]:
    """Return a step's allowed top tokens with their log p. A last entry, None, stands for all
    other tokens, and is taken to be as likely as the last top token."""
    at = output.top_at(step)
    texts, log_ps, allowed = (
        (each or ())[at] for each in (output.top_tokens, output.top_log_p, output.top_allowed)
    )
    rivals = [(text, p) for text, p, bit in zip(texts, log_ps, allowed, strict=True) if bit]
    return [*rivals, (None, min(log_ps, default=0.0))]  # type: ignore[list-item]


def _regression(signals: Floats, right: Floats, prior: Floats) -> list[float]:
    """Return the intercept and the weights. A ridge keeps them finite and near the prior."""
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
