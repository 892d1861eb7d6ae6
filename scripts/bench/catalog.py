"""A large catalogue: the time and memory to make it ready, a change, and decoding with it."""

import csv
import random
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TypeVar

from bench import ROOT
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.catalog import Catalog
from feasible_mass.core.records import CONSTRAINED, Example
from feasible_mass.data.catalogs import read_catalog
from feasible_mass.data.load import load_examples
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.engines import engine_factory
from feasible_mass.engine.loop import decode
from feasible_mass.engine.sources import find_model
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.evaluate.task import Task
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.grounded import Vocabulary
from feasible_mass.grammar.grounding.names import catalogued, request_of, with_names
from feasible_mass.grammar.grounding.nearest import nearest
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.grounding.texts import Names

T = TypeVar("T")
_TURN = 16  # examples that each way of decoding gets before the next


def report_catalog(model: str, data: str, size: int, limit: int, scratch: Path) -> None:
    """Pad the data's own catalogue with entries of three random words, and measure in a new
    process, whose peak memory is the catalogue's."""
    ((argument, own),) = load_examples(data)[0].catalogs.items()
    tokenizer, draw = load_call_format(find_model(model)).tokenizer, random.Random(0)
    words = [w for at in range(len(tokenizer)) if (w := tokenizer.decode([at]).strip()).isalpha()]
    rows = [(value, name) for value, name in own.names() if value != name]
    rows += [(f"item.{n}", " ".join(draw.choices(words, k=3))) for n in range(size - len(own))]
    with (path := scratch / "catalog.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("value", "alias"), *rows])
    argv = [Path(each).resolve() for each in (model, data, path)]
    command = [sys.executable, "-m", "bench.catalog", *map(str, argv), argument, str(limit)]
    subprocess.run(command, cwd=ROOT / "scripts", check=True)


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _resident_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _report_readiness(path: str, vocabulary: Vocabulary) -> Catalog:
    def first_use(catalog: Catalog) -> str:
        _, mask = _timed(lambda: vocabulary.inside(Names(catalog), b""))
        _, index = _timed(lambda: nearest(catalog, "a lamp"))
        return f"first mask {mask:.2f} s, index of nearest names {index:.2f} s"

    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = _resident_mib("VmRSS")
    catalog, seconds = _timed(lambda: read_catalog(path))
    print(f"catalog: {len(catalog)} entries read in {seconds:.2f} s, {first_use(catalog)}")
    print(f"  {_resident_mib('VmHWM') - before:.0f} MiB at the peak")
    changed, seconds = _timed(lambda: catalog.with_entry({"value": "new", "aliases": ["a lamp"]}))
    print(f"  one entry added in {seconds:.3f} s, then {first_use(changed)}")
    return catalog


def _measure(model: str, data: str, path: str, argument: str, limit: str) -> None:
    source = find_model(model)
    call_format = load_call_format(source)
    grammars = Grammars(call_format, source.vocab_size)
    catalog = _report_readiness(path, Vocabulary(grammars.tokens))
    examples = [replace(e, catalogs={argument: catalog}) for e in load_examples(data) if e.calls]
    examples, new_engine = (
        examples[: int(limit)],
        engine_factory(load_for_decoding(source, "float32", "cpu")),
    )

    def run(own: list[Example], beams: int) -> float:
        tasks = [
            Task(
                e,
                call_format,
                CallRules(),
                64,
                only=CONSTRAINED,
                grounding=Grounding(e),
                beams=beams,
            )
            for e in own
        ]
        return _timed(
            lambda: list(decode([t.job for t in tasks], new_engine(64, 2**15), grammars))
        )[1]

    run(examples[:2], 4)
    for title, is_exact in (("name their entry exactly", True), ("reword or shorten it", False)):
        own = [each for each in examples if _is_said(each) == is_exact]
        seconds = dict.fromkeys((0, 1, 4), 0.0)
        for start, beams in product(range(0, len(own), _TURN), seconds):
            seconds[beams] += run(own[start : start + _TURN], beams)
        print(f"  {len(own)} requests that {title}: {seconds[0]:.1f} s with no catalogue")
        for beams in (1, 4) if own else ():
            print(
                f"    beams {beams}: {seconds[beams]:.1f} s, {seconds[beams] / seconds[0] - 1:+.0%}"
            )


def _is_said(example: Example) -> bool:
    names = catalogued(with_names(example.calls, example), example)
    return all(name in request_of(example) for _, name, _ in names)


if __name__ == "__main__":
    _measure(*sys.argv[1:])
