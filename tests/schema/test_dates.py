import json
from datetime import date
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.core.records import AnswerForm, Call, Example, Output
from feasible_mass.data.checks import GrammarGapCheck
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.scoring.matching import is_correct
from feasible_mass.formats.syntaxes import HERMES
from feasible_mass.grammar.grammars import accepts
from feasible_mass.grammar.schema.validity import call_problem
from feasible_mass.training.calibration import _has_a_short_time
from tests.builders import example, tool


def booking(name, **more):
    return tool("book", {"at": {"type": "string", "format": name, **more}}, ["at"])


def verdicts(name, text):
    """Return whether the grammar takes the text, and whether it is valid."""
    schema = booking(name)["function"]["parameters"]
    is_valid = not call_problem([Call("book", {"at": text})], {"book": schema})
    return accepts(schema, json.dumps({"at": text})), is_valid


def test_a_date_is_one_of_the_calendars():
    for year, month, day in product(
        (0, 4, 1900, 2000, 2023, 2024), range(14), (0, 1, *range(28, 33))
    ):
        try:
            exists = bool(date(year, month, day))
        except ValueError:
            exists = False
        assert verdicts("date", f"{year:04}-{month:02}-{day:02}") == (exists, exists)


@given(st.datetimes(timezones=st.none() | st.timezones()))
def test_what_python_writes_is_taken(moment):
    if not (moment.utcoffset() and moment.utcoffset().seconds % 60):
        assert verdicts("date-time", moment.isoformat()) == (True, True)
        assert verdicts("time", moment.isoformat().partition("T")[2]) == (True, True)


@given(
    st.from_regex(
        r"[0-2][0-9]:[056]0(:[056]9)?(\.[0-9]{0,2})?([Zz]|[+-][02][34]:?[06]0)?", fullmatch=True
    )
)
def test_the_grammar_and_validity_agree_on_times(text):
    assert len({*verdicts("time", text), *verdicts("date-time", f"2026-01-31t{text}")}) == 1


@pytest.mark.parametrize("text", ["30 February", "20260504", "2026-W19-1", "2026-05-04\n", ""])
def test_other_spellings_are_invalid(text):
    assert verdicts("date", text) == verdicts("date-time", text) == (False, False)


@pytest.mark.parametrize(
    ("name", "given", "is_right"),
    [
        ("date-time", "2026-05-04T09:00:00.000+00:00", True),
        ("date-time", "2026-05-04T11:00:00+02:00", True),
        ("date-time", "2026-05-04T09:00:00", False),
        ("date-time", "2026-05-04T09:00:01Z", False),
        ("email", "2026-05-04T09:00:00+00:00", False),
    ],
)
def test_instants_are_compared_as_values(name, given, is_right):
    due, book = {"at": "2026-05-04T09:00:00Z"}, booking(name)
    assert (
        is_correct([Call("book", {"at": given})], example(Call("book", due), tools=[book]))
        == is_right
    )
    form = AnswerForm(book["function"]["parameters"], answer_field="at")
    answer = Example("", [], [], [], json.dumps(due), form=form)
    output = Output("", "free", json.dumps({"at": given}))
    assert judge(answer, output, HERMES, "auto").correct == is_right


@pytest.mark.parametrize(
    ("book", "gap"),
    [
        (booking("date"), ""),
        (booking("uri"), "`format: uri`"),
        (booking("date", pattern="^2"), "`format`"),
    ],
)
def test_a_format_that_the_grammar_lacks_is_listed(book, gap):
    reasons = [each.reason for each in GrammarGapCheck().findings(example(tools=[book]))]
    assert reasons == ([f"tool 'book': {gap} at #/properties/at"] if gap else [])


@pytest.mark.parametrize(
    ("text", "is_short"), [("07:30", True), ("07:30:00", False), ("07:30:00Z", False)]
)
def test_training_notes_a_short_time(text, is_short):
    assert (
        _has_a_short_time(example(Call("book", {"at": text}), tools=[booking("time")])) == is_short
    )
