"""One training run, from a recipe to an adapter's folder."""

import gc
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path

import yaml
from datasets import Dataset
from trl import ModelConfig, get_peft_config

from feasible_mass.core.config import GROUNDING_KEYS, MATCH_KEYS
from feasible_mass.core.errors import InputError, first_line, notice
from feasible_mass.core.files import write_text
from feasible_mass.core.records import Json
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
from feasible_mass.engine.quantization import check_installed, quantization_of
from feasible_mass.engine.sources import fingerprints
from feasible_mass.engine.weights import load_base
from feasible_mass.evaluate.runs.cache import unfinished_settings
from feasible_mass.training.arguments import precision, saves_only_to_resume, trainer_arguments
from feasible_mass.training.calibration import calibrate, scope_classifier, shown_by
from feasible_mass.training.dataset import FINDINGS_FILE, build_training_data
from feasible_mass.training.label_free import LabelFreeTrainer
from feasible_mass.training.progress import show_progress
from feasible_mass.training.recipe import Recipe
from feasible_mass.training.resume import Checkpoints, checkpoints
from feasible_mass.training.terms_trainer import TermsTrainer
from feasible_mass.training.trainer import TargetTrainer

_FEWEST_EXAMPLES, _MOST_EPOCHS = 800, 10  # `max_steps: auto` repeats a small data set
# How the keys begin that may change when a run resumes. The model, the rows and the global batch
# are compared as such.
_FREE_KEYS = (
    *("log", "report_to", "run_name", "disable_tqdm", "save_", "eval_", "dev_", "hub_", "push_"),
    *("output_dir", "resume_", "model_", "dataset_name", "data_credit", "tools", "per_device_"),
    *("gradient_accumulation_", "gradient_checkpointing", "activation_", "dataloader_num_"),
    *(
        "decode_",
        "max_new_tokens",
        "key_order",
        "thinking",
        "max_thought_tokens",
        "unserved_ratio",
        "withheld_reply",
        "scope_encoder",
        *MATCH_KEYS,
        *GROUNDING_KEYS,
    ),
)


