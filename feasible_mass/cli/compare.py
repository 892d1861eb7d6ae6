"""Decode models free and constrained, and print the table. Config keys may follow as flags."""

import argparse
import gc
from pathlib import Path

from feasible_mass.cli import decoding_flags, gate_flags
from feasible_mass.cli.shared import add_clients, add_config, check_above, rate
from feasible_mass.core.config import GROUNDING_KEYS, MATCH_KEYS
from feasible_mass.core.flags import add_config_flags, as_flags, given_keys
from feasible_mass.core.notices import notice

_KEYS = ["tools", "replace_tools", "tool_choice", "parallel_tool_calls", "max_new_tokens"]
_KEYS += ["key_order", *MATCH_KEYS, "decode_batch_size", "decode_batch_tokens"]
_KEYS += ["call_syntax", "thinking", "max_thought_tokens"]
_KEYS += [*GROUNDING_KEYS, "dev_data", "model_name_or_path", "output_dir", "seed"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="base, lora, or the folder or Hub id of a model, adapter or checkpoint, each with an "
        "optional :4bit, :8bit or :full, and :Nshot to fix the worked examples in its prompt; or "
        "NAME@URL, behind an OpenAI-compatible base URL; the others are set against the first",
    )
    add_config(parser)
    add("--data", nargs="+", action="extend", metavar="FILE", help="default: eval_data")
    add("--limit", type=int, metavar="N", help="a seeded sample of each file, alike in all cells")
    add("--out", type=Path, metavar="DIR", help="default: a folder under runs/")
    about = "decode everything, even what a run in or beside DIR has decoded"
    add("--no_reuse", "--no-reuse", action="store_true", help=about)
    about = "fit each tuned model's confidence and thresholds to dev_data, and store them with it"
    add("--calibrate", action="store_true", help=about)
    about = "that the threshold of --calibrate aims at (default: 0.95)"
    add("--precision", type=rate, metavar="RATE", help=about)
    add_clients(parser)
    add_config_flags(parser, _KEYS)
    decoding_flags.add_arguments(parser)
    gate_flags.add_arguments(parser)


def run(flags: argparse.Namespace) -> int:
    _spare_full_collections()
    from feasible_mass.evaluate.plan import plan_decoding
    from feasible_mass.pipelines.compare import compare
    from feasible_mass.training.recipe import read_recipe

    check_above(0, limit=flags.limit, clients=flags.clients)
    if flags.precision is not None and not flags.calibrate:
        notice(
            "--precision has no effect here. To change the adapter's threshold, add --calibrate."
        )
    recipe = read_recipe(flags.config, flags.config_flags + as_flags(given_keys(flags, _KEYS)))
    plan = plan_decoding(decoding_flags.given(flags), flags.shots_from, flags.models, recipe.config)
    gate = compare(
        flags.models,
        recipe,
        files=flags.data,
        limit=flags.limit,
        plan=plan,
        gate_options=gate_flags.gate_options(flags),
        out=flags.out,
        overwrite=flags.overwrite,
        reuse=not flags.no_reuse,
        calibrate=flags.calibrate,
        precision=flags.precision,
        clients=flags.clients,
    )
    return gate_flags.REGRESSION if gate and not gate.passed else 0


def _spare_full_collections() -> None:
    """Each walks all of the libraries' objects, which adds up to seconds while they load.
    `Runner.unload` collects a model itself."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
