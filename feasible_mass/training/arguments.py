"""The trainer's arguments: the recipe, fitted to this machine and to what this project takes on."""

import os
from pathlib import Path

import torch
from trl import SFTConfig

from feasible_mass.decode import hardware
from feasible_mass.errors import InputError, notice
from feasible_mass.records import Json
from feasible_mass.training.recipe import Recipe

_CHECKPOINTING_KEYS = ("activation_checkpointing", "gradient_checkpointing")
_SAVE_EVERY, _EVALUATE_EVERY = 0.05, 0.2  # as shares of the run
_LAUNCHERS_PRECISION = "ACCELERATE_MIXED_PRECISION"


def precision(values: Json) -> Json:
    """TRL turns bfloat16 on by default, even on CPU. Here it is on only where a GPU has it."""
    device = hardware.best_device(values["use_cpu"])
    for key in ("bf16", "fp16"):
        if values[key] and device == "cpu":
            raise InputError(f"`{key}` needs a GPU. On CPU, pass --{key} false.")
    if device == "cpu" and (asked := os.environ.get(_LAUNCHERS_PRECISION, "no")) != "no":
        notice(f"The launcher's mixed precision, {asked}, needs a GPU. Training is in float32.")
        os.environ[_LAUNCHERS_PRECISION] = "no"
    hardware.take_share_of(device)
    bf16 = values["bf16"]
    if bf16 is None:
        bf16 = device == "cuda" and not values["fp16"] and torch.cuda.is_bf16_supported(False)
    dtype = hardware.weight_dtype(values["dtype"], device)
    return {"use_cpu": device == "cpu", "bf16": bf16, "dtype": dtype}


def saves_only_to_resume(values: Json) -> bool:
    """Nobody has asked for the checkpoints, so they go when the run ends."""
    return not any(values[key] for key in ("save_strategy", "save_steps", "save_total_limit"))


def trainer_arguments(recipe: Recipe, use_cpu: bool, bf16: bool) -> SFTConfig:
    values = recipe.values
    develops = values["dev_data"] or values["dev_size"]
    if not develops and values["eval_strategy"] in (None, "no"):
        if values["load_best_model_at_end"]:
            raise InputError("`load_best_model_at_end` needs a development split. Set `dev_size`.")
        if values["eval_steps"]:
            notice("`eval_steps` has no effect without `dev_size` or `dev_data`.")
    eval_steps = values["eval_steps"] or _EVALUATE_EVERY
    save_steps = SFTConfig.save_steps if values["save_strategy"] else _SAVE_EVERY
    if values["load_best_model_at_end"]:
        save_steps = eval_steps
    return recipe.group(
        SFTConfig,
        use_cpu=use_cpu,
        bf16=bf16,
        # Unset, TRL turns this on, which only slows a small model down.
        activation_checkpointing=any(values[key] for key in _CHECKPOINTING_KEYS),
        assistant_only_loss=False,  # the labels see to that
        dataset_kwargs={"skip_prepare_dataset": True},
        eval_strategy=values["eval_strategy"] or ("steps" if develops else "no"),
        eval_steps=eval_steps,
        save_strategy=values["save_strategy"] or "steps",
        save_steps=values["save_steps"] or save_steps,
        save_total_limit=None,
        push_to_hub=False,  # the trainer would upload the whole folder
        resume_from_checkpoint=_named_checkpoint(values["resume_from_checkpoint"]),
    )


def _named_checkpoint(name: str | None) -> str | None:
    """An unfinished run resumes in any case, so `true` names none."""
    if not name or name.lower() in ("true", "false"):
        return None
    if not (Path(name).expanduser() / "trainer_state.json").is_file():
        raise InputError(f"resume_from_checkpoint: {name} is no checkpoint. Name a checkpoint-*.")
    return str(Path(name).expanduser())
