"""From the name of a file, a folder or a Hub data set to its files and their records."""

import re
from collections.abc import Iterator
from pathlib import Path

from feasible_mass.core.errors import InputError, first_line, notice, some_of
from feasible_mass.core.records import Json
from feasible_mass.data.csv_records import CSV_SUFFIXES, read_prompts
from feasible_mass.data.json_records import OnUnreadable, read_records

_ARROW = (".parquet", ".pq", ".arrow")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz", *_ARROW)
_NOT_DATA = re.compile(
    r"(^|/)(\.|possible_answer/|__MACOSX/|(state|dataset_(infos?|dict))\.json$|cache-\w+\.arrow$)"
    r"|\.(skipped|findings)\.jsonl$"
)
_SPLITS = ("train", "test", "validation", "valid", "val", "dev", "eval")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def find_files(name: str, split: str | None, but: Path | None = None) -> dict[str, Path]:
    """Return each file under its stem, or its path in the folder. `NAME:part` picks the files that
    have `part` in that path. Without it, `split` is taken where there are several."""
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
    listed = [k for k, p in found.items() if not (_NOT_DATA.search(k) or p.resolve() == but)]
    files = [key for key in listed if key.lower().endswith(_SUFFIXES)]
    # Beside other data, a table is more often a list of figures than of prompts.
    if not (files := files or [key for key in listed if key.lower().endswith(CSV_SUFFIXES)]):
        raise InputError(
            f"{place} holds no .json, .jsonl, .csv or .parquet file. Name the data itself."
        )
    if others := [key for key in listed if key not in files]:
        notice(f"{place}: not read, for their file type: {some_of(others)}")
    files = _chosen(place, files, part, split)
    stems = [str(Path(key).with_suffix("")) for key in files]
    labels = stems if len(set(stems)) == len(stems) else files
    return {label: found[key] for label, key in zip(labels, files, strict=True)}


def cached_hub_id(name: str) -> str | None:
    """Return the name's Hub id if it was downloaded. A folder that has gone looks like one too."""
    from huggingface_hub.constants import HF_HUB_CACHE

    place = name.partition(":")[0]
    cached = Path(HF_HUB_CACHE, f"datasets--{place.replace('/', '--')}", "snapshots")
    return place if _is_hub_id(place) and cached.is_dir() else None


def _is_hub_id(place: str) -> bool:
    is_file = Path(place).exists() or place.lower().endswith((*_SUFFIXES, *CSV_SUFFIXES))
    return bool(_HUB_ID.fullmatch(place)) and not is_file


def is_arrow(path: Path) -> bool:
    return path.suffix.lower() in _ARROW


def records_of(path: Path, skip: OnUnreadable | None = None) -> Iterator[tuple[str, Json]]:
    if is_arrow(path):
        from feasible_mass.data.arrow_records import read_rows

        return read_rows(path)
    return read_prompts(path) if path.suffix.lower() in CSV_SUFFIXES else read_records(path, skip)


def is_padded_file(path: Path) -> bool:
    if not is_arrow(path):
        return False
    from feasible_mass.data.arrow_records import may_be_padded

    return may_be_padded(path)


def _chosen(place: str, files: list[str], part: str | None, split: str | None) -> list[str]:
    """Return the files of one split. Reading all as one would put test rows into training."""
    splits = [each for each in _SPLITS if _having(each, files)]
    rest = sorted({*files} - {*_having("test", files)})
    if part is None and splits == ["test"] and rest:
        if split != "test":
            notice(f"{place}: its split `test` is not read. For that, write {place}:test.")
            return rest
        part = split
    elif part is None and splits == ["train"] and split == "test":
        notice(f"{place}: it has no split `test`, so `train` is what is evaluated.")
    elif part is None and len(splits) > 1:
        if split not in splits:
            raise InputError(
                f"{place} has the splits {', '.join(splits)}. Name one, as in {place}:{splits[0]}."
            )
        part = split
        notice(f"{place}: reading its split `{split}`. For another, write {place}:NAME.")
    if part is not None and not _having(part, files):
        raise InputError(f"{place} has no file with {part!r} in its name. It has {some_of(files)}.")
    return files if part is None else _having(part, files)


def _having(word: str, files: list[str]) -> list[str]:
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
            f"{repository} is no file or folder here, and the Hub does not give it as a data set "
            f"({first_line(error)}). Check the name, or log in with `hf auth login`."
        ) from None
