"""From what the user names, a file or a split of the embedded corpus, to examples."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from feasible_mass import strict_json
from feasible_mass.data import bfcl, synthetic
from feasible_mass.data.chat import read_chat
from feasible_mass.data.files import read_records
from feasible_mass.errors import InputError, located, some_of
from feasible_mass.records import Example, Json


def load_examples(name: str) -> list[Example]:
    if name.startswith(synthetic.PREFIX):
        return synthetic.generate(name.removeprefix(synthetic.PREFIX))
    examples = list(_read_file(Path(name).expanduser()))
    check_unique_ids(examples)
    return examples


def _read_file(path: Path) -> Iterator[Example]:
    ground_truth = cache(lambda: bfcl.read_ground_truth(path))
    for number, (source, record) in enumerate(read_records(path), 1):
        record_id = f"{path.stem}-{number}" if record.get("id") is None else str(record["id"])
        with located(source):
            _check_text(record)
            if "messages" in record or {"prompt", "completion"} <= record.keys():
                if record.get("answers") is not None:
                    bfcl.check_answers(record["answers"])
                yield from read_chat(record, record_id, source)
            elif {"question", "function"} <= record.keys():
                yield bfcl.read_bfcl(record, record_id, source, ground_truth())
            else:
                raise InputError(
                    f"a record with the keys ({some_of(list(record), 5)}) is of no known shape. "
                    "Give `messages` and `tools`, or a BFCL file. For Seal-Tools, run "
                    "`feasible-mass convert seal-tools` first."
                )


def _check_text(record: Json) -> None:
    try:
        strict_json.dumps(record).encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{error.object[error.start]!a} is half of a character, which no tokenizer takes. "
            "Remove it."
        ) from None


def check_unique_ids(examples: Iterable[Example]) -> None:
    sources: dict[str, str] = {}
    for example in examples:
        if example.id in sources:
            raise InputError(
                f"{example.source}: the id {example.id!r} is also used at {sources[example.id]}. "
                "Give each record its own."
            )
        sources[example.id] = example.source
