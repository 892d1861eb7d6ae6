"""Passes the requests that a model is unsure of on to a larger one."""

from contextlib import suppress
from dataclasses import dataclass, replace

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example, Json
from feasible_mass.data.catalogs import CATALOGS_KEY
from feasible_mass.data.messages import read_call
from feasible_mass.formats.openai_chat import tool_call
from feasible_mass.grounding.names import with_ids
from feasible_mass.models.endpoint import Endpoint, Refused
from feasible_mass.serving.served_model import ServedModel
from feasible_mass.serving.turn import Turn

_OURS_ALONE = ("stream", "stream_options", CATALOGS_KEY)


class FallbackError(Exception):
    """The larger model was needed, and gave no answer."""


@dataclass(frozen=True)
class Fallback:
    endpoint: Endpoint
    thresholds: dict[str, float]  # by the served model's name: the confidence from which it answers

    @classmethod
    def of(
        cls, name: str, min_confidence: float | None, models: dict[str, ServedModel], seconds: float
    ) -> "Fallback":
        if not (endpoint := Endpoint.named(name)):
            raise InputError(f"--fallback is {name!r}. Write it as NAME@URL.")
        thresholds = {}
        for own, model in models.items():
            chosen = model.calibration.threshold if model.calibration else None
            if (threshold := chosen if min_confidence is None else min_confidence) is None:
                cause = "reached its precision" if model.calibration else "been calibrated"
                raise InputError(
                    f"{own} has no threshold, since it has not {cause}. Run `compare` with "
                    "--dev_data and --precision, or pass --min_confidence."
                )
            thresholds[own] = threshold
        return cls(replace(endpoint, retries=1, seconds=seconds), thresholds)

    def completion(self, body: Json, turn: Turn, own: Json) -> Json:
        """Return `own`, or else the larger model's completion with our model's confidence."""
        ours = own["choices"][0]["feasible_mass"]
        if ours["confidence"] >= self.thresholds[own["model"]]:
            return own
        request = {key: value for key, value in body.items() if key not in _OURS_ALONE}
        try:
            theirs, _ = self.endpoint.complete(request)
        except InputError as error:
            is_the_clients = isinstance(error, Refused) and error.status < 500
            kind = InputError if is_the_clients else FallbackError
            raise kind(f"the request was passed on, but {error}") from None
        choice = theirs["choices"][0]
        _turn_names_into_ids(choice["message"], turn.task.example)
        unknown = dict.fromkeys(("tax", "min_z", "valid", "problem"))
        choice["feasible_mass"] = ours | unknown | {"answered_by": self.endpoint.model}
        return own | {
            "model": self.endpoint.model,
            "choices": [choice],
            "usage": theirs.get("usage"),
        }


def _turn_names_into_ids(message: Json, example: Example) -> None:
    for written in (message.get("tool_calls") or ()) if example.catalogs else ():
        with suppress(InputError):  # a malformed call is passed on as it came
            (call,) = with_ids([read_call(written)], example)
            written["function"] = tool_call("", call)["function"]
