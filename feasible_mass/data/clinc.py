"""CLINC's requests as examples that offer SNIPS's tools, none of which is to be called."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from feasible_mass.data import snips
from feasible_mass.data.files import read_object
from feasible_mass.errors import InputError
from feasible_mass.records import Example

_FILE = "data_oos_plus.json"
_PARTS = {"train": "oos_train", "dev": "oos_val", "test": "oos_test"}
_PER_INTENT = 10  # of the 100 that each has
_REPLY = "I cannot do that."
# SNIPS's tools serve some of these requests.
_NEAR_SNIPS = {
    *("weather", "play_music", "next_song", "what_song", "update_playlist", "meal_suggestion"),
    *("restaurant_reservation", "restaurant_reviews", "restaurant_suggestion", "how_busy"),
    *("accept_reservations", "cancel_reservation", "confirm_reservation"),
}


def convert(path: Path, split: str) -> Iterator[tuple[str, Example | InputError]]:
    """The out-of-scope requests. `train` adds a few of each intent that is not near SNIPS's."""
    path = path / _FILE if path.is_dir() else path
    parts, taken = read_object(path), Counter[str]()
    tested = {request.casefold() for request, _ in parts[_PARTS["test"]]}
    for part in (_PARTS[split], *["train"] * (split == "train")):
        for number, (request, intent) in enumerate(parts[part], 1):
            taken[intent] += 1
            if part == "train" and (intent in _NEAR_SNIPS or taken[intent] > _PER_INTENT):
                continue
            source, messages = f"{path}, {part} {number}", [{"role": "user", "content": request}]
            if split != "test" and request.casefold() in tested:
                yield source, InputError("the request is also in the test split")
            else:
                yield source, Example(f"clinc-{part}-{number}", messages, snips.tools(), [], _REPLY)
