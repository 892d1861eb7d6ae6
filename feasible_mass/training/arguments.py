"""Turns a recipe into the trainer's arguments, and settles what it leaves open."""

import os
from math import ceil
from pathlib import Path
from typing import NamedTuple

import torch
from trl import SFTConfig

from feasible_mass.core.config import GROUNDING_KEYS, MATCH_KEYS, Config
from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.records import Json
from feasible_mass.engine import hardware
from feasible_mass.engine.sources import fingerprints
from feasible_mass.training.dataset import AS_TARGETS, TrainingData
from feasible_mass.training.recipe import Recipe

_SAVE_EVERY, _EVALUATE_EVERY = 0.05, 0.2  # as shares of the run
_LAUNCHERS_PRECISION = "ACCELERATE_MIXED_PRECISION"
_FEWEST_EXAMPLES, _MOST_EPOCHS = 800, 10  # `max_steps: auto` repeats a small data set
_FEWEST_ROWS = 2  # in a step of conversations
# Prefixes of the keys that may change when a run resumes. The model, the rows and the global batch
# are compared directly, and not through the keys that give them.
_FREE_KEYS = (
    *("log", "report_to", "run_name", "disable_tqdm", "save_", "eval_", "dev_", "hub_", "push_"),
    *("output_dir", "resume_", "model_", "dataset_name", "data_credit", "tools", "per_device_"),
    *("gradient_accumulation_", "gradient_checkpointing", "activation_", "dataloader_num_"),
    *("decode_", "max_new_tokens", "key_order", "thinking", "max_thought_tokens"),
    *(
        "tool_tokens",
        "unserved_ratio",
        "withheld_reply",
        "scope_encoder",
        *MATCH_KEYS,
        *GROUNDING_KEYS,
    ),
)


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
    """Return whether the config asks for no checkpoints. They are then removed at the end."""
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
        assistant_only_loss=False,  # the labels already mask the prompt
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
        raise InputError(
            f"resume_from_checkpoint: {name} is not a checkpoint. Name a checkpoint-* folder."
        )
    return str(Path(name).expanduser())


def global_batch(arguments: SFTConfig) -> int:
    return arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size


def fit_to_data(recipe: Recipe, data: TrainingData, arguments: SFTConfig) -> Json:
    """Complete `arguments`, and return a value for each key that the config leaves to the data."""
    config = recipe.config
    chosen: Json = {}
    if credit := list(dict.fromkeys([*config.data_credit, *data.credit])):
        chosen["data_credit"] = credit
    if config.tool_prompt == "auto":
        chosen["tool_prompt"] = data.tool_prompt
    if config.tool_choice is None:
        chosen["tool_choice"] = data.requested.tool_choice
    _keep_turns_in_a_step(data, arguments)
    if recipe.steps_from_data:
        examples = max(len(data.rows), min(_FEWEST_EXAMPLES, _MOST_EPOCHS * len(data.rows)))
        chosen["max_steps"] = arguments.max_steps = ceil(examples / global_batch(arguments))

    metric = (arguments.metric_for_best_model or "loss").removeprefix("eval_")
    is_taxed = data.development and any(map(any, data.development.row_grammars))
    if metric not in (known := ("loss", "tax", "mean_z") if is_taxed else ("loss",)):
        raise InputError(f"`metric_for_best_model` is {metric!r}. Use {' or '.join(known)}.")
    if metric == "tax" and config.greater_is_better is None:
        arguments.greater_is_better = False
    return chosen


def rows_drawn(data: TrainingData, arguments: SFTConfig) -> int:
    epochs, rows = arguments.num_train_epochs, len(data.rows)
    if arguments.max_steps > 0:
        epochs = arguments.max_steps / ceil(rows / global_batch(arguments))
    return max(1, round(epochs * rows))


def _keep_turns_in_a_step(data: TrainingData, arguments: SFTConfig) -> None:
    """Accumulate fewer rows if they are conversations, or an epoch would have too few steps."""
    turns, steps = len(data.kept) / len(data.rows), arguments.gradient_accumulation_steps
    wanted = max(_FEWEST_ROWS, round(global_batch(arguments) / turns))
    if (fewer := ceil(wanted * steps / global_batch(arguments))) < steps:
        arguments.gradient_accumulation_steps = fewer
        data.notes.append(
            f"A row has {turns:.1f} turns on average, so a step takes {global_batch(arguments)}."
        )


def run_settings(config: Config, resolved: Json, data: TrainingData, arguments: SFTConfig) -> Json:
    """Return what must be unchanged for an unfinished run to resume."""
    settings: Json = {"max_new_tokens": data.room_to_decode} if data.room_to_decode else {}
    settings["model"] = fingerprints({"": data.source})[""]
    settings |= {"training rows": data.digest, "global batch": global_batch(arguments)}
    if data.call_format.history_as_targets:
        settings[AS_TARGETS] = True
    if data.new_tokens:
        settings["whether dtype allows int8"] = config.allows_int8
    # Under the full prompt, the rows show whether `call_syntax` has changed anything.
    free = (*_FREE_KEYS, "call_syntax") if data.tool_prompt == "full" else _FREE_KEYS
    settings |= {key: value for key, value in resolved.items() if not key.startswith(free)}
    return settings | {"whether checkpoints are kept": not saves_only_to_resume(config)}
