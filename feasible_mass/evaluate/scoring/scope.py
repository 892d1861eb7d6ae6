"""Which of a specialist's tools a request is for, or none, from the request's sentence vector.

A small tuned model knows its training's phrasings, and takes a near miss for one of them. This
classifier errs elsewhere, so the confidence weighs both.
"""

from collections.abc import Collection, Sequence
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from feasible_mass.core.files import Stored
from feasible_mass.core.records import Example
from feasible_mass.evaluate.scoring.intervals import Floats

NO_TOOL = ""
_RIDGE = 0.05
_MOST_CHARACTERS = 1000  # more than an encoder reads
_MOST_JOINED = 300  # characters, so that earlier messages never push the last one out


class ScopeClassifier(Stored):
    """A multinomial logistic regression on centred vectors of length 1."""

    encoder: str
    revision: str | None
    classes: list[str]
    centre: list[float]
    weights: list[list[float]]  # for each class, with its intercept last

    @classmethod
    def fit(
        cls, vectors: Floats, labels: Sequence[str], encoder: str, revision: str | None
    ) -> Self:
        classes, numbers = np.unique(labels, return_inverse=True)
        inputs, targets = _inputs(vectors, vectors.mean(0)), np.eye(len(classes))[numbers]

        def loss(flat: Floats) -> tuple[float, Floats]:
            weights = flat.reshape(len(classes), -1)
            log_p = log_softmax(inputs @ weights.T, axis=1)
            gradient = (np.exp(log_p) - targets).T @ inputs + _RIDGE * weights
            return _RIDGE * flat @ flat / 2 - (targets * log_p).sum(), gradient.ravel()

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
        """Return the chance that the request is for one of the tools, or with no tools for none.
        There is no such chance for a tool that was not learned."""
        if not (wanted := set(tools) or {NO_TOOL}) <= set(self.classes):
            return None
        chances = softmax(np.array(self.weights) @ _inputs(vector[None], np.array(self.centre))[0])
        return round(float(chances[np.isin(self.classes, list(wanted))].sum()), 6)


def _inputs(vectors: Floats, centre: Floats) -> Floats:
    centred = vectors - centre
    units = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return np.column_stack([units, np.ones(len(units))])


def open_request(example: Example) -> str:
    """Return what the user asks for: the last message, and those that it adds an answer to."""
    texts: list[str] = []
    for message in reversed(example.messages):
        if message["role"] == "user":
            if texts and sum(map(len, [*texts, message["content"]])) > _MOST_JOINED:
                break
            texts.append(message["content"])
        elif texts and "?" not in message["content"]:
            break
    return " ".join(reversed(texts))[:_MOST_CHARACTERS]
