"""What the experiments share: models on one data file, and their view of a given output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.core.config import Config
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.sources import ModelSource
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.evaluate.comparison import Comparison
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.render import render
from feasible_mass.evaluate.runner import LIBRARIES, Runner
from feasible_mass.evaluate.runs.cache import OutputCache
from feasible_mass.evaluate.runs.results import versions_of
from feasible_mass.evaluate.scoring.summary import ScoredSet, summarise_data
from feasible_mass.evaluate.task import Task
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.research.study.result import ModelStudyHeader


@dataclass(frozen=True)
class Experiment:
    sources: dict[str, ModelSource]
    data: EvaluationSet
    config: Config
    stored: OutputCache

    def runner(self, *names: str) -> Runner:
        return Runner({name: self.sources[name] for name in names or self.sources}, self.config)

    def header(self, experiment: str) -> ModelStudyHeader:
        runners = [self.runner(name) for name in self.sources]
        return ModelStudyHeader(
            experiment=experiment,
            seed=self.config.seed,
            models=[record for runner in runners for record in runner.model_records()],
            device=runners[0].device_name,
            dtype=runners[0].dtype,
            versions=versions_of("feasible-mass", *LIBRARIES),
            data=summarise_data(self.data),
            max_new_tokens=self.config.max_new_tokens,
        )

    def tasks(self, runner: Runner) -> dict[str, list[Task]]:
        return render(runner, self.data, DecodingPlan(self.config)).tasks

    def compare(self, runner: Runner, **options: Any) -> ScoredSet:
        """Decode and judge the runner's models. `options` are fields of the plan."""
        comparison = Comparison(runner, [self.data], DecodingPlan(self.config, **options))
        for name in runner.sources:
            comparison.decode(name, self.stored)
        runner.unload()
        return comparison.judged()[0]


@dataclass(frozen=True)
class TeacherForcer:
    """One model's view of each step of a given output."""

    grammars: Grammars
    model: PreTrainedModel = field(repr=False)

    @classmethod
    def of(cls, runner: Runner, name: str) -> "TeacherForcer":
        runner.unload()
        model = load_for_decoding(runner.sources[name], runner.dtype, runner.device)
        return cls(runner.grammars(name), model)

    @torch.inference_mode()
    def along(self, task: Task, token_ids: Sequence[int]) -> tuple[Tensor, Tensor] | None:
        """Return logits in float64, and what is allowed. None if the grammar rejects a token."""
        width = self.model.config.get_text_config().vocab_size
        bitmask = self.grammars.bitmask_along(task.job.grammar or {}, list(token_ids))
        if bitmask is None:
            return None
        ids = torch.tensor([[*task.job.prompt_ids, *token_ids[:-1]]], device=self.model.device)
        logits = self.model(input_ids=ids, use_cache=False, logits_to_keep=len(token_ids)).logits
        return logits[0, -len(token_ids) :].cpu().double(), allowed_tokens(bitmask, width)
