import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from feasible_mass.core.records import CONSTRAINED, FREE, Call, GroundedValue, Output, Sample
from feasible_mass.evaluate.scoring.blame import NO_FIX, TOOL_NAME, wrong_fields
from feasible_mass.evaluate.scoring.diagnosis import PARTS, tax_by_field, tax_by_part, token_taxes
from feasible_mass.evaluate.scoring.intervals import auroc_terms, mean_with_interval
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.formats.syntaxes import HERMES, LLAMA
from tests.builders import LIMA, OSLO, WEATHER, example, tool
from tests.report.traces import OVERRIDE_TAX, call, traced

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a"\\{}[]:, é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('k"{'), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.text('ab"}'), JSON), min_size=1, max_size=3), st.data())
def test_an_outline_finds_each_argument_and_survives_a_cut(arguments, data):
    syntax = data.draw(st.sampled_from([HERMES, LLAMA]))
    text = syntax.write([Call("f", each) for each in arguments])
    found = [
        {v.path[1]: json.loads(text[v.start : v.end]) for v in values if len(v.path) == 2}
        for values in syntax.outline(text).calls
    ]
    assert found == arguments
    cut = data.draw(st.integers(0, len(text)))
    assert len(syntax.outline(text[:cut]).parts) == cut


@given(st.text('{}[]",:\\ a'))
def test_any_text_has_an_outline(text):
    assert len(HERMES.outline(text).parts) == len(text)


def test_a_brace_in_the_prose_before_a_call_is_no_part_of_it():
    text = "Let x = {1, 2. " + HERMES.write([Call("f", {"a": 1})])
    found = HERMES.outline(text)
    assert [text[name.start : name.end] for name in found.names] == ['"f"']
    assert set(found.parts[: text.index("<")]) == {"opening"}


def test_each_token_pays_into_its_own_part():
    marked = (
        '<tool_call>«I»|\n{"name": "|weather«get»|", "arguments": {"|city«town»|":«=»| "Oslo«7»'
    )
    output = traced(marked + '|"}}«",»|\n</tool_call>')
    output.log_z[-1] = -0.5
    taxes = [token_taxes(output, HERMES)]
    paid = dict.fromkeys(PARTS, OVERRIDE_TAX) | {"structure": 2 * OVERRIDE_TAX, "stop": 0.5}
    assert dict(zip(PARTS, tax_by_part(taxes), strict=True)) == paid
    assert tax_by_field(taxes) == {("weather", "city"): (1, 4 * OVERRIDE_TAX)}


def blamed(marked, reference, free=None, **more):
    case, output = example(*reference, **more), traced(marked)
    sample = Sample(case, output, judge(case, output, HERMES, "required"))
    return wrong_fields(sample, free and traced(free, decoding=FREE), HERMES)


IN_CELSIUS = Call("weather", {"city": "Oslo", "unit": "°C"})


@pytest.mark.parametrize(
    ("arguments", "reference", "key", "wanted", "fix"),
    [
        ('{"city": "Oslo", "unit": "|°F«kel»|"}}', IN_CELSIUS, "unit", '"kel…', "Add the value"),
        ('{"city": "Oslo", "unit": "|°F«K"}»|"}}', IN_CELSIUS, "unit", '"K"', 'Add the value "K"'),
        ('{"city": "Oslo", "unit": "°F|"}}« or»', IN_CELSIUS, "unit", '"°F or…', "Add the value"),
        ('{"city": "Lima", "days": 2|}}«.»', LIMA, "days", "2.…", "Loosen the type"),
        ('{"city": "Lima", "days":| 2« "»|}}', LIMA, "days", '"…', "Loosen the type"),
        ('{"|city«days»|": "Rome"}}', OSLO, "city", '"days', "Reorder the fields"),
        ('{"|city«town»|": "Rome"}}', OSLO, "city", '"town', "Rename city"),
        ('{|"«}}»|city": "Rome"}}', OSLO, "city", "}", "Make city optional"),
        ('{"city": "Oslo|",«"},»| "days": 2}}', OSLO, "days", "}", NO_FIX),
        ('{"city": "|Rome«\\d»|"}}', OSLO, "city", '"\\d…', NO_FIX),
        ('{"city":| "« \'»|Rome"}}', OSLO, "city", "'…", NO_FIX),
        ('{"city": "Oslo", "unit":| "« null»|°F"}}', IN_CELSIUS, "unit", "null", "Add the value"),
        ('{"city": "Lima", "hourly": true|}}«,»', LIMA, "days", ",", "Reorder the fields"),
    ],
)
def test_an_override_in_a_field_forces_it(arguments, reference, key, wanted, fix):
    (found,) = (each for each in blamed(call(arguments), [reference]) if each.key == key)
    assert (found.forced, found.wanted) == (True, wanted) and found.fix.startswith(fix)


@pytest.mark.parametrize(
    "arguments",
    [
        '{"city": "Rome", "days": 3}}',
        '{"city": "Rome|", "«"}}»|days": 3}}',  # the value ended as the model wished
        '{"city":| "«"»|Rome", "days": 3}}',  # only the spacing
        '{"city": "Rome", "days":| 3« "»|}}',
    ],
)
def test_an_override_elsewhere_leaves_a_field_the_models_own(arguments):
    assert [(f.key, f.forced) for f in blamed(call(arguments), [LIMA])] == [("city", False)]


def test_an_extra_field_is_not_forced_by_its_value():
    (found,) = blamed(call('{"city": "Oslo", "days":| 2« "»|}}'), [OSLO])
    assert (found.key, found.forced) == ("days", False)


def test_a_wish_to_go_on_forces_out_only_what_the_free_output_holds():
    reference = [Call("weather", {"city": "Oslo", "days": 2, "margin": 1, "hourly": True})]
    begun = '{"city": "Oslo", "hourly": true'
    found = blamed(call(begun + "|}}«,»"), reference, call(begun + ', "margin": 1}}'))
    assert [(each.key, each.forced) for each in found] == [("days", False), ("margin", True)]


def test_a_forced_comma_is_the_next_fields_tax():
    output = traced(call('{"|city": "Oslo|",«"}}»| "days": 2}}'))
    taxes = tax_by_field([token_taxes(output, HERMES)])
    assert (taxes["weather", "city"][1], taxes["weather", "days"][1]) == (0, OVERRIDE_TAX)


def test_the_free_output_spells_a_wish_out():
    forced, free = (call(f'{{"city": "Oslo", "unit": "|{v}|"}}}}') for v in ("°F«kel»", "kelvin"))
    assert blamed(forced, [IN_CELSIUS], free)[0].wanted == '"kelvin"'


def test_a_nested_enum_and_a_tools_name_are_blamed():
    trip = tool("trip", {"legs": {"items": {"properties": {"by": {"enum": ["bus", "car"]}}}}})
    reference = [Call("trip", {"legs": [{"by": "bus"}]})]
    marked = call('{"legs": [{"by": "|car«coach»|"}]}}', "trip")
    (found,) = blamed(marked, reference, tools=[trip, WEATHER])
    assert found.key == "legs" and found.fix.startswith('Add the value "coach')
    (found,) = blamed(call('{"city": "Oslo"}}', "weather«go»"), reference, tools=[trip, WEATHER])
    assert (found.key, found.forced, found.wanted) == (TOOL_NAME, True, '"go…')


def test_parallel_calls_are_blamed_against_their_own_references():
    marked = call('{"city": "Lima", "days": 4}}') + "|\n|" + call('{"city": "Oslo"}}')
    assert [found.key for found in blamed(marked, [OSLO, LIMA])] == ["days"]


def test_bfcls_alternatives_decide_which_field_is_wrong():
    answers = [{"weather": {"city": ["oslo"], "days": [2, ""], "unit": ["°C"]}}]
    found = blamed(call('{"city": "OSLO", "margin": 1}}'), [OSLO], answers=answers)
    assert [each.key for each in found] == ["margin", "unit"]


@pytest.mark.parametrize("decoding", [CONSTRAINED, "guided"])
def test_a_masked_output_without_its_trace_blames_nobody(decoding):
    output = Output("m", decoding, HERMES.write([OSLO]))
    sample = Sample(example(LIMA), output, judge(example(LIMA), output, HERMES, "required"))
    assert {found.forced for found in wrong_fields(sample, None, HERMES)} == {None}


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_the_auroc_is_mann_and_whitneys(pairs):
    scores, wrong = map(np.array, zip((1, True), (2, False), *pairs, strict=True))
    expected = mannwhitneyu(scores[wrong], scores[~wrong]).statistic / wrong.sum() / (~wrong).sum()
    assert auroc_terms(scores, wrong).mean() == pytest.approx(expected)


def test_the_aurocs_interval_covers_the_truth():
    rng, wrong, truth = np.random.default_rng(0), np.arange(150) < 50, 0.76025  # Φ(1 / √2)
    draws = (auroc_terms(rng.normal(size=150) + wrong, wrong) for _ in range(400))
    found = [mean_with_interval(terms, list(map(str, range(150))), 0, 1) for terms in draws]
    assert 0.92 < np.mean([each.low < truth < each.high for each in found]) < 0.98


def test_a_name_that_the_catalogue_lacks_is_not_blamed_on_json():
    output = traced(call('{"city": "|Lima«Chr»|"}}'))
    output = replace(output, values=[GroundedValue("weather.city", "Lima", "catalog", ("Lima",))])
    sample = Sample(example(OSLO), output, judge(example(OSLO), output, HERMES, "required"))
    (found,) = wrong_fields(sample, None, HERMES)
    assert found.forced and "alias" in found.fix
