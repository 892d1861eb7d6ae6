import pytest

from feasible_mass.core.records import Output
from feasible_mass.data.answer_forms import NUMBER, read_form
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.formats.syntaxes import HERMES
from tests.builders import ANSWER_SCHEMA, example

JSON = {"json_schema": ANSWER_SCHEMA, "answer_field": "answer"}, '{"why": "x", "answer": 1200}'
LAST_NUMBER = {"answer_pattern": NUMBER.pattern}, "3 * 400 = 1200"
LABEL = {"regex": "yes|no"}, "yes"
NESTED = {"json_schema": {"type": "object"}, "answer_field": "a.1"}, '{"a": [0, "b"]}'
SUM = {"ebnf": 'root ::= [0-9]+ ("+" [0-9]+)* "=" [0-9]+', "answer_pattern": "=(.*)"}, "1+2=3"


@pytest.mark.parametrize(
    ("task", "text", "valid", "correct", "lenient", "kind"),
    [
        (JSON, '{"answer": 1200.0, "why": "other"}\n', True, True, True, None),
        (JSON, '{"why": "1200", "answer": 12}', True, False, False, "wrong_answer"),
        (JSON, '{"why": "", "answer": "1200"}', False, False, True, "no_parse"),
        (JSON, 'Sure:\n```json\n{"answer": 1200}\n```\nStep 2', False, False, True, "no_parse"),
        (JSON, '{"answer": 20, "why": "a\nb is 1200"}', False, False, False, "no_parse"),
        (JSON, '{"answer": $1,200, "why": "a\nb is 2', False, False, True, "no_parse"),
        (JSON, '{"why": "2", "answer": "1200 dollars"}', False, False, True, "no_parse"),
        (JSON, "It costs $1,200.", False, False, True, "no_parse"),
        (LAST_NUMBER, "So 1500-300 is $1,200.00.", True, True, True, None),
        (LAST_NUMBER, "1500-1200", True, True, True, None),
        (LAST_NUMBER, "It is -1200", True, False, False, "wrong_answer"),
        (LAST_NUMBER, "No idea", True, False, False, "wrong_answer"),
        (LABEL, "yes", True, True, True, None),
        (LABEL, "no", True, False, False, "wrong_answer"),
        (LABEL, "yes!", False, False, False, "no_parse"),
        (NESTED, '{"a": [7, "b"]}', True, True, True, None),
        (NESTED, '{"a": "bb"}', True, False, False, "wrong_answer"),
        (SUM, "2+1=3", True, True, True, None),
        (SUM, "2 + 1 = 3", False, True, True, "no_parse"),
    ],
)
def test_an_answer_is_judged_by_its_form(task, text, valid, correct, lenient, kind):
    case = example(tools=[], text=task[1], form=read_form(task[0]))
    found = judge(case, Output("m", "free", text), HERMES, "required")
    assert (found.valid, found.correct, found.lenient_correct) == (valid, correct, lenient)
    assert found.error_kind == kind


def test_an_answer_that_is_cut_is_wrong():
    case = example(tools=[], text="1200", form=read_form(LAST_NUMBER[0]))
    found = judge(case, Output("m", "free", "1200", "length"), HERMES, "required")
    assert (found.accurate, found.error_kind) == (False, "cut")
