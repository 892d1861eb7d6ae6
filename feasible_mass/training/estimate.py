"""Estimates how long training takes on this machine's CPU, without loading any weights."""

import random
from timeit import repeat

import torch
from transformers import AutoModelForCausalLM

from feasible_mass.engine.products import float32_product
from feasible_mass.training.dataset import TrainingData
from feasible_mass.training.loss import Row
from feasible_mass.training.packing import plan_groups

_SAMPLED_STEPS = 20
_TRIAL = 256, 768, 1536  # tokens, inputs and outputs of the matmul that is timed
_SHARE_IN_MATMULS = 0.5  # of a step's time, as measured with SmolLM2-135M


def training_seconds(data: TrainingData, drawn: int, batch: int) -> float:
    """Return the seconds that the steps take in float32, for `drawn` rows in steps of `batch`."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(data.source.config)
    weights = sum(m.weight.numel() for m in model.modules() if isinstance(m, torch.nn.Linear))
    in_head, config = model.get_output_embeddings().weight.numel(), model.config.get_text_config()
    rng, products, batch = random.Random(0), 0.0, min(batch, len(data.rows))
    for _ in range(_SAMPLED_STEPS):
        drawn_rows = rng.sample(data.rows, batch)
        rows = [Row(torch.tensor(r["input_ids"]), torch.tensor(r["labels"])) for r in drawn_rows]
        products += 2 * in_head * sum(len(row.supervised) for row in rows)  # forwards and backwards
        for prefix, packs in plan_groups(rows, lanes=2):
            for before, length in [
                (0, len(prefix)),
                *((len(prefix), len(p.token_ids)) for p in packs),
            ]:
                attention = config.num_hidden_layers * config.hidden_size * (2 * before + length)
                products += length * (2 * (weights - in_head) + 3 * attention)
    return products * drawn / (_SAMPLED_STEPS * batch) / (_SHARE_IN_MATMULS * _products_a_second())


def _products_a_second() -> float:
    tokens, inputs, outputs = _TRIAL
    layer, rows = float32_product(torch.ones(outputs, inputs), None), torch.ones(tokens, inputs)
    return tokens * inputs * outputs / min(repeat(lambda: layer(rows), number=1, repeat=30))
