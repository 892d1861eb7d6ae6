"""An adapter's folder during training: its checkpoints, and resuming from them.

While a run is unfinished, its folder holds a file of the settings that the weights depend on. A
checkpoint is complete once it has a copy of that file, and a run with equal settings resumes from
the last complete one. Under --overwrite, the earlier run's checkpoints are set aside until the new
run has one of its own, and come back if it fails before that.
"""

import json
import logging
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch.distributed
from accelerate import PartialState
from safetensors import SafetensorError, safe_open
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import rotate_checkpoints

from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.files import check_output_folder, write_object
from feasible_mass.core.records import Json
from feasible_mass.core.staging import explained_writing, follow_umask, locked, sync
from feasible_mass.engine.adapter_folder import ADAPTER_FILE, WEIGHTS_FILE
from feasible_mass.evaluate.runs.cache import unfinished_settings
from feasible_mass.evaluate.runs.folder import UNFINISHED

_EARLIER = ".earlier-checkpoints"
_MODEL_FILES = (ADAPTER_FILE, "config.json")
# Prefixes of the keys whose values a checkpoint's weights and optimizer fix.
_HELD_KEYS = (
    *("lora_r", "lora_alpha", "lora_target", "lora_modules", "use_rslora", "use_dora"),
    *("learning_rate", "optim", "adam_", "weight_decay"),
)

# Two of the trainer's warnings do not apply: that a checkpoint's intervals override the config's,
# and that checkpoints which were saved within a second cannot be ordered.
_UNWANTED = re.compile(
    "do not match the ones in the `trainer_state.json`|mtime may not be reliable"
)
logging.getLogger("transformers.trainer_utils").addFilter(
    lambda record: not _UNWANTED.search(record.getMessage())
)


def check_can_train(folder: Path, overwrite: bool) -> None:
    check_output_folder(folder, _MODEL_FILES, overwrite or (folder / UNFINISHED).exists())


def stored_settings(folder: Path) -> Json | None:
    """Return the settings in an unfinished run's folder or checkpoint, under today's keys."""
    settings = unfinished_settings(folder)
    if settings and settings.pop("short_prompt", False):
        settings["tool_prompt"] = "short"
    return settings


