"""One training run, from a recipe to an adapter's folder."""

import os
from pathlib import Path

import psutil
import torch
import yaml
from datasets import Dataset
from trl import ModelConfig, SFTConfig, get_peft_config

from feasible_mass import strict_json
from feasible_mass.data.files import write_text
from feasible_mass.data.findings import SHOWN, write_findings
from feasible_mass.decode import models
from feasible_mass.errors import InputError, first_line, notice
from feasible_mass.formats.call_format import SETTINGS_FILE, CallFormat
from feasible_mass.records import Json
from feasible_mass.training.check import FINDINGS_FILE, check_training_data
from feasible_mass.training.recipe import Recipe
from feasible_mass.training.trainer import TargetTrainer

RESOLVED_CONFIG_FILE = "resolved_config.yaml"
_CHECKPOINTING_KEYS = ("activation_checkpointing", "gradient_checkpointing")


def train_adapter(recipe: Recipe) -> None:
    hardware = _hardware(recipe.values)
    model_config = recipe.group(ModelConfig, dtype=hardware["dtype"])
    arguments = recipe.group(
        SFTConfig,
        use_cpu=hardware["use_cpu"],
        bf16=hardware["bf16"],
        # Unset, TRL turns this on, which only slows a small model down.
        activation_checkpointing=any(recipe.values[key] for key in _CHECKPOINTING_KEYS),
        assistant_only_loss=False,  # the labels see to that
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    if (checkpoint := arguments.resume_from_checkpoint) and not Path(checkpoint).is_dir():
        raise InputError(f"resume_from_checkpoint: {checkpoint} is no folder. Name a checkpoint-*.")
    data = check_training_data(recipe.values)
    source, call_format, rows = data.source, data.call_format, Dataset.from_list(data.rows)
    if arguments.process_index == 0:
        notice("\n".join(data.report(SHOWN)))
    if arguments.max_steps > 0:
        _report_step_limit(arguments, len(rows))

    if arguments.use_cpu and arguments.world_size == 1:
        _use_every_core()
    model = models.load_base(source, hardware["dtype"], model_config.attn_implementation)
    peft_config = get_peft_config(model_config)
    peft_config.revision = source.revision
    try:
        trainer = TargetTrainer(
            model,
            arguments,
            train_dataset=rows,
            processing_class=call_format.tokenizer,
            peft_config=peft_config,
        )
    except (ValueError, RuntimeError, ImportError) as error:
        raise InputError(
            f"the config does not suit this model or machine: {first_line(error)}"
        ) from None
    trainer.train(resume_from_checkpoint=checkpoint)
    if trainer.is_world_process_zero():
        write_findings(Path(arguments.output_dir) / FINDINGS_FILE, data.findings)
        _save(trainer, call_format, recipe, recipe.chosen | hardware)


def _hardware(values: Json) -> Json:
    """TRL turns bfloat16 on by default, even on CPU. Here it is on only where a GPU has it."""
    device = models.best_device(values["use_cpu"])
    for key in ("bf16", "fp16"):
        if values[key] and device == "cpu":
            raise InputError(f"`{key}` needs a GPU. On CPU, pass --{key} false.")
    bf16 = values["bf16"]
    if bf16 is None:
        bf16 = device == "cuda" and not values["fp16"] and torch.cuda.is_bf16_supported(False)
    dtype = models.weight_dtype(values["dtype"], device)
    return {"use_cpu": device == "cpu", "bf16": bf16, "dtype": dtype}


def _report_step_limit(arguments: SFTConfig, rows: int) -> None:
    batch = arguments.train_batch_size * arguments.gradient_accumulation_steps
    seen = arguments.max_steps * batch * arguments.world_size
    notice(
        f"max_steps, {arguments.max_steps}, draws up to {seen} of them ({seen / rows:.2f} epochs). "
        "To go by num_train_epochs instead, pass --max_steps -1."
    )


def _use_every_core() -> None:
    """`accelerate launch` sets OMP_NUM_THREADS to 1 where it was unset, which suits a GPU only."""
    launched = "ACCELERATE_MIXED_PRECISION" in os.environ
    if launched and os.environ.get("OMP_NUM_THREADS") == "1":
        cores = psutil.cpu_count(logical=False) or 1
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        torch.set_num_threads(cores)


def _save(trainer: TargetTrainer, call_format: CallFormat, recipe: Recipe, resolved: Json) -> None:
    folder = Path(trainer.args.output_dir)
    rules = {key: recipe.values[key] for key in ("tool_choice", "parallel_tool_calls")}
    write_text(folder / SETTINGS_FILE, strict_json.dumps(call_format.settings() | rules, 2) + "\n")
    write_text(folder / RESOLVED_CONFIG_FILE, yaml.safe_dump(resolved, allow_unicode=True))
    call_format.tokenizer.save_pretrained(folder)
    trainer.save_state()
    trainer.model.save_pretrained(folder)  # last, because it marks the run as finished
