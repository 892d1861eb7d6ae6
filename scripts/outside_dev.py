"""Development files from sources that the mix does not draw on, so that its habits earn nothing."""

import argparse
import random
from dataclasses import replace
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import write_records
from feasible_mass.core.records import Example
from feasible_mass.core.staging import staged_files
from feasible_mass.data.chat import as_record
from feasible_mass.data.load import Loader
from feasible_mass.research.mix.build import NO_CALL

SNIPS_REQUESTS = 100


def from_glaive(file: str) -> dict[str, list[Example]]:
    """Return the distinct first turns that offer a tool."""
    first = (each for each in Loader().examples(file) if each.tools and len(each.messages) == 1)
    turns = {each.messages[0]["content"]: each for each in first}.values()
    return {
        "glaive-call": [each for each in turns if each.calls],
        "glaive-no-call": [replace(each, text=NO_CALL) for each in turns if not each.calls],
    }


def from_snips(file: str) -> dict[str, list[Example]]:
    """Return each request with its own tool alone, and with one other tool alone."""
    rng, own, other = random.Random(0), [], []
    for each in rng.sample(list(Loader().examples(file)), SNIPS_REQUESTS):
        tools = {tool["function"]["name"]: tool for tool in each.tools}
        own.append(replace(each, tools=[tools.pop(each.calls[0].name)]))
        other.append(replace(each, tools=[rng.choice([*tools.values()])], calls=[], text=NO_CALL))
    return {"snips-call": own, "snips-no-call": other}


def write_files(flags: argparse.Namespace) -> None:
    files = from_glaive(flags.glaive) | from_snips(flags.snips)
    with staged_files([flags.out / f"{name}.jsonl" for name in files], flags.overwrite) as places:
        for place, examples in zip(places, files.values(), strict=True):
            write_records(place, map(as_record, examples))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("glaive", help="glaive_toolcall_en_demo.json")
    parser.add_argument("snips", help="the converted development split")
    parser.add_argument("--out", type=Path, default=Path("public/outside"))
    parser.add_argument("--overwrite", action="store_true")
    try:
        write_files(parser.parse_args())
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
