"""Rows that say which split they belong to. As with files, several splits are never pooled."""

from collections import Counter
from typing import Any

from feasible_mass.core.errors import InputError, abridged, notice_once
from feasible_mass.core.records import Example, Json, SplitName
from feasible_mass.data.csv_records import heading_key

SPLITS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout", "held_out"), "test"),
}
_KEYS = ("split", "splits", "dataset_split", "data_split", "set", "subset", "partition", "fold")
_HOLDERS = ("metadata", "meta", "extra_info")


def take_mark(record: Json, named: Any = None) -> SplitName | None:
    """Remove and return the row's mark. `named` is the value that `--columns split=KEY` found."""
    if named is not None:
        if not (split := _split_named(named)):
            shown = abridged(repr(named), 40)
            raise InputError(f"its split is {shown}. Write train, dev or test.")
        return split
    for key, value in record.items():
        name = heading_key(key)
        if name in _HOLDERS and isinstance(value, dict):
            if split := take_mark(dict(value)):
                return split
        elif split := _split_named(value) if name in (*_KEYS, *_HOLDERS) else _switch(name, value):
            del record[key]
            return split
    return None


def _split_named(value: Any) -> SplitName | None:
    """Read `test`, `Test`, `test_in_domain` or `["test"]`. A held-out split wins in a list."""
    names = [heading_key(each.strip()) for each in _as_list(value) if isinstance(each, str)]
    found = {SPLITS.get(name) or SPLITS.get(name.partition("_")[0]) for name in names}
    return next((each for each in SPLITS.values() if each != "train" and each in found), None) or (
        "train" if "train" in found else None
    )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _switch(name: str, value: Any) -> SplitName | None:
    """Read `is_test: true`, and the like."""
    is_switch = name.startswith("is_") or name in ("holdout", "held_out")
    if not is_switch or name == "is_valid":
        return None
    is_on = str(value).strip().lower() in ("true", "1", "1.0", "yes")
    return SPLITS.get(name.removeprefix("is_")) if is_on else None


def of_one_split(examples: list[Example], name: str, wanted: str, is_named: bool) -> list[Example]:
    """Return the examples of the `wanted` split. A row without a mark is for training.

    A source that has only one split may be evaluated, whichever that is. To be trained on, a
    held-out split must be named.
    """
    counts = Counter(each.split or "train" for each in examples)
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
    return [each for each in examples if (each.split or "train") == wanted]