class Training:
    """Everything that can fail without weights fails before `run`."""

    def __init__(self, recipe: Recipe, overwrite: bool = False) -> None:
        self._config = config = recipe.config
        self.folder, self._precision = config.adapter_folder, precision(config)
        check_installed(quantization := quantization_of(config))
        self._model_config = recipe.group(ModelConfig, dtype=self._precision.dtype)
        self._arguments = trainer_arguments(recipe, self._precision.use_cpu, self._precision.bf16)
        unfinished = {} if overwrite else unfinished_settings(self.folder) or {}
        self._data = build_training_data(config, unfinished.get("training rows"))
        self._overwrite, self._shown = overwrite, shown_by(self._data, config)
        self._source = replace(self._data.source, quantization=quantization)
        self._resolved = recipe.chosen | self._precision._asdict() | self._chosen_from_data(recipe)
        self._arguments.max_steps = self._resolved.get("max_steps", self._arguments.max_steps)
        self._check_best_metric()
        notice("\n".join(self._data.report(SHOWN)))
        if self._arguments.max_steps > 0:
            self._report_step_limit()
        calibrates = self._arguments.should_save and not self._data.has_answers_alone
        self._scope = scope_classifier(self._data, config) if calibrates else None

    def run(self) -> None:
        passing = saves_only_to_resume(self._config)
        limit = 1 if passing else self._config.save_total_limit
        earlier = checkpoints(self.folder) if self._arguments.resume_from_checkpoint else []
        settings = self._settings() | {"whether checkpoints are kept": not passing}
        kept = Checkpoints(
            self.folder, settings, None if passing and earlier else limit, self._describe
        )
        with kept.run(self._arguments, self._overwrite) as checkpoint, ExitStack() as saving:
            trainer = self._trained(kept, checkpoint)
            staged = self._save(trainer, saving)
            drawn = trainer.state.global_step * self._global_batch
            del trainer
            gc.collect()  # the trainer's model, since the calibration loads one as a server does
            if staged and not self._data.has_answers_alone:
                calibrate(staged, self.folder, self._data, self._config, self._scope, drawn)
        if passing and self._arguments.should_save:
            for checkpoint in checkpoints(self.folder):
                if checkpoint not in earlier:
                    shutil.rmtree(checkpoint)

    def _trained(self, kept: Checkpoints, checkpoint: Path | None) -> TargetTrainer:
        trainer = self._trainer()
        trainer.add_callback(kept)
        show_progress(trainer, self._global_batch)
        if checkpoint:
            notice(f"Resuming from {checkpoint}.")
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        return trainer

    @property
    def _global_batch(self) -> int:
        each = self._arguments.train_batch_size * self._arguments.gradient_accumulation_steps
        return each * self._arguments.world_size

    def _chosen_from_data(self, recipe: Recipe) -> Json:
        """Return a value for each key that the config leaves to the data."""
        credit = list(dict.fromkeys([*self._config.data_credit, *self._data.credit]))
        chosen: Json = {"data_credit": credit} if credit else {}
        if self._config.tool_prompt == "auto":
            chosen["tool_prompt"] = self._data.tool_prompt
        if self._config.tool_choice is None:
            chosen["tool_choice"] = self._data.requested.tool_choice
        if recipe.steps_from_data:
            rows = len(self._data.rows)
            examples = max(rows, min(_FEWEST_EXAMPLES, _MOST_EPOCHS * rows))
            chosen["max_steps"] = ceil(examples / self._global_batch)
        return chosen

    def _report_step_limit(self) -> None:
        steps, rows = self._arguments.max_steps, len(self._data.rows)
        seen = steps * self._global_batch
        notice(
            f"max_steps, {steps}, draws up to {seen} of them ({seen / rows:.2f} epochs). "
            "To go by num_train_epochs instead, pass --max_steps -1."
        )

    def _check_best_metric(self) -> None:
        name = (self._arguments.metric_for_best_model or "loss").removeprefix("eval_")
        development = self._data.development
        taxed = development and any(development.row_grammars)
        if name not in (known := ("loss", "tax", "mean_z") if taxed else ("loss",)):
            raise InputError(f"`metric_for_best_model` is {name!r}. Use {' or '.join(known)}.")
        if name == "tax" and self._config.greater_is_better is None:
            self._arguments.greater_is_better = False

    def _settings(self) -> Json:
        """Return all that the weights depend on."""
        room = self._data.room_to_decode
        settings: Json = {"max_new_tokens": room} if room else {}
        settings["model"] = fingerprints({"": self._source})[""]
        settings |= {"training rows": self._data.digest, "global batch": self._global_batch}
        # Under the full prompt, the rows say whether `call_syntax` has changed anything.
        free = _FREE_KEYS + ("call_syntax",) * (self._data.tool_prompt == "full")
        return settings | {k: v for k, v in self._resolved.items() if not k.startswith(free)}

    def _trainer(self) -> TargetTrainer:
        config, arguments = self._model_config, self._arguments
        model = load_base(
            self._source,
            self._precision.dtype,
            arguments.device.type,
            config.attn_implementation,
            config.bnb_4bit_quant_storage,
        )
        peft_config = get_peft_config(config)
        peft_config.revision = self._source.revision
        try:
            return self._trainer_class()(
                model,
                arguments,
                train_dataset=Dataset.from_list(self._data.rows),
                processing_class=self._data.call_format.tokenizer,
                peft_config=peft_config,
                development=self._data.development,
            )
        except (ValueError, RuntimeError, ImportError) as error:
            raise InputError(
                f"the config does not suit this model or machine: {first_line(error)}"
            ) from None

    def _trainer_class(self) -> Callable[..., TargetTrainer]:
        data, config = self._data, self._config
        if data.room_to_decode:
            return partial(
                LabelFreeTrainer,
                objective=data.objective,
                stop_ids=data.call_format.stop_ids,
                max_new_tokens=data.room_to_decode,
                batch_limits=(config.decode_batch_size, config.decode_batch_tokens),
            )
        return partial(TermsTrainer, objective=data.objective) if data.objective else TargetTrainer

    def _describe(self, folder: Path, place: Path | None = None) -> None:
        """`place` is where the folder will be, if it is yet to be moved."""
        AdapterSettings(
            **dict(self._data.call_format.record()),
            tool_choice=self._data.requested.tool_choice,
            parallel_tool_calls=self._data.requested.parallel_tool_calls,
            trained_on_parallel_calls=self._data.has_parallel_calls,
            trained_on_answers_alone=self._data.has_answers_alone,
            quantization=self._source.quantization,
            tool_prompt=self._data.call_format.tool_prompt,
            learned_tools=self._data.learned_tools,
            named_arguments=sorted(self._data.named_arguments),
            **self._shown,
        ).write(folder / SETTINGS_FILE)
        if files := self._config.catalogs:
            CatalogPaths.seen_from(place or folder, files).write(folder / CATALOGS_FILE)
        write_text(
            folder / RESOLVED_CONFIG_FILE, yaml.safe_dump(self._resolved, allow_unicode=True)
        )

    def _save(self, trainer: TargetTrainer, saving: ExitStack) -> Path | None:
        """Write the adapter to a place that replaces the earlier one when `saving` ends. Only the
        process that saves gets that place."""
        if trainer.is_fsdp_enabled:  # with accelerate's default, the trainer would save nothing
            trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
        if not self._arguments.should_save:
            trainer.save_model(str(self.folder / STAGING))  # FSDP gathers from every process
            return None
        staged = saving.enter_context(staged_folder(self.folder, ADAPTER_FILE))
        with explained_writing(self.folder, Exception):
            trainer.save_model(str(staged.path))
        if not (staged.path / ADAPTER_FILE).exists():
            raise InputError(
                f"the trainer saved no adapter. The checkpoints in {self.folder} stay."
            )
        for path in {*staged.path.iterdir()} - {*shippable_files(staged.path)}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        write_findings(staged.path / FINDINGS_FILE, self._data.findings)
        self._describe(staged.path, self.folder)
        trainer.state.save_to_json(str(staged.path / "trainer_state.json"))
        if (self.folder / ADAPTER_FILE).exists():
            staged.stale += [*shippable_files(self.folder), self.folder / CATALOGS_FILE]
        return staged.path
