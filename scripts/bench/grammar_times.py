"""What the grammar costs: a compile and a mask, the first time and again."""

import time
from statistics import fmean, median

from bench.workload import Workload
from feasible_mass.core.records import CONSTRAINED
from feasible_mass.grammar.grammars import Grammars


def report_grammars(work: Workload) -> None:
    name, source = next(iter(work.sources.items()))
    grammars = Grammars(work.call_format, source.vocab_size)
    bitmask = grammars.full_bitmask(1)
    distinct = {repr(example.tools): example for example in work.examples}.values()
    print(f"grammars of {len(distinct)} tool sets: median (mean)")
    for state in ("cold", "cached"):
        compiles, masks = [], []
        for example in distinct:
            start = time.perf_counter()
            matcher = grammars.matcher(work.grammar(example))
            compiles.append(1e3 * (time.perf_counter() - start))
            for token in work.samples[name, CONSTRAINED, example.id]["token_ids"]:
                start = time.perf_counter()
                grammars.fill_along(matcher, [], bitmask, [0])
                masks.append(1e6 * (time.perf_counter() - start))
                matcher.accept_token(token)
        print(
            f"  {state}: compile {median(compiles):.2f} ({fmean(compiles):.2f}) ms, "
            f"mask {median(masks):.0f} ({fmean(masks):.0f}) us"
        )
