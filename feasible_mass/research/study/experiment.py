"""What the experiments share: their models and data, teacher forcing, and the result files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.core.config import Config
from feasible_mass.core.errors import notice
from feasible_mass.core.files import Stored, write_object, write_text
from feasible_mass.core.staging import staged_folder
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.sources import ModelSource
from feasible_mass.engine.weights import load_unfused
from feasible_mass.evaluate.comparison import Comparison
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.render import render
from feasible_mass.evaluate.runner import LIBRARIES, Runner
from feasible_mass.evaluate.runs.cache import OutputCache
from feasible_mass.evaluate.runs.folder import TABLE, UNFINISHED
from feasible_mass.evaluate.runs.results import versions_of
from feasible_mass.evaluate.scoring.results import DataSummary, ModelRecord
from feasible_mass.evaluate.scoring.summary import ScoredSet, summarise_data
from feasible_mass.evaluate.task import Task
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.report.table import Section, Table, markdown, print_sections

STUDY_FILE = "study.json"


class StudyHeader(Stored):
    """The keys of `study.json` that every experiment has. Its findings are added next to them."""

    format_version: int = 1
    experiment: str
    seed: int


class ModelStudyHeader(StudyHeader):
    models: list[ModelRecord]
    device: str
    dtype: str
    versions: dict[str, str]
    data: DataSummary
    max_new_tokens: int | None


@dataclass(frozen=True)
class ExperimentResult:
    findings: dict[str, Any]  # for study.json. The values may hold pydantic models
    parts: list[Table | str]
    figures: dict[str, str]  # SVG, by file stem

    def write(self, folder: Path, header: StudyHeader) -> None:
        sections = [Section(header.experiment, self.parts)]
        with staged_folder(folder, STUDY_FILE) as staged:
            for name, figure in self.figures.items():
                write_text(staged.path / f"{name}.svg", figure)
            write_text(staged.path / TABLE, markdown(sections))
            findings = TypeAdapter(dict).dump_python(self.findings)
            write_object(staged.path / STUDY_FILE, header.model_dump() | findings)
            staged.stale.append(folder / UNFINISHED)
        print_sections(sections)
        notice(f"\nThe tables and plots are in {folder}.")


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
    """Runs one model along a given output."""

    grammars: Grammars
    model: PreTrainedModel = field(repr=False)

    @classmethod
    def of(cls, runner: Runner, name: str) -> "TeacherForcer":
        runner.unload()
        model = load_unfused(runner.sources[name], runner.dtype, runner.device)
        return cls(runner.grammars(name), model)

    @torch.inference_mode()
    def along(self, task: Task, token_ids: Sequence[int]) -> tuple[Tensor, Tensor] | None:
        """Return the float64 logits and the allowed tokens, both `(steps, vocab)`, or None if the
        grammar rejects a token.
        """
        width = self.model.config.get_text_config().vocab_size
        bitmask = self.grammars.bitmask_along(task.job.grammar or {}, list(token_ids))
        if bitmask is None:
            return None
        ids = torch.tensor([[*task.job.prompt_ids, *token_ids[:-1]]], device=self.model.device)
        logits = self.model(input_ids=ids, use_cache=False, logits_to_keep=len(token_ids)).logits
        return logits[0, -len(token_ids) :].cpu().double(), allowed_tokens(bitmask, width)
