"""Convert a public data set to TRL's conversational form."""

import argparse
from collections import Counter
from pathlib import Path

from feasible_mass.cli.flags import above
from feasible_mass.core.errors import InputError
from feasible_mass.core.staging import check_output_file, staged_files
from feasible_mass.data.chat import as_record
from feasible_mass.data.files import beside, write_data
from feasible_mass.grammar.schema.validity import call_problem
from feasible_mass.research.converters import CONVERTERS, SPLITS, WITH_SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=CONVERTERS)
    parser.add_argument(
        "folder",
        type=Path,
        help="Seal-Tools_Dataset, data_all/data_en, one of GSM8K's files, SNIPS's "
        "2017-06-custom-intent-engines, CLINC's data_oos_plus.json, home-llm's "
        "data/piles/english, or SGD's repository",
    )
    parser.add_argument(
        "--split", choices=SPLITS, help="of snips, clinc, home-llm or sgd (default: train)"
    )
    about = "for snips-seeds: how many to draw for each tool (default: %(default)s)"
    parser.add_argument("--per_tool", type=above(0), default=20, metavar="N", help=about)
    parser.add_argument("--seed", type=int, default=0, help="of that draw (default: %(default)s)")
    parser.add_argument("--out", type=Path, required=True, help=".jsonl, .jsonl.gz or .parquet")


def run(flags: argparse.Namespace) -> None:
    name, folder, split, out = flags.name, flags.folder, flags.split, flags.out
    skipped_file = beside(out, "skipped")
    for path in (out, skipped_file):
        check_output_file(path, flags.overwrite)
    if split and name not in WITH_SPLITS:
        raise InputError(f"{name} has no splits here. Leave --split out.")
    options = {"split": split or "train"} if name in WITH_SPLITS else {}
    if name == "snips-seeds":
        options = {"per_tool": flags.per_tool, "seed": flags.seed}
    try:
        converted = list(CONVERTERS[name](folder, **options))
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{folder}: a record is not as {name} publishes it ({error!r}). "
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
    with staged_files([out, skipped_file], flags.overwrite) as places:
        write_data(places[0], kept)
        write_data(places[1], skipped)
    print(f"Wrote {len(kept)} examples to {out}.")
    print(f"Skipped {len(skipped)}, listed in {skipped_file}.")
    for reason, count in Counter(record["reason"] for record in skipped).most_common():
        print(f"{count:6}  {reason}")
