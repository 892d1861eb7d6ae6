"""What the experiments share: models on one data file, and their view of a given output."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.decode import models
from feasible_mass.decode.cells import Task
from feasible_mass.decode.comparison import checked_tasks
from feasible_mass.decode.grammars import Grammars
from feasible_mass.decode.runner import LIBRARIES, Runner
from feasible_mass.decode.strategies import Plan
from feasible_mass.mass.reference import allowed_tokens
from feasible_mass.records import Json
from feasible_mass.report.progress import Progress
from feasible_mass.scoring.evaluation_set import EvaluationSet
from feasible_mass.scoring.intervals import mean_with_interval


@dataclass(frozen=True)
class Lab:
    sources: dict[str, models.ModelSource]
    data: EvaluationSet
    config: Json
    progress: Progress

    def runner(self, *names: str) -> Runner:
        return Runner({name: self.sources[name] for name in names or self.sources}, self.config)

    def provenance(self) -> Json:
        each = [self.runner(name).provenance() for name in self.sources]
        return {
            "models": [own["models"][0] for own in each],
            **{key: each[0][key] for key in ("device", "dtype")},
            "versions": {name: version(name) for name in ("feasible-mass", *LIBRARIES)},
            "data": self.data.description(),
            **{key: self.config[key] for key in ("seed", "max_new_tokens")},
        }

    def plan(self, **choices: Any) -> Plan:
        return Plan(self.config["max_new_tokens"], **choices)

    def tasks(self, runner: Runner) -> dict[str, list[Task]]:
        return checked_tasks(runner, self.data, self.plan())


@dataclass(frozen=True)
class Reader:
    """One model's view of each step of a given output."""

    grammars: Grammars
    model: PreTrainedModel = field(repr=False)

    @classmethod
    def of(cls, runner: Runner, name: str) -> "Reader":
        runner.unload()
        model = models.load_for_decoding(runner.sources[name], runner.dtype, runner.device)
        return cls(runner.grammars(name), model)

    @torch.inference_mode()
    def along(self, task: Task, token_ids: Sequence[int]) -> tuple[Tensor, Tensor] | None:
        """Logits in float64, and what is allowed. None if the grammar rejects a token."""
        width = self.model.config.get_text_config().vocab_size
        bitmask = self.grammars.bitmask_along(task.job.grammar, list(token_ids))
        if bitmask is None:
            return None
        ids = torch.tensor([[*task.job.prompt, *token_ids[:-1]]], device=self.model.device)
        logits = self.model(input_ids=ids, use_cache=False, logits_to_keep=len(token_ids)).logits
        return logits[0, -len(token_ids) :].cpu().double(), allowed_tokens(bitmask, width)


def mean_of(values: Sequence[float], clusters: Sequence[str]) -> Json | None:
    """Of a measured quantity, with its interval."""
    if len(values) < 2:
        return None
    found = mean_with_interval(np.array(values, float), clusters, -np.inf, np.inf, flip_size=0)
    return asdict(found) | {"n": len(values)}
