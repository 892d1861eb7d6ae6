"""Outputs made elsewhere, or an earlier run's samples, matched to their examples and judged."""

from dataclasses import fields, replace
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from feasible_mass import strict_json
from feasible_mass.data.chat import read_call
from feasible_mass.data.files import read_records
from feasible_mass.errors import InputError, located, notice, some_of
from feasible_mass.formats.syntax import Syntax
from feasible_mass.records import FREE, Json, Judgement, Output, Sample
from feasible_mass.scoring.evaluation_set import EvaluationSet
from feasible_mass.scoring.judge import judge
from feasible_mass.scoring.results import ScoredSet

_MISSING = Judgement(False, False, False, False, "no prediction")
_INTEGERS = {"type": "array", "items": {"type": "integer"}}
_LOG_Z = {"type": "array", "items": {"type": "number", "maximum": 0}}
_PREDICTION = Draft202012Validator(
    {
        "required": ["id"],
        "properties": {
            "id": {"type": ["string", "integer"]},
            "calls": {"type": "array"},
            "finish_reason": {"type": "string"},
            **{key: {"type": "string"} for key in ("output", "data", "model", "decoding")},
            **dict.fromkeys(("prompt_ids", "token_ids", "overrides", "reference_ids"), _INTEGERS),
            **dict.fromkeys(("log_z", "reference_log_z"), _LOG_Z),
        },
    }
)
_SHAPE = 'Write {"id", "calls": [{"name", "arguments"}]} or {"id", "output": "text"}.'

Cell = tuple[str, str]


def score_predictions(path: Path, sets: list[EvaluationSet], syntax: Syntax) -> list[ScoredSet]:
    homes: dict[str, list[str]] = {}
    for data in sets:
        for example in data.examples + data.set_aside:
            homes.setdefault(example.id, []).append(data.name)
    outputs: dict[Cell, dict[tuple[str, str], Output]] = {}
    records = list(read_records(path))
    spans_files = len({str(record.get("data")) for _, record in records}) > 1
    for source, record in records:
        with located(source):
            output = _read_output(record, syntax)
            place = _home(record, homes, spans_files), str(record["id"])
            cell = outputs.setdefault((output.model, output.decoding), {})
            if place in cell:
                raise InputError(f"a second prediction for {record['id']!r}. Keep one.")
            if record.get("problem") != _MISSING.problem:  # an earlier run's gap stays a gap
                cell[place] = output
    return [_score_set(data, outputs, syntax) for data in sets]


def _read_output(record: Json, syntax: Syntax) -> Output:
    if not record.keys() & {"calls", "output"}:
        raise InputError(f"the prediction has neither `calls` nor `output`. {_SHAPE}")
    record = {key: value for key, value in record.items() if value is not None}
    if error := best_match(_PREDICTION.iter_errors(record)):
        raise InputError(f"{error.json_path}: {error.message}. {_SHAPE}")
    known = {item.name: record[item.name] for item in fields(Output) if item.name in record}
    output = replace(Output("predictions", FREE, ""), **known)
    if record.get("calls"):
        written = syntax.separator.join(_written(call, syntax) for call in record["calls"])
        output = replace(output, output=written)
    return output if output.finish_reason == "length" else replace(output, finish_reason="stop")


def _written(call: object, syntax: Syntax) -> str:
    """A malformed call is the model's mistake, and is kept as an output that will not parse."""
    try:
        return syntax.write([read_call(call)])
    except InputError:
        return syntax.open_tag + strict_json.dumps(call) + syntax.close_tag


def _home(record: Json, homes: dict[str, list[str]], spans_files: bool) -> str:
    names = homes.get(str(record["id"]))
    if not names:
        raise InputError(
            f"no example has the id {record['id']!r} (the data has {some_of(list(homes))}). "
            "Pass the data that these predictions were made on."
        )
    if len(names) == 1 and not (spans_files and record.get("data")):
        return names[0]
    if record.get("data") not in names:
        raise InputError(
            f"`data` is {record.get('data')!r}, but this id is in {', '.join(names)}. "
            "Name its file there, and pass every file that the predictions cover."
        )
    return record["data"]


def _score_set(
    data: EvaluationSet, outputs: dict[Cell, dict[tuple[str, str], Output]], syntax: Syntax
) -> ScoredSet:
    samples = []
    for (model, decoding), cell in outputs.items():
        missing = []
        for example in data.examples:
            if output := cell.get((data.name, example.id)):
                judgement = judge(example, output, syntax, data.rules.tool_choice)
            else:
                output, judgement = Output(model, decoding, ""), _MISSING
                missing.append(example.id)
            samples.append(Sample(example, output, judgement))
        if missing:
            notice(
                f"{data.name}, {model} {decoding}: {len(missing)} examples have no prediction, "
                f"and count as wrong ({some_of(missing)})."
            )
    return ScoredSet(data, samples)
