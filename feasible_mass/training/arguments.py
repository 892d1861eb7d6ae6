"""The trainer's arguments: the recipe, fitted to this machine and to what this project takes on."""

import os
from pathlib import Path
from typing import NamedTuple

import torch
from trl import SFTConfig

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice
from feasible_mass.engine import hardware
from feasible_mass.training.recipe import Recipe

_SAVE_EVERY, _EVALUATE_EVERY = 0.05, 0.2  # as shares of the run
_LAUNCHERS_PRECISION = "ACCELERATE_MIXED_PRECISION"


class Precision(NamedTuple):
    use_cpu: bool
    bf16: bool
    dtype: str


def precision(config: Config) -> Precision:
    """Return the device and dtypes. TRL would turn bfloat16 on even on CPU."""
    device = hardware.best_device(config.use_cpu)
    if device == "cpu" and (key := "bf16" if config.bf16 else "fp16" if config.fp16 else None):
        raise InputError(f"`{key}` needs a GPU. On CPU, pass --{key} false.")
    if device == "cpu" and (asked := os.environ.get(_LAUNCHERS_PRECISION, "no")) != "no":
        notice(f"The launcher's mixed precision, {asked}, needs a GPU. Training is in float32.")
        os.environ[_LAUNCHERS_PRECISION] = "no"
    hardware.take_share_of(device)
    bf16 = config.bf16
    if bf16 is None:
        bf16 = device == "cuda" and not config.fp16 and torch.cuda.is_bf16_supported(False)
    return Precision(device == "cpu", bf16, hardware.weight_dtype(config.dtype, device))


def saves_only_to_resume(config: Config) -> bool:
    """Say whether nobody has asked for the checkpoints, so that they go when the run ends."""
    return not (config.save_strategy or config.save_steps or config.save_total_limit)


def trainer_arguments(recipe: Recipe, use_cpu: bool, bf16: bool) -> SFTConfig:
    config = recipe.config
    develops = config.dev_data or config.dev_size
    if not develops and config.eval_strategy in (None, "no"):
        if config.load_best_model_at_end:
            raise InputError("`load_best_model_at_end` needs a development split. Set `dev_size`.")
        if config.eval_steps:
            notice("`eval_steps` has no effect without `dev_size` or `dev_data`.")
    eval_steps = config.eval_steps or _EVALUATE_EVERY
    save_steps = SFTConfig.save_steps if config.save_strategy else _SAVE_EVERY
    if config.load_best_model_at_end:
        save_steps = eval_steps
    return recipe.group(
        SFTConfig,
        use_cpu=use_cpu,
        bf16=bf16,
        # Unset, TRL turns this on, which only slows a small model down.
        activation_checkpointing=bool(
            config.activation_checkpointing or config.gradient_checkpointing
        ),
        assistant_only_loss=False,  # the labels see to that
        dataset_kwargs={"skip_prepare_dataset": True},
        eval_strategy=config.eval_strategy or ("steps" if develops else "no"),
        eval_steps=eval_steps,
        save_strategy=config.save_strategy or "steps",
        save_steps=config.save_steps or save_steps,
        save_total_limit=None,
        push_to_hub=False,  # the trainer would upload the whole folder
        resume_from_checkpoint=_named_checkpoint(config.resume_from_checkpoint),
    )


def _named_checkpoint(name: str | None) -> str | None:
    """Return the checkpoint's path. An unfinished run resumes anyway, so `true` names none."""
    if not name or name.lower() in ("true", "false"):
        return None
    if not (Path(name).expanduser() / "trainer_state.json").is_file():
        raise InputError(f"resume_from_checkpoint: {name} is no checkpoint. Name a checkpoint-*.")
    return str(Path(name).expanduser())
