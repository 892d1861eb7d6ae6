"""An adapter's folder while training fills it: its checkpoints, and resuming from them."""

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

from feasible_mass.data.files import check_output_folder, locked, write_object
from feasible_mass.errors import InputError, notice
from feasible_mass.formats.adapter_settings import ADAPTER_FILE
from feasible_mass.records import Json
from feasible_mass.report.progress import unfinished_settings
from feasible_mass.report.run_folder import UNFINISHED

_MODEL_FILES = (ADAPTER_FILE, "config.json")


def check_can_train(folder: Path, overwrite: bool) -> None:
    check_output_folder(folder, _MODEL_FILES, overwrite or (folder / UNFINISHED).exists())


def checkpoints(folder: Path) -> list[Path]:
    """The oldest first."""
    found = [p for p in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-[0-9]+", p.name)]
    return sorted(found, key=_step)


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


@dataclass(frozen=True)
class Checkpoints(TrainerCallback):
    """A checkpoint is whole once it has a copy of the run's settings."""

    folder: Path
    settings: Json  # all that the weights depend on
    limit: int | None
    describe: Callable[[Path], None]

    @contextmanager
    def run(self, arguments: TrainingArguments, overwrite: bool) -> Iterator[Path | None]:
        """Gives the checkpoint to resume from. The run is finished when the block ends."""
        keeper, named = arguments.should_save, arguments.resume_from_checkpoint
        with locked(self.folder, "lock", "--output_dir") if keeper else nullcontext():
            resuming = unfinished_settings(self.folder) == self.settings
            if keeper:
                self._clear_the_way(resuming, overwrite, named and Path(named))
                write_object(self.folder / UNFINISHED, self.settings)
            PartialState().wait_for_everyone()
            try:
                yield Path(named) if named else self._latest(arguments.device)
            except BaseException:
                if self._whole():
                    notice(f"\n{self._whole()[-1]} is kept. The same command resumes from it.")
                elif keeper:
                    (self.folder / UNFINISHED).unlink(missing_ok=True)
                raise
            if keeper:
                (self.folder / UNFINISHED).unlink()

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

    def _clear_the_way(self, resuming: bool, overwrite: bool, named: Path | None) -> None:
        found = checkpoints(self.folder)
        if not resuming:
            check_output_folder(self.folder, _MODEL_FILES, overwrite)
        if named:
            for checkpoint in found:  # the later ones are about to be written again
                if checkpoint.stat().st_mtime > named.stat().st_mtime:
                    (checkpoint / UNFINISHED).unlink(missing_ok=True)
            return
        if found and not resuming and not overwrite:
            raise InputError(self._other_run(found[-1]))
        newest = max(map(_step, self._whole()), default=0) if resuming else 0
        for checkpoint in found:
            if _step(checkpoint) > newest:
                shutil.rmtree(checkpoint)

    def _other_run(self, checkpoint: Path) -> str:
        afresh = "choose another --output_dir, or pass --overwrite."
        if not (earlier := unfinished_settings(self.folder)):
            return (
                f"{self.folder} holds the checkpoints of another run. Pass "
                f"--resume_from_checkpoint {checkpoint}, {afresh}"
            )
        keys = sorted(k for k in earlier | self.settings if earlier.get(k) != self.settings.get(k))
        return (
            f"{self.folder} holds an unfinished run with other settings ({', '.join(keys)}; see "
            f"{UNFINISHED}). Repeat its command to finish it, {afresh}"
        )

    def _latest(self, device: torch.device) -> Path | None:
        latest = next(reversed(self._whole()), None)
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