def checkpoints(folder: Path) -> list[Path]:
    """Return the folder's checkpoints, the oldest first."""
    found = [p for p in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-[0-9]+", p.name)]
    return sorted(found, key=_step)


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


@dataclass
class Checkpoints(TrainerCallback):
    folder: Path
    settings: Json  # all that the weights depend on
    limit: int | None  # the most checkpoints to keep
    describe: Callable[[Path], None]  # writes the files that make a checkpoint an adapter
    _begun: bool = False
    _being_saved: Path | None = None
    _saved_step: int = 0

    @contextmanager
    def run(self, arguments: TrainingArguments, overwrite: bool) -> Iterator[Path | None]:
        """Yield the checkpoint to resume from. The run is finished when the block ends."""
        is_writer, named = arguments.should_save, arguments.resume_from_checkpoint
        with locked(self.folder, "--output_dir") if is_writer else nullcontext():
            if is_writer:
                self._settle_earlier(restore=True)  # after a run that was killed
            resuming = stored_settings(self.folder) == self.settings
            if is_writer and not resuming:
                check_output_folder(self.folder, _MODEL_FILES, overwrite)
                if (found := checkpoints(self.folder)) and not (named or overwrite):
                    raise InputError(self._other_run(found[-1]))
            start = Path(named) if named else self._latest(resuming, arguments.device)
            if start:
                _check_files(start)
            if named:
                self._check_named(Path(named))
            try:
                yield start
            except BaseException as error:
                kind: type[Exception]
                place, kind = self.folder, OSError
                if self._being_saved and self._being_saved.exists():
                    place, kind = self._being_saved, Exception  # each library raises its own
                    if is_writer:
                        shutil.rmtree(place, ignore_errors=True)
                if self._begun and (complete := self._complete()):
                    how = "--resume_from_checkpoint" if named else "The same command"
                    notice(f"\n{complete[-1]} is kept. {how} resumes from it.")
                elif self._begun and is_writer:
                    (self.folder / UNFINISHED).unlink(missing_ok=True)
                    self._settle_earlier(restore=True)
                with explained_writing(place, kind):
                    raise error
            if is_writer:
                (self.folder / UNFINISHED).unlink()
                self._settle_earlier(restore=False)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any
    ) -> None:
        """Set stale checkpoints aside and mark the folder, now that the model has loaded."""
        state.compute_steps(args, state.max_steps)  # a checkpoint brings back its own intervals
        self._begun, self._saved_step = True, state.global_step
        if not args.should_save:
            return
        stale = [each for each in checkpoints(self.folder) if _step(each) > state.global_step]
        if args.resume_from_checkpoint:  # they may be about to be written again
            for checkpoint in stale:
                (checkpoint / UNFINISHED).unlink(missing_ok=True)
        elif stale and state.global_step:  # this run's own, which were never finished
            for checkpoint in stale:
                shutil.rmtree(checkpoint)
        elif stale:
            (self.folder / _EARLIER).mkdir()
            for path in (*stale, *self.folder.glob(UNFINISHED)):
                path.rename(self.folder / _EARLIER / path.name)
        write_object(self.folder / UNFINISHED, self.settings)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **__: Any
    ) -> None:
        if control.should_save and state.global_step != self._saved_step:
            self._being_saved = self.folder / f"checkpoint-{state.global_step}"

    on_epoch_end = on_step_end

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        PartialState().wait_for_everyone()  # each process saves its own random state
        if args.should_save:
            self.describe(checkpoint := self.folder / f"checkpoint-{state.global_step}")
            follow_umask(checkpoint)
            if not args.save_only_model:
                sync(*checkpoint.rglob("*"))
                write_object(checkpoint / UNFINISHED, self.settings)
        self._being_saved, self._saved_step = None, state.global_step
        if args.should_save:
            # The trainer's own rotation would remove the last complete checkpoint before this line.
            rotate_checkpoints(str(self.folder), self.limit, state.best_model_checkpoint, True)
            self._settle_earlier(restore=False)

    def _settle_earlier(self, restore: bool) -> None:
        """Bring back the checkpoints of the run that is being overwritten, or drop them."""
        for path in list((self.folder / _EARLIER).glob("*")) if restore else ():
            shutil.rmtree(self.folder / path.name, ignore_errors=True)
            path.replace(self.folder / path.name)
        shutil.rmtree(self.folder / _EARLIER, ignore_errors=True)

    def _complete(self) -> list[Path]:
        return [c for c in checkpoints(self.folder) if stored_settings(c) == self.settings]

    def _check_named(self, checkpoint: Path) -> None:
        if not (checkpoint / "scheduler.pt").exists():
            notice(f"{checkpoint} holds weights alone, so the optimizer starts afresh.")
        keys = self._differences(stored_settings(checkpoint) or self.settings)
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
        if not (earlier := stored_settings(self.folder)):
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
        latest = next(reversed(self._complete()), None) if resuming else None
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


def _check_files(checkpoint: Path) -> None:
    """Name a missing or damaged file, before the trainer fails on it."""
    names = {path.name for path in checkpoint.iterdir()}
    needed = {"trainer_state.json"}
    if ADAPTER_FILE in names:
        needed.add(WEIGHTS_FILE)
    if any(name.startswith("optimizer") for name in names):
        needed.add("scheduler.pt")
    elif "scheduler.pt" in names and "latest" not in names:  # DeepSpeed has files of its own
        needed.add("optimizer.pt")
    for name in sorted(names | needed):
        if name not in names or not _is_sound(checkpoint / name):
            raise InputError(
                f"{checkpoint / name} is {'cut or damaged' if name in names else 'missing'}. "
                f"Restore it, or remove {checkpoint} to go on without that checkpoint."
            )


def _is_sound(path: Path) -> bool:
    try:
        if path.suffix in (".pt", ".pth"):  # `torch.save` writes a zip file, with checksums
            with ZipFile(path) as archive:
                return archive.testzip() is None
        if path.suffix == ".safetensors":
            safe_open(path, "pt")
        elif path.name == "trainer_state.json":
            return isinstance(json.loads(path.read_bytes())["global_step"], int)
    except (BadZipFile, SafetensorError, ValueError, LookupError, TypeError, EOFError, OSError):
        return False
    return True
