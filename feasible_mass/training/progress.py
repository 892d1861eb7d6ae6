"""Training's progress in examples a second, with the time left."""

import time
from datetime import timedelta
from typing import Any

from tqdm.auto import tqdm
from transformers import (
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerState,
    TrainingArguments,
)

_BAR = "{percentage:3.0f}%|{bar}| step {n_fmt}/{total_fmt}, {elapsed} so far{postfix}"


class _Progress(TrainerCallback):
    """A bar on a terminal. In a log file, the same figures end each logged line."""

    def __init__(self, examples_a_step: int) -> None:
        self._examples_a_step, self._pace = examples_a_step, ""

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
        self._pace = f"{self._examples_a_step / seconds:.3g} examples/s, {left} left"
        self._bar.set_postfix_str(self._pace, refresh=False)
        self._bar.update()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, *_: Any, logs: Any = None, **__: Any
    ) -> None:
        if state.is_world_process_zero:
            figures = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in logs.items()}
            figures.pop("total_flos", None)
            pace = f" step {state.global_step}/{state.max_steps}, {self._pace}"
            tqdm.write(f"{figures}{pace * (self._bar.disable and 'loss' in logs)}")

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._bar.close()


def show_progress(trainer: Trainer, examples_a_step: int) -> None:
    """Replace the trainer's own bar, which counts steps."""
    trainer.remove_callback(ProgressCallback)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Progress(examples_a_step))
