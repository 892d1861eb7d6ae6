"""Whether an output is valid, whether it is correct, and what kind of error it makes."""

from dataclasses import replace

from feasible_mass.core.records import Call, Example, Judgement, Output, ToolChoice, Withheld
from feasible_mass.evaluate.scoring.answers import judge_answer
from feasible_mass.evaluate.scoring.matching import mismatch
from feasible_mass.evaluate.scoring.replies import reply_problem
from feasible_mass.formats.lenient import find_calls
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.grounding.names import catalog_problem, with_ids
from feasible_mass.grammar.schema.respelling import fitted
from feasible_mass.grammar.schema.validity import Fault, first_fault

CALL_IN_A_REPLY = "a call that is not in the form asked for"
WITHHELD: dict[Withheld, str] = {
    "doubt": "the call's confidence is below the threshold",
    "invented_value": "a value is nowhere in the conversation",
    "overridden_value": "the grammar forced a value that the model did not mean",
    "not_in_catalog": "the catalogue may lack what was asked for",
    "invalid_call": "the call is not valid",
    "repeated_call": "this call has been answered already",
    "after_result": "the adapter was not trained on tools' results",
    "garbled_call": "the reply was an attempt at a call",
}


def judge(example: Example, output: Output, syntax: Syntax, tool_choice: ToolChoice) -> Judgement:
    if example.form:
        return judge_answer(example, example.form, output)
    if output.abstained:
        is_right = example.kind != "call" if example.has_reference else None
        why = WITHHELD[output.withheld or "not_in_catalog"]
        return Judgement(
            True, is_right, is_right, False, why, "abstained" if is_right is False else None
        )
    found = find_calls(output.output, example.schemas)
    tried = bool(found) or syntax.tries_to_call(output.output)
    calls, fault = _parsed(output, example, syntax, bool(found))
    if calls is not None:
        fault = _fault_in(calls, example)
        if not calls and tool_choice == "required":
            fault = Fault("no_parse", "a plain reply where a call is required")
    kind, problem = fault or (None, None)
    declines = bool(calls) and not example.match_rules.acts(calls or ())
    if not example.has_reference:
        return Judgement(fault is None, None, None, tried and not declines, problem, kind)
    if declines:
        is_right = example.kind != "call"
        kind = kind or (None if is_right else "call_count")
        return Judgement(fault is None, is_right, is_right, False, problem, kind)
    if example.kind != "call":
        example = replace(example, calls=[])
    elif output.respelled:
        example = replace(example, calls=_fitted(example.calls, example))
    difference = None if calls is None else mismatch(calls, example)
    correct = calls is not None and difference is None
    lenient = correct or (is_correct(found, example) and (bool(found) or not tried))
    is_reply = example.kind != "call" and not (tried or output.text_unknown)
    if is_reply and (flaw := reply_problem(output.output, example)):
        return Judgement(fault is None, False, False, tried, problem or flaw, kind or "bad_reply")
    if kind not in ("no_parse", "cut", "wrong_tool"):
        kind = difference or kind
    return Judgement(fault is None, correct, lenient, tried, problem, kind)


def _fault_in(calls: list[Call], example: Example) -> Fault | None:
    are_offered = all(call.name in example.schemas for call in calls)
    if are_offered and (problem := catalog_problem(calls, example)):
        return Fault("wrong_argument", problem)
    return first_fault(with_ids(calls, example), example.schemas)


def calls_of(output: Output, example: Example, syntax: Syntax) -> list[Call]:
    """Return the output's calls, with catalogues' names as they are written. Raises ValueError."""
    calls = syntax.parse(output.output, example.schemas)
    return _fitted(calls, example) if output.respelled else calls


def _fitted(calls: list[Call], example: Example) -> list[Call]:
    return [Call(c.name, fitted(c.arguments, example.schemas.get(c.name, {}))) for c in calls]


def is_correct(calls: list[Call], example: Example) -> bool:
    return mismatch(calls, example) is None


def _parsed(
    output: Output, example: Example, syntax: Syntax, holds_a_call: bool
) -> tuple[list[Call] | None, Fault | None]:
    if output.finish_reason == "length":
        return None, Fault("cut", "cut at the token limit")
    try:
        calls = calls_of(output, example, syntax)
    except ValueError as error:
        return None, Fault("no_parse", f"does not parse: {error}")
    if holds_a_call and not calls:
        return None, Fault("no_parse", CALL_IN_A_REPLY)
    return calls, None
