"""Matches a file of predictions to their examples, and judges them. A missing one is wrong."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, located, notice, some_of
from feasible_mass.core.records import Example, Json, Judgement, Output, Sample
from feasible_mass.data.checks import looks_like_a_call
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.data.files import records_of
from feasible_mass.data.findings import RemarkTally, notice_findings, remark, remarks_of_a_row
from feasible_mass.data.responses import ID_KEYS, is_chunk
from feasible_mass.data.sources import find_files
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.scoring.prediction_lines import (
    FROM_RESPONSE,
    NO_PREDICTION,
    from_response,
    holds_a_response,
    names_an_example,
    read_output,
)
from feasible_mass.evaluate.scoring.results import DecodingSettings
from feasible_mass.evaluate.scoring.summary import CellName, ScoredSet
from feasible_mass.formats.openai_chat import plain_name
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import SYNTAXES, find_calls


def score_predictions(name: str, sets: list[EvaluationSet], syntax: Syntax) -> list[ScoredSet]:
    homes: dict[str, list[str]] = {}  # for each id, the data files that have it
    for data in sets:
        for example_id in data.ids:
            homes.setdefault(example_id, []).append(data.name)
    skipped = {finding.id for data in sets for finding in data.skipped} - homes.keys()
    outputs: dict[CellName, dict[tuple[str, str], Output]] = {}
    records = _lines(name, sets, tally := RemarkTally())
    examples = {(data.name, each.id): each for data in sets for each in data.examples}
    spans_files = len({str(record.get("data")) for _, record in records}) > 1
    for source, record in records:
        with located(source), remarks_of_a_row() as remarks:
            output = read_output(record, syntax)
            cell = outputs.setdefault(CellName(output.model, output.decoding), {})
            given = str(record["id"])
            if given not in homes and skipped & {given, given.rpartition("#")[0]}:
                continue
            place = _home(record, homes, spans_files), given
            if place in cell:
                raise InputError(f"a second prediction for {record['id']!r}. Keep one.")
            if (
                record.get("problem") != NO_PREDICTION
            ):  # what an earlier run lacked is still missing
                cell[place] = in_offered_names(output, examples.get(place), syntax)
        tally.add(remarks, source, given)
    notice_findings(tally.findings())
    scored = [_score_set(data, outputs, syntax) for data in sets]
    if all(record.get(FROM_RESPONSE) for _, record in records):
        return [replace(each, settings=_self_scoring(each, name, syntax)) for each in scored]
    return scored


def in_offered_names(output: Output, example: Example | None, syntax: Syntax) -> Output:
    """Undo a server's renaming of `a.b` to `a_b`. Outputs decoded locally are left alone."""
    if not example or example.form or output.token_ids:
        return output
    syntax, names = SYNTAXES.get(output.syntax or "", syntax), example.schemas.keys()
    for call in (found := find_calls(output.output)):
        meant = [name for name in names if plain_name(name) == call.name]
        if call.name not in names and len(meant) == 1:
            remark(f"a call to {call.name!r} counts as one to {meant[0]!r}", "changed")
            output = replace(output, output=_renamed(output.output, call.name, meant[0], syntax))
    if found and not _parses(output.output, syntax):
        for other in (each for each in SYNTAXES.values() if _parses(output.output, each)):
            remark(f"a call in the syntax `{other.name}`, which needs --syntax {other.name}")
    is_reply = not (found or syntax.tries_to_call(output.output))
    if is_reply and looks_like_a_call(output.output, names):
        remark(f"a call that is not in the syntax `{syntax.name}`, which counts as a plain reply")
    return output


def _renamed(text: str, served: str, offered: str, syntax: Syntax) -> str:
    if syntax.writes_json:
        served, offered = map(strict_json.dumps, (served, offered))
    for name in reversed(syntax.outline(text).names):
        if text[name.start : name.end] == served:
            text = text[: name.start] + offered + text[name.end :]
    return text


