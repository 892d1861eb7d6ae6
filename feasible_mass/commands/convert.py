"""Convert a public data set to TRL's conversational form."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from feasible_mass.data import acebench, clinc, gsm8k, seal_tools, snips
from feasible_mass.data.chat import as_record
from feasible_mass.data.files import check_output_file, write_records
from feasible_mass.errors import InputError
from feasible_mass.records import Example
from feasible_mass.schemas.validity import call_problem

_CONVERTERS: dict[str, Callable[[Path], Iterator[tuple[str, Example | InputError]]]] = {
    "seal-tools": seal_tools.convert,
    "acebench": acebench.convert,
    **{f"gsm8k-{layout}": partial(gsm8k.convert, layout=layout) for layout in gsm8k.LAYOUTS},
}
_WITH_SPLITS = {"snips": snips.convert, "clinc": clinc.convert}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=[*_CONVERTERS, *_WITH_SPLITS])
    parser.add_argument(
        "folder",
        type=Path,
        help="Seal-Tools_Dataset, data_all/data_en, one of GSM8K's files, SNIPS's "
        "2017-06-custom-intent-engines, or CLINC's data_oos_plus.json",
    )
    parser.add_argument("--split", choices=snips.SPLITS, help="of snips or clinc (default: train)")
    parser.add_argument("--out", type=Path, required=True, help="a JSON Lines file")


def run(arguments: argparse.Namespace) -> None:
    skipped_file = arguments.out.with_suffix(".skipped.jsonl")
    for path in (arguments.out, skipped_file):
        check_output_file(path, arguments.overwrite)
    if arguments.name in _WITH_SPLITS:
        convert = partial(_WITH_SPLITS[arguments.name], split=arguments.split or "train")
    elif arguments.split:
        raise InputError(f"{arguments.name} has no splits here. Leave --split out.")
    else:
        convert = partial(_CONVERTERS[arguments.name])
    try:
        converted = list(convert(arguments.folder))
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{arguments.folder}: a record is not as {arguments.name} publishes it ({error!r}). "
            "Give the data unchanged."
        ) from None

    kept, skipped = [], []
    for source, example in converted:
        if isinstance(example, InputError):
            skipped.append({"source": source, "reason": str(example)})
        elif problem := call_problem(example.calls, example.schemas):
            skipped.append({"source": source, "reason": "a call is invalid", "detail": problem})
        else:
            kept.append(as_record(example))
    write_records(arguments.out, kept)
    write_records(skipped_file, skipped)
    print(f"Wrote {len(kept)} examples to {arguments.out}.")
    print(f"Skipped {len(skipped)}, listed in {skipped_file}.")
    for reason, count in Counter(record["reason"] for record in skipped).most_common():
        print(f"{count:6}  {reason}")
