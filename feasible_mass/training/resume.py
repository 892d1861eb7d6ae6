"""An adapter's folder while training fills it: its checkpoints, and resuming from them."""

import logging
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch.distributed
from accelerate import PartialState
from transformers import TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_utils import rotate_checkpoints

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import check_output_folder, locked, write_object
from feasible_mass.core.notices import notice
from feasible_mass.core.records import Json
from feasible_mass.runs.adapter_folder import ADAPTER_FILE
from feasible_mass.runs.folder import UNFINISHED
from feasible_mass.runs.output_cache import unfinished_settings

_MODEL_FILES = (ADAPTER_FILE, "config.json")
# How the keys begin that a checkpoint's weights and optimizer hold, whatever the config says.
_HELD_KEYS = (
    *("lora_r", "lora_alpha", "lora_target", "lora_modules", "use_rslora", "use_dora"),
    *("learning_rate", "optim", "adam_", "weight_decay"),
)

# The trainer warns that a checkpoint's intervals override the config's. Here they do not.
logging.getLogger("transformers.trainer_utils").addFilter(
    lambda record: "do not match the ones in the `trainer_state.json`" not in record.getMessage()
)


def check_can_train(folder: Path, overwrite: bool) -> None:
    check_output_folder(folder, _MODEL_FILES, overwrite or (folder / UNFINISHED).exists())


def checkpoints(folder: Path) -> list[Path]:
    """Return the folder's checkpoints, the oldest first."""
    found = [p for p in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-[0-9]+", p.name)]
    return sorted(found, key=_step)


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


@dataclass
class Checkpoints(TrainerCallback):
    """A checkpoint is whole once it has a copy of the run's settings."""

    folder: Path
    settings: Json  # all that the weights depend on
    limit: int | None
    describe: Callable[[Path], None]
    _begun: bool = False

    @contextmanager
    def run(self, arguments: TrainingArguments, overwrite: bool) -> Iterator[Path | None]:
        """Yield the checkpoint to resume from. The run is finished when the block ends."""
        keeper, named = arguments.should_save, arguments.resume_from_checkpoint
        with locked(self.folder, "lock", "--output_dir") if keeper else nullcontext():
            resuming = unfinished_settings(self.folder) == self.settings
            if keeper and not resuming:
                check_output_folder(self.folder, _MODEL_FILES, overwrite)
                if (found := checkpoints(self.folder)) and not (named or overwrite):
                    raise InputError(self._other_run(found[-1]))
            if named:
                self._check_named(Path(named))
            try:
                yield Path(named) if named else self._latest(resuming, arguments.device)
            except BaseException:
                if self._begun and (whole := self._whole()):
                    how = "--resume_from_checkpoint" if named else "The same command"
                    notice(f"\n{whole[-1]} is kept. {how} resumes from it.")
                elif self._begun and keeper:
                    (self.folder / UNFINISHED).unlink(missing_ok=True)
                raise
            if keeper:
                (self.folder / UNFINISHED).unlink()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        """Clear stale checkpoints and mark the folder, now that the config is certain to train."""
        state.compute_steps(args, state.max_steps)  # a checkpoint brings back its own intervals
        if args.should_save:
            for checkpoint in checkpoints(self.folder):
                if _step(checkpoint) <= state.global_step:
                    continue
                if args.resume_from_checkpoint:  # it may be about to be written again
                    (checkpoint / UNFINISHED).unlink(missing_ok=True)
                else:
                    shutil.rmtree(checkpoint)
            write_object(self.folder / UNFINISHED, self.settings)
        self._begun = True

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        PartialState().wait_for_everyone()  # each process saves its own random state
        if args.should_save:
            self.describe(checkpoint := self.folder / f"checkpoint-{state.global_step}")
            if not args.save_only_model:
                write_object(checkpoint / UNFINISHED, self.settings)
            # The trainer's own rotation would remove the last whole checkpoint before this line.
            rotate_checkpoints(str(self.folder), self.limit, state.best_model_checkpoint, True)

    def _whole(self) -> list[Path]:
        return [c for c in checkpoints(self.folder) if unfinished_settings(c) == self.settings]

    def _check_named(self, checkpoint: Path) -> None:
        if not (checkpoint / "scheduler.pt").exists():
            notice(f"{checkpoint} holds weights alone, so the optimizer starts afresh.")
        keys = self._differences(unfinished_settings(checkpoint) or self.settings)
        if held := [key for key in keys if key == "model" or key.startswith(_HELD_KEYS)]:
            raise InputError(
                f"{checkpoint} fixes {', '.join(held)}. Use the values in its {UNFINISHED}, or "
                "leave --resume_from_checkpoint out."
            )
        if keys:
            notice(f"{checkpoint} was trained with other settings: {', '.join(keys)}.")

    def _differences(self, earlier: Json) -> list[str]:
        return sorted(k for k in earlier | self.settings if earlier.get(k) != self.settings.get(k))

    def _other_run(self, checkpoint: Path) -> str:
        afresh = "choose another --output_dir, or pass --overwrite."
        if not (earlier := unfinished_settings(self.folder)):
            return (
                f"{self.folder} holds the checkpoints of another run. Pass "
                f"--resume_from_checkpoint {checkpoint}, {afresh}"
            )
        keys = self._differences(earlier)
        return (
            f"{self.folder} holds an unfinished run with other settings ({', '.join(keys)}; see "
            f"{UNFINISHED}). Repeat its command to finish it, {afresh}"
        )

    def _latest(self, resuming: bool, device: torch.device) -> Path | None:
        latest = next(reversed(self._whole()), None) if resuming else None
        if torch.distributed.is_initialized():
            step = _step(latest) if latest else 0
            extremes = torch.tensor([step, -step], device=device)
            torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX)
            if extremes.sum():
                raise InputError(
                    f"the machines see different checkpoints in {self.folder}. Put it on a disk "
                    "that they share, or train with `save_on_each_node`."
                )
        return latest
