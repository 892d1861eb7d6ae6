"""Resolves the name of a file, a folder or a Hub data set to files, and credits public data."""

import re
from collections.abc import Iterable
from pathlib import Path

from feasible_mass.core.errors import InputError, first_line, notice, some_of
from feasible_mass.data.csv_records import CSV_SUFFIXES
from feasible_mass.data.files import ARROW_SUFFIXES

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz", *ARROW_SUFFIXES)
_NOT_DATA = re.compile(
    r"(^|/)(\.|possible_answer/|__MACOSX/|(state|dataset_(infos?|dict))\.json$|cache-\w+\.arrow$)"
    r"|\.(skipped|findings)\.jsonl$"
)
_SPLITS = ("train", "test", "validation", "valid", "val", "dev", "eval")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")

_NEVER_SCORE = "These are the benchmark's own test splits, so this model must not be scored on it."
_CREDITS = (  # (pattern of a file name, pattern of an example id, credit)
    (
        r"seal[-_]?tools",
        r"(dev|test_(in|out)_domain)-(easy|difficult)-\d+",
        f"Seal-Tools, https://github.com/fairyshine/Seal-Tools (Apache-2.0). {_NEVER_SCORE}",
    ),
    (
        r"acebench",
        r"(normal_(atom|similar_api|single_turn)\w*|special_irrelevant)_\d+",
        f"ACEBench, https://github.com/chenchen0103/ACEBench (MIT). {_NEVER_SCORE}",
    ),
    (r"gsm8k", r"gsm8k-\w+-\d+", "GSM8K, https://github.com/openai/grade-school-math (MIT)."),
    (
        r"(?<![a-z])snips",
        r"snips-(train|test)-\w+-\d+",
        "SNIPS, https://github.com/sonos/nlu-benchmark (CC0; Coucke et al., 2018).",
    ),
    (
        r"(?<![a-z])clinc(?![a-z])",
        r"clinc-\w+-\d+",
        "CLINC, https://github.com/clinc/oos-eval (CC BY 3.0; Larson et al., 2019).",
    ),
    (
        r"(?<![a-z])sgd(?![a-z])",
        r"sgd-(train|test)-\w+#\d+",
        "Schema-Guided Dialogue, https://github.com/google-research-datasets/"
        "dstc8-schema-guided-dialogue (CC BY-SA 4.0; Rastogi et al., 2020).",
    ),
    (
        r"home-llm",
        r"home-(train|dev|test)-\d+-\w+",
        "home-llm, https://github.com/acon96/home-llm (MIT).",
    ),
    (r"glaive", None, "Glaive AI's function-calling data (Apache-2.0)."),
)


class NoSuchPartError(InputError):
    """No file has the word of `NAME:word` in its path."""


def find_files(name: str, split: str | None, exclude: Path | None = None) -> dict[str, Path]:
    """Return the files to read, by the label from which default ids are made.

    A folder or a Hub data set is searched at any depth, and files of other types are named in a
    notice. `NAME:word` picks the files with that word in their path. Without a word, `split` is
    picked if there are several.
    """
    place, part = name, None
    if ":" in name and not Path(name).expanduser().exists():
        place, _, part = name.rpartition(":")
    path = Path(place).expanduser()
    if path.is_dir():
        folder = path
    elif _is_hub_id(place):
        folder = _download(place)
    else:
        return {Path(name).stem: Path(name).expanduser()}

    found = {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()}
    listed = [k for k, p in found.items() if not (_NOT_DATA.search(k) or p.resolve() == exclude)]
    files = [key for key in listed if key.lower().endswith(_SUFFIXES)]
    # A CSV next to JSON or Parquet files usually holds statistics, not prompts.
    if not (files := files or [key for key in listed if key.lower().endswith(CSV_SUFFIXES)]):
        raise InputError(
            f"{place} holds no .json, .jsonl, .csv or .parquet file. Name the data file itself."
        )
    if others := [key for key in listed if key not in files]:
        notice(f"{place}: not read, because of their file type: {some_of(others)}")
    files = _files_of_one_split(place, files, part, split)
    stems = [str(Path(key).with_suffix("")) for key in files]
    labels = stems if len(set(stems)) == len(stems) else files
    return {label: found[key] for label, key in zip(labels, files, strict=True)}


def cached_hub_id(name: str) -> str | None:
    """Return the Hub id in `name` if it was downloaded. A deleted folder has the same form."""
    from huggingface_hub.constants import HF_HUB_CACHE

    place = name.partition(":")[0]
    cached = Path(HF_HUB_CACHE, f"datasets--{place.replace('/', '--')}", "snapshots")
    return place if _is_hub_id(place) and cached.is_dir() else None


def _is_hub_id(place: str) -> bool:
    is_file = Path(place).exists() or place.lower().endswith((*_SUFFIXES, *CSV_SUFFIXES))
    return bool(_HUB_ID.fullmatch(place)) and not is_file


def _files_of_one_split(
    place: str, files: list[str], part: str | None, split: str | None
) -> list[str]:
    """Never pool splits, since that would put test rows into training. If `test` is the only named
    split, the other files are the training data.
    """
    splits = [each for each in _SPLITS if _with_word(each, files)]
    rest = sorted({*files} - {*_with_word("test", files)})
    if part is None and splits == ["test"] and rest:
        if split != "test":
            notice(f"{place}: the split `test` is not read. To read it, write {place}:test.")
            return rest
        part = split
    elif part is None and splits == ["train"] and split == "test":
        notice(f"{place}: there is no split `test`, so `train` is evaluated.")
    elif part is None and len(splits) > 1:
        if split not in splits:
            raise InputError(
                f"{place} has the splits {', '.join(splits)}. Name one, as in {place}:{splits[0]}."
            )
        part = split
        notice(f"{place}: reading its split `{split}`. For another, write {place}:NAME.")
    if part is not None and not _with_word(part, files):
        raise NoSuchPartError(
            f"{place} has no file with {part!r} in its name. It has {some_of(files)}."
        )
    return files if part is None else _with_word(part, files)


def _with_word(word: str, files: list[str]) -> list[str]:
    pattern = re.compile(rf"(?<![a-z]){re.escape(word)}(?![a-z])", re.IGNORECASE)
    return list(filter(pattern.search, files))


def _download(repository: str) -> Path:
    """Download a data set's own files. The loaders of `datasets` change the arguments' values."""
    from huggingface_hub import snapshot_download

    try:
        patterns = [f"*{suffix}" for suffix in _SUFFIXES]
        return Path(snapshot_download(repository, repo_type="dataset", allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{repository} is not a local file or folder, and could not be downloaded from the Hub "
            f"({first_line(error)}). Check the name, or log in with `hf auth login`."
        ) from None


def credit_for(names: Iterable[str], ids: Iterable[str] = ()) -> list[str]:
    """Return the credit for each public data set that the file names or example ids reveal."""
    files, ids = " ".join(Path(name).name.lower() for name in names), list(ids)
    return [
        credit
        for file_name, example_id, credit in _CREDITS
        if re.search(file_name, files)
        or (example_id and any(map(re.compile(example_id).fullmatch, ids)))
    ]
