"""Is there a critical Z? The grammar swaps ever more delimiters, unannounced or announced."""

from dataclasses import replace

import numpy as np

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.files import Stored
from feasible_mass.core.records import CONSTRAINED, Sample
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.scoring.cells import summarise_cell
from feasible_mass.evaluate.scoring.results import CellScores
from feasible_mass.evaluate.task import Task
from feasible_mass.report.figures import accuracy_series
from feasible_mass.report.plot import Plot, Series
from feasible_mass.report.table import Entry, Table, quantity, rate
from feasible_mass.research.study.experiment import Experiment
from feasible_mass.research.study.odd_delimiters import Dosed, restored
from feasible_mass.research.study.result import ExperimentResult
from feasible_mass.research.study.threshold import ThresholdTest, threshold_table, threshold_test

DOSES = np.linspace(0, 1, 9)
_ARMS = {"unannounced": False, "announced": True}


class Arm(Stored):
    cells: list[CellScores]
    test: ThresholdTest


class DoseFindings(Stored):
    doses: list[float]
    arms: dict[str, Arm]


def run(experiment: Experiment) -> ExperimentResult:
    if other := next((each for each in experiment.data.examples if len(each.calls) != 1), None):
        raise InputError(f"{other.source}: its reference is not one call. Use single calls only.")
    (name,), runner = experiment.sources, experiment.runner()
    if not runner.formats[name].syntax.is_plain:
        raise InputError(
            f"the dose swaps JSON's delimiters, and {name} writes another syntax. "
            "Pass --call_syntax hermes."
        )
    tasks = [replace(task, rules=CallRules()) for task in experiment.tasks(runner)[name]]
    lengths = np.array([len(task.job.reference_ids) for task in tasks])
    arms = {}
    for arm, announced in _ARMS.items():
        by_dose = _samples(experiment, runner, name, tasks, announced)
        outcomes = np.array([[s.judgement.accurate for s in cell] for cell in by_dose], float).T
        clusters = [task.example.cluster for task in tasks]
        cells = [summarise_cell(cell, replies_allowed=False) for cell in by_dose]
        test = threshold_test(DOSES, outcomes, lengths > np.median(lengths), clusters)
        arms[arm] = Arm(cells=cells, test=test)
    labels = [f"{100 * dose:.0f}" for dose in DOSES]
    rows = [
        [label, *(text for arm in arms.values() for text in _figures(arm.cells[at]))]
        for at, label in enumerate(labels)
    ]
    header = [title for arm in arms for title in (f"{arm.capitalize()}: accurate %", "tax", "Z")]
    rates = [accuracy_series(arm, n, each.cells) for n, (arm, each) in enumerate(arms.items())]
    taxes = [Series(a, n, [c.tax or 0 for c in e.cells]) for n, (a, e) in enumerate(arms.items())]
    across = "Delimiters swapped, %"
    return ExperimentResult(
        DoseFindings(doses=DOSES.tolist(), arms=arms),
        [
            Table(["Swapped %", *header], rows),
            threshold_table({arm: each.test for arm, each in arms.items()}),
        ],
        {
            "dose": Plot("Accuracy by dose", rates, across, "Accuracy, %").lines_over(labels),
            "dose-tax": Plot("The tax by dose", taxes, across, "Tax, nats").lines_over(labels),
        },
    )


def _samples(
    experiment: Experiment, runner: Runner, name: str, tasks: list[Task], announced: bool
) -> list[list[Sample]]:
    """Return each dose's samples. They are decoded together, to share their prompts."""
    by_dose = [[_dosed(task, dose, announced) for task in tasks] for dose in DOSES]
    runner.check_fit(name, every := [task for own in by_dose for task in own])
    decoded = runner.decoded(name, every, experiment.stored, "announced" * announced)

    def sample(task: Task) -> Sample:
        output = task.output(name, CONSTRAINED, decoded[task.key])
        return task.judged(replace(output, output=restored(output.output)))

    return [list(map(sample, own)) for own in by_dose]


def _dosed(task: Task, dose: float, announced: bool) -> Task:
    dosed = Dosed(task.example, task.call_format.syntax, dose)
    *earlier, last = task.example.messages
    if announced:
        last = last | {"content": f"{last['content']}\n\n{dosed.announcement()}"}
    example = replace(task.example, messages=[*earlier, last])
    return replace(task, example=example, grammar=dosed.grammar(), only=CONSTRAINED)


def _figures(cell: CellScores) -> list[Entry]:
    return [rate(cell, "accuracy"), quantity(cell.tax), quantity(cell.mean_z)]
