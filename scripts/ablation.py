"""Trains on each term of the loss alone, and prints its tables. To resume, repeat the command.

Other flags go to `train` and `compare`.
"""

import argparse
from pathlib import Path

import numpy as np

from feasible_mass import cli
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.files import read_object, write_object, write_records
from feasible_mass.core.records import CONSTRAINED, FREE, Json
from feasible_mass.data.chat import as_record
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import Loader
from feasible_mass.data.split import Split
from feasible_mass.engine.adapter_folder import ADAPTER_FILE
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.sources import find_model
from feasible_mass.evaluate.runs.folder import RESULTS, SAMPLES
from feasible_mass.evaluate.scoring.intervals import Floats, rate_contrast
from feasible_mass.report.table import Section, Table, markdown, points
from feasible_mass.training.recipe import read_recipe

ARMS = {
    "label-free": ["--label_free"],
    "mass-only": ["--choice_weight", "0", "--mass_weight", "1"],
    "choice-only": ["--choice_weight", "1", "--mass_weight", "0"],
    "both": ["--choice_weight", "1", "--mass_weight", "1"],
}
ArmCell = tuple[str, str]  # an arm or "base", and a decoding


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("data", nargs="+", metavar="FILE", help="its examples with one call are used")
    add("--config", default="configs/ablation.yaml")
    add("--out", type=Path, default=Path("runs/ablation"))
    add("--seeds", type=int, default=3, help="how many")
    add("--max_prompt", type=int, default=512, help="in tokens; longer ones are not used")
    add("--dev_share", type=float, default=0.25, help="held out by tool")
    return parser.parse_known_args()


def write_split(arguments: argparse.Namespace, config: Config) -> None:
    source = find_model(config.model_name_or_path, config.model_revision)
    call_format, split = load_call_format(source), Split("tool")
    examples = [
        example
        for example in Loader(config.tools).examples(*arguments.data)
        if len(example.calls) == 1 and len(call_format.prompt_ids(example)) <= arguments.max_prompt
    ]
    for example in examples:
        split.add(example)
    marked = list(zip(examples, split.held_out(arguments.dev_share, seed=0), strict=True))
    for name, side in (("train", False), ("dev", True)):
        records = (as_record(example) for example, held in marked if held == side)
        write_records(arguments.out / f"{name}.jsonl", records)


def run(*argv: object) -> None:
    if code := cli.main(list(map(str, argv))):
        raise SystemExit(code)


def run_seed(out: Path, seed: int, flags: list[str]) -> dict[ArmCell, dict[str, Json]]:
    """Return each cell's samples, by id."""
    folders = {str(out / f"{arm}-{seed}"): arm for arm in ARMS}
    flags = [*flags, "--dataset_name", f"{out}/train.jsonl", "--eval_data", f"{out}/dev.jsonl"]
    for folder, arm in folders.items():
        if not Path(folder, ADAPTER_FILE).exists():
            run("train", *flags, *ARMS[arm], "--seed", seed, "--output_dir", folder)
    if not ((table := out / f"compare-{seed}") / RESULTS).exists():
        run("compare", "base", *folders, *flags, "--output_dir", out, "--out", table)
    cells: dict[ArmCell, dict[str, Json]] = {}
    for _, sample in read_records(table / SAMPLES):
        cell = folders.get(sample["model"], "base"), sample["decoding"]
        cells.setdefault(cell, {})[sample["id"]] = sample
    return cells


class Outcomes:
    """Intervals are over the examples, on each one's mean over the seeds."""

    def __init__(self, seeds: list[dict[ArmCell, dict[str, Json]]], development: Path) -> None:
        examples = list(Loader().examples(str(development)))
        self._clusters = [example.cluster for example in examples]
        self._samples = {
            cell: [[seed[cell][example.id] for example in examples] for seed in seeds]
            for cell in seeds[0]
        }

    def tables(self) -> Section:
        cells = ["Free: valid %", "accurate %", "Constrained: valid %", "accurate %", "Tax"]
        gains = ["Constrained, over the base's", "Free, over the constrained base", "Interaction"]
        both, choice = ("both", CONSTRAINED), ("choice-only", CONSTRAINED)
        return Section(
            f"n = {len(self._clusters)}, of {len(set(self._clusters))} tools",
            [
                Table(["Loss", *cells], [self._cells(arm) for arm in ("base", *ARMS)]),
                Table(["Accuracy, in points", *gains], list(map(self._gains, ARMS))),
                f"Constrained, both over choice-only: {self._contrast((both, 1), (choice, -1))}",
            ],
        )

    def _rates(self, cell: ArmCell, key: str) -> Floats:
        """Return the outcomes, `(seeds, examples)`."""
        rows = [[sample["valid"] and sample[key] for sample in s] for s in self._samples[cell]]
        return np.array(rows, dtype=float)

    def _cells(self, arm: str) -> list[str]:
        by_seed = [
            100 * self._rates((arm, decoding), key).mean(1)
            for decoding in (FREE, CONSTRAINED)
            for key in ("valid", "correct")
        ]
        taxes = [[-sum(s["log_z"]) for s in seed] for seed in self._samples[arm, CONSTRAINED]]
        return [arm, *(_spread(each, 1) for each in by_seed), _spread(np.mean(taxes, 1), 2)]

    def _gains(self, arm: str) -> list[str]:
        free, constrained = (arm, FREE), (arm, CONSTRAINED)
        over_base = ("base", CONSTRAINED), -1
        return [
            arm,
            self._contrast((constrained, 1), over_base),
            self._contrast((free, 1), over_base),
            self._contrast((constrained, 1), (free, -1), over_base, (("base", FREE), 1)),
        ]

    def _contrast(self, *terms: tuple[ArmCell, int]) -> str:
        cells = np.array([self._rates(cell, "correct").mean(0) for cell, _ in terms])
        found = rate_contrast(cells, [sign for _, sign in terms], self._clusters)
        return str(points(found))


def _spread(by_seed: Floats, digits: int) -> str:
    mean, low, high = (f"{x:.{digits}f}" for x in (by_seed.mean(), by_seed.min(), by_seed.max()))
    return mean if low == high else f"{mean} ({low} to {high})"


def main() -> None:
    arguments, flags = parse_arguments()
    out = arguments.out
    recipe = read_recipe(arguments.config, [*flags, "--output_dir", str(out)])
    settings = recipe.chosen | {k: vars(arguments)[k] for k in ("data", "max_prompt", "dev_share")}
    if not (record := out / "ablation.json").exists():
        write_split(arguments, recipe.config)
        write_object(record, settings)
    elif read_object(record) != settings:
        raise InputError(f"{record} holds other settings. Repeat those, or choose another --out.")
    flags = ["--config", arguments.config, *flags]
    seeds = [run_seed(out, seed, flags) for seed in range(arguments.seeds)]
    print(markdown([Outcomes(seeds, out / "dev.jsonl").tables()]))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
