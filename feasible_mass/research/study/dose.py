"""Does accuracy collapse at a critical Z?

The grammar replaces a growing share (the dose) of a call's colons and commas with odd delimiters,
which lowers Z. In one arm the prompt announces them, and in the other it does not.
"""

import random
import re
from dataclasses import dataclass, replace

import numpy as np

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.files import Stored
from feasible_mass.core.records import CONSTRAINED, Example, Sample, Schema
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.scoring.cells import summarise_cell
from feasible_mass.evaluate.scoring.results import CellScores
from feasible_mass.evaluate.task import Task
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.tags import Grammar, json_value, literal, one_of, sequence
from feasible_mass.report.figures import accuracy_series
from feasible_mass.report.plot import Plot, Series
from feasible_mass.report.table import Entry, Table, quantity, rate
from feasible_mass.research.study.experiment import Experiment, ExperimentResult
from feasible_mass.research.study.threshold import ThresholdTest, threshold_table, threshold_test

DOSES = np.linspace(0, 1, 9)
_ARMS = {"unannounced": False, "announced": True}

_ODD = {":": " ~", ",": " |"}
_STRING_OR_ODD = re.compile(r'"(?:\\.|[^"\\])*"| ~| \|')


class Arm(Stored):
    cells: list[CellScores]
    test: ThresholdTest


def run(experiment: Experiment) -> ExperimentResult:
    if other := next((each for each in experiment.data.examples if len(each.calls) != 1), None):
        raise InputError(
            f"{other.source}: the reference is not exactly one call. Use single calls only."
        )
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
        {"doses": DOSES.tolist(), "arms": arms},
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
    decoded = runner.decoded(name, every, experiment.stored, "announced" if announced else "")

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


@dataclass(frozen=True)
class Dosed:
    """The grammar at one dose. A higher dose swaps a superset. Nested values are unchanged."""

    example: Example
    syntax: Syntax
    dose: float

    def grammar(self) -> Grammar:
        """Return the grammar of exactly one call."""
        return one_of(*map(self._call, self.example.schemas))

    def announcement(self) -> str:
        """Return an instruction that shows each tool's punctuation, without values."""
        calls = []
        for name in self.example.schemas:
            keys = self._schema(name).get("properties", {})
            fields = (self._lead(name, key, n == 0) + "..." for n, key in enumerate(keys))
            calls.append(self._head(name) + "".join(fields) + "}" + self.syntax.tail)
        return "\n".join(["Punctuate the call exactly like this:", *calls])

    def _call(self, name: str) -> Grammar:
        schema = self._schema(name)
        keys, required = list(schema.get("properties", {})), schema.get("required", [])

        def field(key: str, is_first: bool) -> Grammar:
            value = schema["properties"][key] | {k: schema[k] for k in schema if k == "$defs"}
            whole = sequence(literal(self._lead(name, key, is_first)), json_value(value))
            return whole if is_first or key in required else {"type": "optional", "content": whole}

        end = literal("}" + self.syntax.tail)
        last_first = next((at for at, key in enumerate(keys) if key in required), len(keys) - 1)
        bodies = [
            sequence(field(keys[at], True), *(field(key, False) for key in keys[at + 1 :]), end)
            for at in range(last_first + 1)
        ]
        if not required:
            bodies.append(end)
        return sequence(literal(self._head(name)), one_of(*bodies))

    def _schema(self, name: str) -> Schema:
        schema = simplified(self.example.schemas[name]).schema or {}
        if schema.get("type") != "object":
            raise InputError(
                f"{self.example.source}: the arguments of {name!r} are not one plain object, so "
                "their delimiters cannot be swapped. Leave that record out."
            )
        return schema

    def _head(self, name: str) -> str:
        colon, comma, second = (self._delimiter(mark, name, n) for n, mark in enumerate(":,:"))
        opening, key = self.syntax.head("").partition('"')[0], self.syntax.arguments_key
        return f'{opening}"name"{colon}{strict_json.dumps(name)}{comma}"{key}"{second}{{'

    def _lead(self, name: str, key: str, is_first: bool) -> str:
        comma = "" if is_first else self._delimiter(",", name, key)
        return comma + strict_json.dumps(key) + self._delimiter(":", name, key)

    def _delimiter(self, mark: str, *place: object) -> str:
        is_odd = random.Random(repr([self.example.id, mark, *place])).random() < self.dose
        return (_ODD[mark] if is_odd else mark) + " "


def restored(text: str) -> str:
    """Put the usual delimiters back, outside strings."""
    usual = {odd: mark for mark, odd in _ODD.items()}
    return _STRING_OR_ODD.sub(lambda found: usual.get(found[0], found[0]), text)
