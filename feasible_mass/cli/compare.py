"""Decode models free and constrained, and print the table. Config keys may follow as flags."""

import argparse
import gc
from pathlib import Path

from feasible_mass.cli import flags as shared
from feasible_mass.core import processes
from feasible_mass.core.config import GROUNDING_KEYS, MATCH_KEYS
from feasible_mass.core.errors import notice
from feasible_mass.core.records import GROUNDED, Json
from feasible_mass.evaluate.strategies import STRATEGIES

_KEYS = [
    *("model_name_or_path", "output_dir", "tools", "replace_tools", "dev_data", "seed"),
    *("tool_choice", "parallel_tool_calls", "key_order", "call_syntax", *MATCH_KEYS),
    *(*GROUNDING_KEYS, "thinking", "max_thought_tokens", "max_new_tokens"),
    *("decode_batch_size", "decode_batch_tokens"),
]
_OPTIONS = ["temperature", "sampling_seed", "whitespace", "drafts", "formatter", "retries"]
_OPTIONS += ["shots", "shots_from"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="base, lora, a folder, a Hub id or NAME@URL. The others are compared with the first. "
        "Add :int8, :4bit, :8bit or :full for a precision, and :Nshot for N worked examples",
    )
    add("--data", nargs="+", action="extend", metavar="FILE", help="default: eval_data")
    add("--limit", type=shared.above(0), metavar="N", help="score a seeded sample of each file")
    add("--out", type=Path, metavar="DIR", help="default: a folder under runs/")
    add("--no_reuse", action="store_true", help="decode even what another run has decoded")
    about = "fit each tuned model's confidence and thresholds to dev_data, and store them with it"
    add("--calibrate", action="store_true", help=about)
    about = "the precision that --calibrate's threshold aims at (default: 0.95)"
    add("--precision", type=shared.rate, metavar="RATE", help=about)
    shared.add_clients(parser)
    shared.add_config(parser, _KEYS)

    add = parser.add_argument_group("decoding").add_argument
    add(
        "--decoding",
        nargs="+",
        action="extend",
        type=lambda name: name.lower().replace("-", "_"),
        choices=STRATEGIES,
        metavar="NAME",
        help=f"strategies to decode separately and time: {', '.join(STRATEGIES)}",
    )
    count = shared.checked(int, lambda value: 1 <= value <= 64, "Give 1 to 64")
    add("--temperature", type=shared.not_negative, metavar="T", help="default: 0, which is greedy")
    add("--sampling_seed", type=int, metavar="N", help="default: 0")
    add("--whitespace", choices=("fixed", "bounded"), help="in the grammar (default: fixed)")
    add("--drafts", type=count, metavar="K", help="for dccd (default: 1)")
    add("--formatter", metavar="MODEL", help="for dccd (default: the model that drafts)")
    add("--retries", type=count, metavar="N", help="for retry, after the first try (default: 2)")
    add("--shots", type=count, metavar="N", help="for few_shot (default: 3)")
    about = "for few_shot and :Nshot (default: the config's dataset_name)"
    add("--shots_from", nargs="+", metavar="FILE", help=about)
    shared.add_gate(parser)


def run(flags: argparse.Namespace) -> int:
    """Everything that can fail without weights fails before a model loads."""
    # A full collection walks all the libraries' objects, which adds up to seconds while they load.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    from feasible_mass.data.evaluation_set import load_development_sets, load_evaluation_sets
    from feasible_mass.evaluate.comparison import Comparison
    from feasible_mass.evaluate.fair_base import with_fair_bases
    from feasible_mass.evaluate.model_names import find_models, requested_rules
    from feasible_mass.evaluate.plan import plan_decoding
    from feasible_mass.evaluate.remote import RemoteCells
    from feasible_mass.evaluate.render import renderable
    from feasible_mass.evaluate.runner import Runner
    from feasible_mass.evaluate.runs.cache import check_can_start, default_folder, in_progress
    from feasible_mass.evaluate.runs.results import Results
    from feasible_mass.evaluate.scoring.summary import summarise_data
    from feasible_mass.report.page import publish_run
    from feasible_mass.report.sections import shipping_note
    from feasible_mass.serving.served_cell import ServedCells, with_served_keys

    names, config = flags.models, shared.checked_config(flags)
    if flags.precision is not None and not flags.calibrate:
        notice("--precision has no effect here. To change the threshold, add --calibrate.")
    if flags.out and processes.rank() == 0:
        check_can_start(flags.out, flags.overwrite)

    # Load
    remote = RemoteCells.among(names, flags.clients, dict(flags.remote_parameters))
    sources = find_models([n for n in names if n not in remote.endpoints], config, takes_shots=True)
    config = with_served_keys(config, sources, grounds=processes.count() == 1)
    plan = plan_decoding(config, names, _decoding_options(flags))
    rules = requested_rules(config, sources)
    data = load_evaluation_sets(flags.data or config.eval_data, config, rules, flags.limit)
    plan = plan.for_examples([example for each in data for example in each.examples])
    runner, formatter = Runner(sources, config, grounds=GROUNDED in plan.decodings), None
    if plan.formatter and plan.formatter not in names:
        formatter = Runner(find_models([plan.formatter], config), config)

    # Render
    data, development = [renderable(runner, each) for each in data], []
    if flags.calibrate or plan.needs_development:
        held_out = load_development_sets(config, rules, data)
        development = [renderable(runner, each) for each in held_out if not each.examples[0].form]
    comparison = Comparison(runner, data, plan, formatter, development)
    served = ServedCells.of(comparison, development if flags.calibrate else [], flags.precision)
    if processes.rank() > 0:
        with_fair_bases(comparison, None).assist()
        return 0
    cells = comparison.has_tax() | served.has_tax(data) | remote.has_tax()
    cells = dict(sorted(cells.items(), key=lambda cell: names.index(cell[0].model)))
    gate = shared.gate_options(flags).gate(data, cells, flags.out)
    for each in data:
        for note in shipping_note(comparison.model_records(), summarise_data(each)):
            notice(f"{each.source}: {note}")

    # Decode
    settings = comparison.settings() | {"no_reuse": flags.no_reuse}
    settings["models"] |= {name: str(each) for name, each in remote.endpoints.items()}
    folder = flags.out or default_folder(settings)
    with in_progress(folder, settings, flags.overwrite, reuse=not flags.no_reuse) as cache:
        asked = remote.samples(data, plan, cache)  # first, so that a wrong URL fails at once
        comparison = with_fair_bases(comparison, cache)
        for name in sources:
            comparison.decode(name, cache)
            if name in served.sources:
                served.decode(name, comparison, cache)
        runner.unload()

        # Score
        scored = comparison.judged()
        for own, more in zip(scored, asked, strict=True):
            own.samples.extend(more)
            own.samples.sort(key=lambda sample: names.index(sample.output.model))
        models = [served.recorded(each, data) for each in comparison.model_records()]
        models = sorted([*models, *remote.records()], key=lambda each: names.index(each.name))
        results = Results.of(comparison.provenance(models, flags.limit), scored, gate)

        # Store and report
        publish_run(folder, results, scored)
    has_passed = not results.gate or results.gate.passed
    served.store_calibrations(has_passed)
    return 0 if has_passed else shared.GATE_FAILED


def _decoding_options(flags: argparse.Namespace) -> Json:
    given = {key: value for key in _OPTIONS if (value := getattr(flags, key)) is not None}
    return given | {"decodings": list(dict.fromkeys(flags.decoding or ()))}