def _parses(text: str, syntax: Syntax) -> bool:
    try:
        return bool(syntax.parse(text))
    except ValueError:
        return False


def _self_scoring(scored: ScoredSet, name: str, syntax: Syntax) -> DecodingSettings:
    """Detect a log that was passed as both the references and the predictions."""
    if Path(name).expanduser().resolve() == Path(scored.data.source).expanduser().resolve():
        return DecodingSettings(self_scored="same_file")
    pairs = [(s.output.output, s.example) for s in scored.samples if s.example.has_reference]
    same = all(text == (syntax.write(example.calls) or example.text) for text, example in pairs)
    return DecodingSettings(self_scored="same_outputs" if pairs and same else None)


def _lines(name: str, sets: list[EvaluationSet], tally: RemarkTally) -> list[tuple[str, Json]]:
    """Return (file:line, record) for each line. Responses without ids are paired in order."""
    lines, anonymous = [], True
    for path in find_files(name, None).values():
        for source, record in _with_whole_streams(records_of(path)):
            is_raw = holds_a_response(record)
            anonymous &= is_raw and not names_an_example(record)
            with located(source), remarks_of_a_row() as remarks:
                lines.append((source, from_response(record) if is_raw else record))
            tally.add(remarks, source, None)
    ids = [(data.name, example_id) for data in sets for example_id in data.ids]
    if not anonymous or {str(line["id"]) for _, line in lines} & {each for _, each in ids}:
        return lines
    if len(lines) != len(ids) or any(data.skipped for data in sets):
        raise InputError(
            f"{name}: no response has an example's id, and the {len(lines)} responses cannot be "
            f'paired with the {len(ids)} examples in order. Write each as {{"id", "response"}}.'
        )
    notice(
        f"{name}: no response has an example's id, so they are paired with the examples in order."
    )
    return [
        (source, line | {"data": data, "id": example_id})
        for (source, line), (data, example_id) in zip(lines, ids, strict=True)
    ]


def _with_whole_streams(records: Iterable[tuple[str, Json]]) -> list[tuple[str, Json]]:
    """Join the lines that each hold one chunk of a stream, bare or as a `response`, by their id."""
    lines: list[tuple[str, Json]] = []
    streams: dict[str, list[Json]] = {}
    for source, record in records:
        if not is_chunk(chunk := record.get("response", record)):
            lines.append((source, record))
        elif (name := str([record.get(key) for key in ID_KEYS])) in streams:
            streams[name].append(chunk)
        else:
            streams[name] = [chunk]
            lines.append(
                (source, ({} if chunk is record else record) | {"response": streams[name]})
            )
    return lines


def _home(record: Json, homes: dict[str, list[str]], spans_files: bool) -> str:
    """Return the name of the data file that the prediction belongs to."""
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
            "Set `data` to its file's name, and pass every file that the predictions cover."
        )
    return record["data"]


def judge_missing(example: Example) -> Judgement:
    correct = False if example.has_reference else None
    return Judgement(False, correct, correct, False, NO_PREDICTION, "no_prediction")


def _score_set(
    data: EvaluationSet, outputs: dict[CellName, dict[tuple[str, str], Output]], syntax: Syntax
) -> ScoredSet:
    samples = []
    for (model, decoding), cell in outputs.items():
        missing = []
        for example in data.examples:
            if output := cell.get((data.name, example.id)):
                own = SYNTAXES.get(output.syntax or "", syntax)
                judgement = judge(example, output, own, data.rules.tool_choice)
            else:
                output, judgement = Output(model, decoding, ""), judge_missing(example)
                missing.append(example.id)
            samples.append(Sample(example, output, judgement))
        if missing:
            notice(
                f"{data.name}, {model} {decoding}: {len(missing)} examples have no prediction, "
                f"and count as wrong ({some_of(missing)})."
            )
    return ScoredSet(data, samples)
