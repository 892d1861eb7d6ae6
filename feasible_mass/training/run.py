"""One training run, from a recipe to an adapter's folder. `train` reads top to bottom."""

import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from math import ceil
from pathlib import Path
from typing import Any

import torch
import yaml
from datasets import Dataset
from tqdm.auto import tqdm
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    ProgressCallback,
    TrainerCallback,
    TrainerState,
    TrainingArguments,
)
from trl import ModelConfig, SFTConfig, get_peft_config

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, first_line, notice
from feasible_mass.core.files import write_text
from feasible_mass.core.staging import STAGING, explained_writing, staged_folder
from feasible_mass.data.findings import SHOWN, write_findings
from feasible_mass.engine.adapter_folder import (
    ADAPTER_FILE,
    CATALOGS_FILE,
    RESOLVED_CONFIG_FILE,
    SETTINGS_FILE,
    AdapterSettings,
    CatalogPaths,
    shippable_files,
)
from feasible_mass.engine.hardware import release_freed_memory
from feasible_mass.engine.weights import (
    check_installed,
    gains_from_int8,
    load_base,
    quantization_of,
)
from feasible_mass.training.arguments import (
    fit_to_data,
    global_batch,
    precision,
    rows_drawn,
    run_settings,
    saves_only_to_resume,
    trainer_arguments,
)
from feasible_mass.training.calibration import scope_classifier, shown_by, store_calibration
from feasible_mass.training.checkpoints import (
    Checkpoints,
    check_can_train,
    checkpoints,
    stored_settings,
)
from feasible_mass.training.dataset import FINDINGS_FILE, TrainingData, build_training_data
from feasible_mass.training.recipe import Recipe
from feasible_mass.training.tool_prompt import has_plentiful_calls
from feasible_mass.training.trainer import Decoding, TargetTrainer

_MOST_VERSIONS = 16  # of a conversation, with its values swapped
_BAR = "{percentage:3.0f}%|{bar}| step {n_fmt}/{total_fmt}, {elapsed} so far{postfix}"


def train(
    recipe: Recipe, overwrite: bool, before_training: Callable[[], object] | None = None
) -> None:
    """Train the recipe's adapter, or resume its unfinished run. `before_training` is called once
    every check that needs no weights has passed."""
    config, folder = recipe.config, recipe.config.adapter_folder
    check_can_train(folder, overwrite)
    machine = precision(config)
    check_installed(quantization := quantization_of(config))
    model_config = recipe.group(ModelConfig, dtype=machine.dtype)
    arguments = trainer_arguments(recipe, machine.use_cpu, machine.bf16)

    unfinished = {} if overwrite else stored_settings(folder) or {}
    begun_with = _tool_tokens_so_far(folder if unfinished else None, arguments)
    data = build_training_data(config, unfinished, begun_with)
    data.source = replace(data.source, quantization=quantization)
    resolved = recipe.chosen | machine._asdict() | fit_to_data(recipe, data, arguments)
    drawn = rows_drawn(data, arguments)
    _report(data, arguments.max_steps, drawn)
    if config.swap_values and data.call_format.history_as_targets and not config.label_free:
        data.swap_values(min(ceil(drawn / len(data.rows)), _MOST_VERSIONS))
    calibrates = arguments.should_save and not data.has_answers_alone
    scope = scope_classifier(data, config) if calibrates else None
    adapter_settings = _adapter_settings(data, config)

    def describe(place: Path, final_place: Path | None = None) -> None:
        """Write our own files beside an adapter's weights, which may be yet to move."""
        adapter_settings.write(place / SETTINGS_FILE)
        if files := config.catalogs:
            CatalogPaths.seen_from(final_place or place, files).write(place / CATALOGS_FILE)
        # Written down, a dtype that nobody asked for would rule int8 out in the next run.
        written = {k: v for k, v in resolved.items() if k != "dtype" or config.dtype}
        write_text(place / RESOLVED_CONFIG_FILE, yaml.safe_dump(written, allow_unicode=True))

    # Checkpoints that were there before a --resume_from_checkpoint are the user's, and stay.
    earlier = checkpoints(folder) if arguments.resume_from_checkpoint else []
    limit = config.save_total_limit
    if saves_only_to_resume(config) and not earlier:
        limit = 1
    kept = Checkpoints(folder, run_settings(config, resolved, data, arguments), limit, describe)

    with kept.run(arguments, overwrite) as checkpoint, ExitStack() as saving:
        if before_training:
            before_training()
        trainer = _trainer(data, config, model_config, arguments)
        trainer.add_callback(kept)
        _show_progress(trainer)
        if checkpoint:
            notice(f"Resuming from {checkpoint}.")
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))

        staged = _save(trainer, folder, saving)
        del trainer
        release_freed_memory()  # the calibration loads its own model, as a server does
        if staged:
            write_findings(staged / FINDINGS_FILE, data.findings)
            describe(staged, folder)
            if calibrates:
                turns = drawn * len(data.kept) // len(data.rows)
                store_calibration(staged, folder, data, config, scope, turns)

    if saves_only_to_resume(config) and arguments.should_save:
        for each in checkpoints(folder):
            if each not in earlier:
                shutil.rmtree(each)


def _tool_tokens_so_far(unfinished: Path | None, arguments: SFTConfig) -> dict[str, int] | None:
    """Return the tool tokens of the checkpoint that the run resumes from, if there is one."""
    complete = filter(stored_settings, checkpoints(unfinished) if unfinished else ())
    start = arguments.resume_from_checkpoint or next(complete, None)
    return AdapterSettings.of(Path(start)).tool_tokens if start else None


