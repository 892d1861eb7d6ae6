"""Our trainer against stock `SFTTrainer`, on the same rows from the same initial adapter."""

import io
import random
import time
from contextlib import redirect_stdout
from pathlib import Path

from datasets import Dataset
from transformers import set_seed
from trl import ModelConfig, SFTConfig, SFTTrainer, get_peft_config

from feasible_mass.data.load import load_examples
from feasible_mass.decode import models
from feasible_mass.training.recipe import Recipe, read_recipe
from feasible_mass.training.rows import training_rows
from feasible_mass.training.trainer import TargetTrainer

EXAMPLES_A_STEP = 4


def report_training(config: str, steps: int, scratch: Path) -> None:
    recipe = read_recipe(config, [])
    source = models.find_model(recipe.values["model_name_or_path"], recipe.values["model_revision"])
    examples = [each for name in recipe.values["dataset_name"] for each in load_examples(name)]
    rows = training_rows(examples, models.load_call_format(source), recipe.values["max_length"])
    rows = rows.select(random.Random(0).choices(range(len(rows)), k=steps * EXAMPLES_A_STEP))

    tokens = sum(map(len, rows["input_ids"])) / len(rows)
    print(f"training: {len(rows)} examples of {tokens:.0f} tokens, no activation checkpointing")
    rates: dict[type, list[float]] = {SFTTrainer: [], TargetTrainer: []}
    _train(SFTTrainer, recipe, source, rows.take(EXAMPLES_A_STEP), 1, scratch)  # a warm-up
    for batch in (1, EXAMPLES_A_STEP):
        for kind in rates:
            seconds, loss = _train(kind, recipe, source, rows, batch, scratch)
            rates[kind].append(len(rows) / seconds)
            print(f"  {kind.__name__}, batch {batch}: {rates[kind][-1]:.3f}/s, loss {loss:.5f}")
    print(f"  speed-up, best to best: {max(rates[TargetTrainer]) / max(rates[SFTTrainer]):.2f}x")


def _train(
    kind: type, recipe: Recipe, source: models.ModelSource, rows: Dataset, batch: int, out: Path
) -> tuple[float, float]:
    arguments = recipe.group(
        SFTConfig,
        output_dir=out / "training",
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
    trainer = kind(
        models.load_base(source, "float32"),
        arguments,
        train_dataset=rows,
        processing_class=models.load_call_format(source).tokenizer,
        peft_config=get_peft_config(recipe.group(ModelConfig, dtype="float32")),
    )
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        loss = trainer.train().training_loss
    return time.perf_counter() - start, loss
