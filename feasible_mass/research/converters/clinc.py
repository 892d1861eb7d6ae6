"""CLINC's requests as examples that offer SNIPS's tools, none of which is to be called."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import read_object
from feasible_mass.core.records import Example, Message
from feasible_mass.research.converters import snips

_FILE = "data_oos_plus.json"
_PARTS = {"train": "oos_train", "dev": "oos_val", "test": "oos_test"}
_PER_INTENT = 20  # of the 100 that each has
# The 250 out-of-scope requests vary most, and a run of under an epoch would miss many of them.
_OUT_OF_SCOPE_COPIES = 4
_REPLY = "I cannot do that."
# SNIPS's tools serve some of these requests.
_NEAR_SNIPS = {
    *("weather", "play_music", "next_song", "what_song", "update_playlist", "meal_suggestion"),
    *("restaurant_reservation", "restaurant_reviews", "restaurant_suggestion", "how_busy"),
    *("accept_reservations", "cancel_reservation", "confirm_reservation"),
}


def convert(path: Path, split: str) -> Iterator[tuple[str, Example | InputError]]:
    """Yield the out-of-scope requests. `train` repeats them, and adds requests of each intent
    that is not near SNIPS's."""
    path = path / _FILE if path.is_dir() else path
    parts = read_object(path)
    tested = {request.casefold() for request, _ in parts[_PARTS["test"]]}
    for part, number, request, suffix in _requests(parts, split):
        source, messages = f"{path}, {part} {number}", [Message(role="user", content=request)]
        if split != "test" and request.casefold() in tested:
            yield source, InputError("the request is also in the test split")
        else:
            name = f"clinc-{part}-{number}{suffix}"
            yield source, Example(name, messages, snips.tools(), [], _REPLY)


def _requests(
    parts: dict[str, list[tuple[str, str]]], split: str
) -> Iterator[tuple[str, int, str, str]]:
    """Yield (part, number in it, request, the suffix that tells a copy's id apart)."""
    for copy in range(1, (_OUT_OF_SCOPE_COPIES if split == "train" else 1) + 1):
        for number, (request, _) in enumerate(parts[_PARTS[split]], 1):
            yield _PARTS[split], number, request, f"-copy{copy}" if copy > 1 else ""
    if split == "train":
        taken = Counter[str]()
        for number, (request, intent) in enumerate(parts["train"], 1):
            taken[intent] += 1
            if intent not in _NEAR_SNIPS and taken[intent] <= _PER_INTENT:
                yield "train", number, request, ""
