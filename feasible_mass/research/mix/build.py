"""Builds the general adapters' training mix and development files from public examples."""

import random
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import compress, count, islice
from operator import not_
from pathlib import Path

from feasible_mass.core.files import write_records
from feasible_mass.core.records import Example
from feasible_mass.core.staging import staged_files
from feasible_mass.data.chat import as_record
from feasible_mass.data.load import Loader
from feasible_mass.research.mix.groups import GROUP_SIZE, Groups, near_miss
from feasible_mass.research.mix.requests import Request, requests_in
from feasible_mass.research.mix.written import written_requests

DEV_SIZES = {"one-tool": 160, "several-tools": 80, "repeated": 80, "no-call": 80}
_DEV_ONE_IN = 8  # tools
_MOST_FOR_A_TOOL = 3  # requests


def read_requests(*names: str) -> list[Request]:
    kept, counts = [], Counter[str]()
    for example in Loader().examples(*names):
        for request in requests_in(example):
            counts[request.name] += 1
            if counts[request.name] <= _MOST_FOR_A_TOOL:
                kept.append(request)
    return kept


def divided(requests: list[Request]) -> tuple[list[Request], list[Request]]:
    """Return the training requests and the held-out ones. Only the tool's name decides."""
    held = [zlib.crc32(request.name.encode()) % _DEV_ONE_IN == 0 for request in requests]
    return list(compress(requests, map(not_, held))), list(compress(requests, held))


def training(turns: list[tuple[list[Request], int]], unserved: int = 0) -> Iterator[list[Example]]:
    """Yield groups of examples without end, in rounds that give each list of requests its turns."""
    rng, numbers = random.Random(0), count(1)
    groups = Groups([each for requests, times in turns if times for each in requests], rng)
    a_round = [each for requests, times in turns for each in requests * times]
    while True:
        for request in rng.sample(a_round, len(a_round)):
            group = groups.around(request, f"mix-{next(numbers)}", unserved)
            if len(group) == GROUP_SIZE + unserved:
                yield group


def development(requests: list[Request], kind: str) -> Iterator[Example]:
    rng = random.Random(kind)
    groups = Groups(requests, rng)
    for number, request in enumerate(rng.sample(requests, len(requests)), 1):
        offered = groups.with_distractors(request, rng.randint(2, 4) if "several" in kind else 1)
        asked = request if len(request.calls) == 1 else None
        if kind == "repeated":
            asked = groups.variants.repeated(request) if asked else request
        elif kind == "no-call":
            asked = groups.neighbours.other_than(offered, near=True)
        if asked:
            yield from groups.examples(offered, [[asked]], f"{kind}-{number}")


def written_development(requests: list[Request]) -> Iterator[Example]:
    groups = Groups(requests, random.Random(0))
    for name, own in groups.neighbours.by_tool.items():
        asked = [*own, *map(near_miss, own[0].near_misses)]
        yield from groups.examples(own[:1], [[each] for each in asked], name)


def build_mix(
    data: list[str],
    out: Path,
    size: int,
    turns: int,
    overwrite: bool,
    unserved: int = 0,
    informal_turns: int = 0,
) -> None:
    """Write `size` groups to train on, and the development files, into the folder `out`."""
    public, held = divided(read_requests(*data))
    written, written_held = divided(list(written_requests()))
    files = {
        f"dev-{kind}": list(islice(development(held, kind), most))
        for kind, most in DEV_SIZES.items()
    }
    files["dev-written"] = list(written_development(written_held))
    informal = list(written_requests("informal.txt")) if informal_turns else []
    synthetic = read_requests("synthetic:train")
    groups = training(
        [(public + synthetic, 1), (written, turns), (informal, informal_turns)], unserved
    )
    files["train"] = [example for group in islice(groups, size) for example in group]
    paths = {name: out / f"{name}.jsonl" for name in files}
    with staged_files(list(paths.values()), overwrite) as places:
        for place, examples in zip(places, files.values(), strict=True):
            write_records(place, map(as_record, examples))
    print(
        f"Drew on {len(public)} public requests and {len(written + informal)} model-written ones."
    )
    for name, examples in files.items():
        calls = Counter(min(len(example.calls), 2) for example in examples)
        print(
            f"{paths[name]}: {calls[1]} with one call, {calls[2]} with more, {calls[0]} with none"
        )
