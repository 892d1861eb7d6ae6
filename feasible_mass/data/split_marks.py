"""Rows that say which split they belong to. As with files, several splits are never pooled."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

from feasible_mass.core.errors import InputError, abridged, notice_once
from feasible_mass.core.records import Example, Json, SplitName
from feasible_mass.data.csv_records import heading_key
from feasible_mass.data.json_records import decoded

SPLITS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validate", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    **dict.fromkeys(("holdout", "hold_out", "heldout", "held_out"), "test"),
}
_SPLIT_KEYS = ("split", "splits", "dataset_split", "data_split", "split_name", "train_test")
_HOLDERS = ("metadata", "meta", "extra", "extra_info")
_OTHER_KEYS = ("set", "subset", "partition", "fold", "dataset", *_HOLDERS)  # only an exact word
_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLITS)})(_?set|_?data)?(?![a-z])")


def take_mark(record: Json, named: Any = None) -> SplitName | None:
    """Remove and return the row's mark. `named` is the value that `--columns split=KEY` found."""
    if named is not None:
        if not (splits := _splits_in(named)):
            shown = abridged(repr(named), 40)
            raise InputError(f"its split is {shown}. Write train, dev or test.")
        return _most_held_out(splits)
    found: list[SplitName] = []
    for key, value in list(record.items()):
        name = heading_key(key.rpartition(".")[2])
        if name in _HOLDERS and isinstance(value, str) and value.startswith("{"):
            with suppress(InputError):
                value = decoded(value, key)
        if name in _HOLDERS and isinstance(value, dict):
            found += filter(None, [take_mark(dict(value))])
        elif splits := _marked_by(name, value):
            found += splits
            del record[key]
    return _most_held_out(found)


def _most_held_out(splits: list[SplitName]) -> SplitName | None:
    return min(splits, key=("test", "dev", "train").index, default=None)


def _marked_by(name: str, value: Any) -> list[SplitName]:
    if name in _SPLIT_KEYS:
        return _splits_in(value)
    if name in _OTHER_KEYS:
        return (
            [SPLITS[word]]
            if isinstance(value, str) and (word := heading_key(value)) in SPLITS
            else []
        )
    # A switch, such as `is_test: true`. Being `valid` is something else.
    if (
        not (split := SPLITS.get(name.removeprefix("is_")))
        or name.endswith("valid")
        or name == "val"
    ):
        return []
    word = str(value).strip().lower()
    if word in ("true", "1", "1.0", "yes"):
        return [split]
    return ["test"] if split == "train" and word in ("false", "0", "0.0", "no") else []


def _splits_in(value: Any) -> list[SplitName]:
    """Read `test`, `Test-1`, `ood_test` or `["base", "test"]`."""
    names = (
        each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
    )
    return [SPLITS[word] for each in names for word, _ in _WORD.findall(heading_key(each))]


def of_one_split(
    examples: list[Example], name: str, wanted: str, is_named: bool, unmarked: str = "train"
) -> list[Example]:
    """Return the examples of the `wanted` split. A row without a mark is of `unmarked`.

    A source that has only one split may be evaluated, whichever that is. To be trained on, a
    held-out split must be named.
    """
    counts = Counter(each.split or unmarked for each in examples)
    is_any = len(counts) == 1 and wanted != "train" and not is_named
    if is_any or counts.keys() <= {wanted}:
        return examples
    marks = ", ".join(f"{count} as {split}" for split, count in counts.items())
    if wanted not in counts:
        raise InputError(
            f"{name} has no {wanted} examples: its rows mark {marks}. Name a split, as in "
            f"{name}:{next(iter(counts))}."
        )
    if not is_named:
        notice_once(
            f"{name}: its rows mark {marks}. Reading its split `{wanted}`. For another, write "
            f"{name}:NAME."
        )
    return [each for each in examples if (each.split or unmarked) == wanted]
