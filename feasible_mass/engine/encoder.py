"""A small sentence encoder, on CPU, whose vectors the scope classifier reads."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from feasible_mass.core.errors import InputError, first_line
from feasible_mass.engine.cpu_layers import use_products
from feasible_mass.engine.hardware import end_own_threads
from feasible_mass.engine.products import float32_product
from feasible_mass.engine.sources import absolute_if_local, hub_commit

_BATCH, _MOST_TOKENS = 64, 128


class Encoder:
    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self._lock = absolute_if_local(name), Lock()
        try:
            options = {"revision": revision, "trust_remote_code": False}
            self._tokenizer = AutoTokenizer.from_pretrained(self.name, **options)
            self._model = AutoModel.from_pretrained(
                self.name, dtype=torch.float32, use_safetensors=True, **options
            ).eval()
            use_products(self._model, float32_product)
            self.revision = hub_commit(self.name, "config.json", revision)
        except (OSError, ValueError) as error:
            remedy = "Restore it" if Path(name).is_absolute() else "Download it once, on a network"
            raise InputError(
                f"cannot load the scope encoder {name!r} ({first_line(error)}). {remedy}."
            ) from None

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return the mean of each text's token states, `(texts, width)`. Long texts are cut."""
        order, parts = sorted(range(len(texts)), key=lambda at: len(texts[at])), []
        for start in range(0, len(order), _BATCH):
            with self._lock:  # a tokenizer keeps its options as state
                batch = self._tokenizer(
                    [texts[at] or "-" for at in order[start : start + _BATCH]],
                    padding=True,
                    truncation=True,
                    max_length=_MOST_TOKENS,
                    return_tensors="pt",
                )
            states, mask = (
                self._model(**batch).last_hidden_state,
                batch["attention_mask"][..., None],
            )
            parts.append(((states * mask).sum(1) / mask.sum(1)).double().numpy())
        end_own_threads()  # or the model's would sleep between its products
        return np.concatenate(parts)[np.argsort(order)]


load_encoder = cache(Encoder)
