"""Writes a catalogue for each argument whose training values are a closed list, and prints them
as `--catalogs` takes them. A list is closed if under 1% of its values occur only once, which
estimates the chance that the next one is new."""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.files import write_text
from feasible_mass.data.load import load_examples
from feasible_mass.grammar.grounding.arguments import values_of

MOST_NEW = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for example in load_examples(arguments.data):
        for place, value in values_of(example.calls):
            if isinstance(value, str):
                counts[str(place)][value] += 1
    for number, (argument, own) in enumerate(sorted(counts.items()), 1):
        if list(own.values()).count(1) < MOST_NEW * own.total():
            write_text(path := arguments.folder / f"{number}.json", strict_json.dumps(sorted(own)))
            print(f"{argument}={path}")


if __name__ == "__main__":
    main()
