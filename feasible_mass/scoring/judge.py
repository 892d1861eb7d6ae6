"""Whether an output is valid, whether it is correct, and what kind of error it makes."""

from feasible_mass.core.records import Call, Example, Judgement, Output, ToolChoice
from feasible_mass.formats.lenient import find_calls
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grounding.names import catalog_problem, with_ids
from feasible_mass.schema.validity import Fault, first_fault
from feasible_mass.scoring.answers import judge_answer
from feasible_mass.scoring.matching import mismatch
from feasible_mass.scoring.replies import reply_problem

CALL_IN_A_REPLY = "a call that is not in the form asked for"
ABSTAINED = "a value's tax is over the threshold, so the catalogue may lack what was asked for"


def judge(example: Example, output: Output, syntax: Syntax, tool_choice: ToolChoice) -> Judgement:
    if example.form:
        return judge_answer(example, example.form, output)
    if output.abstained:
        is_right = example.kind != "call" if example.has_reference else None
        return Judgement(
            True, is_right, is_right, False, ABSTAINED, "abstained" if is_right is False else None
        )
    found = find_calls(output.output, example.schemas)
    tried = bool(found) or syntax.tries_to_call(output.output)
    calls, fault = _parsed(output, example, syntax, bool(found))
    if calls is not None:
        fault = _fault_in(calls, example)
        if not calls and tool_choice == "required":
            fault = Fault("no_parse", "a plain reply where a call is required")
    kind, problem = fault or (None, None)
    if not example.has_reference:
        return Judgement(fault is None, None, None, tried, problem, kind)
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


def is_correct(calls: list[Call], example: Example) -> bool:
    return mismatch(calls, example) is None


def _parsed(
    output: Output, example: Example, syntax: Syntax, holds_a_call: bool
) -> tuple[list[Call] | None, Fault | None]:
    if output.finish_reason == "length":
        return None, Fault("cut", "cut at the token limit")
    try:
        calls = syntax.parse(output.output, example.schemas)
    except ValueError as error:
        return None, Fault("no_parse", f"does not parse: {error}")
    if holds_a_call and not calls:
        return None, Fault("no_parse", CALL_IN_A_REPLY)
    return calls, None
