"""Our trainer against stock `SFTTrainer`, on the same rows from the same initial adapter."""

import random
import sys
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import ModelConfig, SFTConfig, SFTTrainer, get_peft_config

from bench.measure import Timed, run_in_turns
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.sources import find_model
from feasible_mass.engine.weights import load_base
from feasible_mass.training.dataset import build_training_data
from feasible_mass.training.recipe import read_recipe
from feasible_mass.training.trainer import TargetTrainer

TRAINERS = {"stock": SFTTrainer, "ours": TargetTrainer}
_TRIAL_STEPS = 2  # at each batch size, to find stock's best


def report_training(config: str, steps: int, batch_sizes: list[int], scratch: Path) -> None:
    saved, rows = scratch / "rows", build_training_data(read_recipe(config, []).config).rows
    drawn = Dataset.from_list(random.Random(0).choices(rows, k=(steps + 1) * max(batch_sizes)))
    drawn.save_to_disk(saved)
    print(f"training: rows of {sum(map(len, drawn['input_ids'])) / len(drawn):.0f} tokens")

    def rates(cases: list[tuple[str, int]], steps: int) -> list[float]:
        runs = [
            Timed(
                *("-m", "bench.training", config, saved, name, batch, steps + 1),
                log=scratch / f"training-{name}-{batch}.log",
                turn=3,
                # The commands set this for themselves. Stock keeps the libraries' default.
                environment={"OMP_WAIT_POLICY": "PASSIVE"} if name == "ours" else {},
            )
            for name, batch in cases
        ]
        run_in_turns(*runs)
        found = []
        for (name, batch), run in zip(cases, runs, strict=True):
            (warm, _), *_, (last, _), (_, loss) = run.printed
            found.append(rate := steps * batch / (last - warm))
            print(
                f"  {name}, batch {batch}, {steps} steps: {rate:.3f} examples/s, "
                f"{run.peak_mib / 1024:.1f} GiB, loss {float(loss):.5f}"
            )
        return found

    trials = rates([("stock", batch) for batch in batch_sizes], _TRIAL_STEPS)
    best = batch_sizes[trials.index(max(trials))]
    stock, ours = rates([("stock", best), ("ours", best)], steps)
    print(f"  speed-up, at stock's best batch size: {ours / stock:.2f}x")


class _LineAStep(TrainerCallback):
    def on_step_end(self, *_: Any, **__: Any) -> None:
        print()


def main(config: str, saved: str, name: str, batch: int, steps: int) -> None:
    """Prints a line after each step, and then the loss."""
    recipe = read_recipe(config, [])
    source = find_model(recipe.config.model_name_or_path, recipe.config.model_revision)
    arguments = recipe.group(
        SFTConfig,
        output_dir=f"{saved}-{name}-{batch}",
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,  # on by default, and slower
        max_steps=steps,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=1,
        dataset_kwargs={"skip_prepare_dataset": True},
        disable_tqdm=True,
        eval_strategy="no",
        save_strategy="no",
        save_steps=steps,
    )
    set_seed(0)
    trainer = TRAINERS[name](
        load_base(source, "float32"),
        arguments,
        train_dataset=Dataset.load_from_disk(saved),
        processing_class=load_call_format(source).tokenizer,
        peft_config=get_peft_config(recipe.group(ModelConfig, dtype="float32")),
        callbacks=[_LineAStep()],
    )
    trainer.remove_callback(PrinterCallback)
    print(trainer.train().training_loss)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))