def _report(data: TrainingData, steps: int, drawn: int) -> None:
    notice("\n".join(data.report(SHOWN)))
    if steps > 0:
        notice(
            f"max_steps, {steps}, draws {drawn} rows ({drawn / len(data.rows):.2f} epochs). "
            "To go by num_train_epochs instead, pass --max_steps -1."
        )


def _adapter_settings(data: TrainingData, config: Config) -> AdapterSettings:
    return AdapterSettings(
        **dict(data.call_format.record()),
        tool_choice=data.requested.tool_choice,
        parallel_tool_calls=data.requested.parallel_tool_calls,
        trained_on_parallel_calls=any(len(example.calls) > 1 for example in data.usable),
        trained_on_answers_alone=data.has_answers_alone,
        quantization=data.source.quantization,
        tool_prompt=data.call_format.tool_prompt,
        learned_tools=data.learned_tools,
        tool_tokens=data.call_format.tool_tokens,
        history_as_targets=data.call_format.history_as_targets,
        named_arguments=data.named_arguments,
        **shown_by(data, config),
    )


def _trainer(
    data: TrainingData, config: Config, model_config: ModelConfig, arguments: SFTConfig
) -> TargetTrainer:
    model = load_base(
        data.source,
        model_config.dtype,
        device=arguments.device.type,
        attention=model_config.attn_implementation,
        quant_storage=model_config.bnb_4bit_quant_storage,
    )
    peft_config, decoding = get_peft_config(model_config), None
    peft_config.revision = data.source.revision
    if data.new_tokens:
        peft_config.trainable_token_indices = _start_embeddings(model, data.new_tokens)
    if data.room_to_decode:
        decoding = Decoding(
            stop_ids=data.call_format.stop_ids,
            max_new_tokens=data.room_to_decode,
            batch_size=config.decode_batch_size,
            batch_tokens=config.decode_batch_tokens,
        )
    try:
        return TargetTrainer(
            model,
            arguments,
            train_dataset=Dataset.from_list(data.rows + data.swapped_rows),
            versions=1 + len(data.swapped_rows) // len(data.rows),
            processing_class=data.call_format.tokenizer,
            peft_config=peft_config,
            loss=data.loss,
            row_grammars=data.row_grammars,
            development=data.development,
            decoding=decoding,
            may_use_int8=bool(data.new_tokens)
            and has_plentiful_calls(data.usable)  # with few, int8 costs accuracy
            and config.allows_int8
            and gains_from_int8(data.source, arguments.device.type),
        )
    except (ValueError, RuntimeError, ImportError) as error:
        raise InputError(
            f"the config does not suit this model or machine: {first_line(error)}"
        ) from None


@torch.no_grad()
def _start_embeddings(model: PreTrainedModel, starts: dict[int, list[int]]) -> dict[str, list[int]]:
    """Set each tool token's rows to the mean of its plain tokens'. Return the rows to train, by
    layer. PEFT itself follows a head that is tied to the embedding."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    layers = [embedding] if head.weight is embedding.weight else [embedding, head]
    for layer in layers:
        for token, plain in starts.items():
            layer.weight[token] = layer.weight[plain].mean(0)
    return {name: list(starts) for name, layer in model.named_modules() if layer in layers}


def _save(trainer: TargetTrainer, folder: Path, saving: ExitStack) -> Path | None:
    """Write the adapter to a staging folder, whose files replace those of `folder` when `saving`
    ends. Return the staging folder, or None in a process that does not write."""
    if trainer.is_fsdp_enabled:  # with accelerate's default, the trainer would save nothing
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    if not trainer.args.should_save:
        trainer.save_model(str(folder / STAGING))  # FSDP gathers from every process
        return None
    staged = saving.enter_context(staged_folder(folder, ADAPTER_FILE))
    with explained_writing(folder, Exception):
        trainer.save_model(str(staged.path))
    if not (staged.path / ADAPTER_FILE).exists():
        raise InputError(f"the trainer saved no adapter. The checkpoints in {folder} are kept.")
    for path in {*staged.path.iterdir()} - {*shippable_files(staged.path)}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    trainer.state.save_to_json(str(staged.path / "trainer_state.json"))
    if (folder / ADAPTER_FILE).exists():
        staged.stale += [*shippable_files(folder), folder / CATALOGS_FILE]
    return staged.path


def _show_progress(trainer: TargetTrainer) -> None:
    trainer.remove_callback(ProgressCallback)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Progress())


class _Progress(TrainerCallback):
    """Shows examples a second and the time left: in a bar, or in a file after each logged loss."""

    _pace = ""

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        self._start, self._first_step = time.monotonic(), state.global_step
        hidden = args.disable_tqdm or not state.is_world_process_zero
        self._bar = tqdm(
            total=state.max_steps,
            initial=state.global_step,
            bar_format=_BAR,
            disable=hidden or None,
        )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        seconds = (time.monotonic() - self._start) / (state.global_step - self._first_step)
        left = timedelta(seconds=round(seconds * (state.max_steps - state.global_step)))
        self._pace = f"{global_batch(args) / seconds:.3g} examples/s, {left} left"
        self._bar.set_postfix_str(self._pace, refresh=False)
        self._bar.update()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, *_: Any, logs: Any = None, **__: Any
    ) -> None:
        if state.is_world_process_zero:
            figures = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in logs.items()}
            figures.pop("total_flos", None)
            line = str(figures)
            if self._bar.disable and "loss" in logs:
                line += f" step {state.global_step}/{state.max_steps}, {self._pace}"
            tqdm.write(line)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._bar.close()
