"""Our trainer against stock `SFTTrainer`, on the same rows from the same initial adapter."""

import random
import sys
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import ModelConfig, SFTConfig, SFTTrainer, get_peft_config

from bench.measure import Timed, run_in_turns
from feasible_mass.decode import models
from feasible_mass.training.check import check_training_data
from feasible_mass.training.recipe import Recipe, read_recipe
from feasible_mass.training.trainer import TargetTrainer

EXAMPLES_A_STEP = 4
TRAINERS = {"stock": SFTTrainer, "ours": TargetTrainer}


def report_training(config: str, steps: int, scratch: Path) -> None:
    recipe, saved = read_recipe(config, []), scratch / "rows"
    rows = Dataset.from_list(check_training_data(recipe.values).rows)
    rows = rows.select(random.Random(0).choices(range(len(rows)), k=(steps + 1) * EXAMPLES_A_STEP))
    rows.save_to_disk(saved)

    tokens = sum(map(len, rows["input_ids"])) / len(rows)
    print(f"training: {len(rows)} examples of {tokens:.0f} tokens, no activation checkpointing")
    runs = {
        (name, batch): Timed(
            *("-m", "bench.training", config, saved, name, batch),
            log=scratch / f"training-{name}-{batch}.log",
        )
        for name in TRAINERS
        for batch in (1, EXAMPLES_A_STEP)
    }
    run_in_turns(*runs.values())
    best = dict.fromkeys(TRAINERS, 0.0)
    for (name, batch), run in runs.items():
        (warm, _), *_, (last, _), (_, loss) = run.printed
        rate = steps * EXAMPLES_A_STEP / (last - warm)
        best[name] = max(best[name], rate)
        print(f"  {name}, batch {batch}: {rate:.3f} examples/s, loss {float(loss):.5f}")
    print(f"  speed-up, best to best: {best['ours'] / best['stock']:.2f}x")


def _source(recipe: Recipe) -> models.ModelSource:
    return models.find_model(recipe.values["model_name_or_path"], recipe.values["model_revision"])


class _LineAStep(TrainerCallback):
    def on_step_end(self, *_: Any, **__: Any) -> None:
        print()


def main(config: str, saved: str, name: str, batch: int) -> None:
    """Prints a line after each step, and then the loss."""
    recipe, rows = read_recipe(config, []), Dataset.load_from_disk(saved)
    arguments = recipe.group(
        SFTConfig,
        output_dir=f"{saved}-{name}-{batch}",
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,  # on by default, and slower
        max_steps=len(rows) // EXAMPLES_A_STEP,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=EXAMPLES_A_STEP // batch,
        dataset_kwargs={"skip_prepare_dataset": True},
        disable_tqdm=True,
    )
    set_seed(0)
    trainer = TRAINERS[name](
        models.load_base(_source(recipe), "float32"),
        arguments,
        train_dataset=rows,
        processing_class=models.load_call_format(_source(recipe)).tokenizer,
        peft_config=get_peft_config(recipe.group(ModelConfig, dtype="float32")),
        callbacks=[_LineAStep()],
    )
    trainer.remove_callback(PrinterCallback)
    print(trainer.train().training_loss)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
