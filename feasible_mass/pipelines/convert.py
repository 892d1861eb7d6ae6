"""`convert`: a public data set to a prepared file."""

from collections import Counter
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.staging import check_output_file, staged_files
from feasible_mass.data.chat import as_record
from feasible_mass.data.outputs import beside, write_data
from feasible_mass.grammar.schema.validity import call_problem
from feasible_mass.research.converters import CONVERTERS, WITH_SPLITS


def convert(name: str, folder: Path, split: str | None, out: Path, overwrite: bool) -> None:
    skipped_file = beside(out, "skipped")
    for path in (out, skipped_file):
        check_output_file(path, overwrite)
    if split and name not in WITH_SPLITS:
        raise InputError(f"{name} has no splits here. Leave --split out.")
    options = {"split": split or "train"} if name in WITH_SPLITS else {}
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
    with staged_files([out, skipped_file], overwrite) as places:
        write_data(places[0], kept)
        write_data(places[1], skipped)
    print(f"Wrote {len(kept)} examples to {out}.")
    print(f"Skipped {len(skipped)}, listed in {skipped_file}.")
    for reason, count in Counter(record["reason"] for record in skipped).most_common():
        print(f"{count:6}  {reason}")
