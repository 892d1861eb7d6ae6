"""The Berkeley Function Calling Leaderboard's single-turn files, as they are published."""

from pathlib import Path
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Json, Schema, schemas_of
from feasible_mass.data.json_records import read_records
from feasible_mass.data.messages import read_messages
from feasible_mass.data.tools import read_tools

OMITTED = ""  # among an argument's alternatives: it may be left out


def read_ground_truth(questions: Path) -> dict[str, Any]:
    """Return the answers by id, from `possible_answer/` beside the questions, if it is there."""
    path = questions.parent / "possible_answer" / questions.name
    if not path.exists():
        return {}
    return {str(record.get("id")): record.get("ground_truth") for _, record in read_records(path)}


def read_bfcl(record: Json, record_id: str, source: str, ground_truth: Json) -> Example:
    question = record["question"]
    if isinstance(question, str):
        raise InputError("this looks like ACEBench. Run `feasible-mass convert acebench` on it.")
    if not isinstance(question, list) or len(question) != 1:
        raise InputError("`question` must hold one turn. Use BFCL's single-turn categories.")
    if record_id.startswith("live_relevance"):
        raise InputError("BFCL's live_relevance has no reference calls. Use another category.")
    answers = [] if "irrelevance" in record_id else ground_truth.get(record_id)
    if answers is None:
        raise InputError(
            f"{record_id!r} has no answer. Put BFCL's answer file, under the same name, "
            "in a folder `possible_answer` beside this one."
        )
    check_answers(answers)
    tools = read_tools(record["function"])
    schemas = schemas_of(tools)
    calls = [
        Call(name, _first_choice(arguments, schemas.get(name, {})))
        for answer in answers
        for name, arguments in answer.items()
    ]
    messages = read_messages(question[0])
    return Example(record_id, messages, tools, calls, answers=answers or None, source=source)


def check_answers(answers: Any) -> None:
    def is_answer(answer: Any) -> bool:
        if not isinstance(answer, dict) or len(answer) != 1:
            return False
        (arguments,) = answer.values()
        return isinstance(arguments, dict) and all(isinstance(a, list) for a in arguments.values())

    if not isinstance(answers, list) or not all(map(is_answer, answers)):
        raise InputError("the answers must be a list of {tool: {argument: [alternatives]}}.")


def _first_choice(value: Any, schema: Schema) -> Any:
    """Return one reference: each argument's first alternative, less the optional arguments."""
    if isinstance(value, list):
        return [_first_choice(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    chosen = {}
    for key, listed in value.items():
        alternatives = listed if isinstance(listed, list) else [listed]
        given = [alternative for alternative in alternatives if alternative != OMITTED]
        if given and (OMITTED not in alternatives or key in schema.get("required", [])):
            chosen[key] = _first_choice(given[0], schema.get("properties", {}).get(key, {}))
    return chosen
