import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser import fits_its_width, opened
from tests.builders import WEATHER
from tests.report.traces import MARKUP

expect.set_options(timeout=20_000)


@pytest.fixture
def page(browser, server):
    with opened(browser, server.url) as page:
        settled(page)
        yield page


def settled(page):
    expect(page.locator("#stepping")).to_have_attribute("aria-busy", "false")


def do(page, action, *arguments):
    getattr(page, action)(*arguments)
    settled(page)


def output(page):
    return "".join(page.locator("#output .token").all_text_contents())


def test_it_opens_on_a_name_and_an_age_and_steps_both_ways(page):
    expect(page.locator("#graph text")).to_contain_text(['"name":', "string", '"age":', "integer"])
    expect(page.locator("#graph .lit")).to_have_text("start")
    expect(page.locator("#bars .sampled")).to_contain_text("{")
    expect(page.locator("#bars .forbidden").first).to_be_disabled()
    expect(page.locator("#terms")).to_contain_text("sum of −log Z")
    z = float(page.text_content("#z"))
    do(page, "click", "#step")
    first = output(page)
    assert first.startswith("{") and page.text_content("#graph .lit") != "start"
    assert 2.71828 ** -float(page.text_content("#tax")) == pytest.approx(z, rel=0.06, abs=6e-4)
    do(page, "click", "#step")
    do(page, "click", "#back")
    assert output(page) == first
    do(page, "click", "#reset")
    assert (output(page), page.text_content("#tax")) == ("", "0.00")


def test_auto_play_writes_markup_as_text(page):
    do(page, "click", "[value=ebnf]")
    do(page, "fill", "#grammar", f"root ::= {json.dumps(MARKUP[5:34])}")
    page.click("#play")
    expect(page.locator("#ending")).to_have_text("✓ Valid")
    assert output(page).startswith(MARKUP[5:34])
    expect(page.locator("#graph .lit")).to_have_text("end")
    expect(page.locator("#play")).to_have_attribute("aria-pressed", "false")
    expect(page.locator("img")).to_have_count(0)


def test_without_the_constraint_an_output_can_leave_the_grammar(page):
    do(page, "fill", "#temperature", "0")
    expect(page.locator("#bars .sampled .share").last).to_have_text("100.0%")
    do(page, "uncheck", "#constrained")
    do(page, "click", "#bars .forbidden >> nth=0")
    expect(page.locator("#ending")).to_have_text("The output has left the grammar.")


@pytest.mark.parametrize(
    "switch", [("uncheck", "#constrained"), ("select_option", "#model", "lora")]
)
def test_another_model_or_constraint_starts_afresh(page, switch):
    do(page, "click", "#step")
    assert output(page)
    do(page, *switch)
    assert (output(page), page.text_content("#tax")) == ("", "0.00")


def test_the_input_outlasts_a_reload_and_going_back(page):
    do(page, "click", "[value=regex]")
    do(page, "fill", "#grammar", "é+")
    do(page, "fill", "#temperature", "0.5")
    do(page, "select_option", "#model", "lora")
    z = page.text_content("#z")
    for leave in (page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        leave()
        settled(page)
        values = [page.input_value(f"#{name}") for name in ("grammar", "temperature", "model")]
        assert values == ["é+", "0.5", "lora"] and page.text_content("#z") == z
        assert "0.5" in page.text_content("#after-title")
    expect(page.locator("#bars .sampled")).to_contain_text(re.compile(r"\\xc3|é"))
    do(page, "click", "#step")
    assert "\ufffd" not in page.text_content("#stepping")


def test_a_server_that_stops_costs_no_results(browser, server):
    page = browser.new_page()
    page.goto(server.url)
    settled(page)
    do(page, "click", "#step")
    before = output(page), page.text_content("#tax"), page.text_content("#bars")
    page.route("**/step", lambda route: route.abort())
    do(page, "click", "#step")
    expect(page.locator("#message")).to_contain_text("does not answer")
    assert (output(page), page.text_content("#tax"), page.text_content("#bars")) == before
    page.unroute("**/step")
    do(page, "click", "#step")
    expect(page.locator("#message")).to_be_hidden()
    assert len(output(page)) > len(before[0])


@pytest.mark.parametrize(
    ("kind", "grammar", "place", "said"),
    [
        ("schema", '\n\n{"type": "string"}\n}', "message", "line 4, column 1"),
        ("schema", '{"properties": {"a": {"pattern": "("}}}', "message", "#/properties/a"),
        ("tools", '[{"name": "a"}, {"description": "b"}]', "message", "tool 2 "),
        ("tools", '[{"name": "a", "paramters": {"type": "object"}}]', "warnings", "`parameters`"),
        ("schema", '{"type": "object", "propertis": {"a": {}}}', "warnings", "`properties`"),
        ("schema", '{"type": "object", "requierd": ["a"]}', "warnings", "`required`"),
        ("schema", '{"type": "string", "format": "email"}', "gaps", "`format: email` at #"),
        ("schema", '{"properties": {"name": {}}, "required": ["nmae"]}', "warnings", "of `name`"),
        ("regex", "ab(c", "message", "at character 3"),
        ("regex", r"[(?=]\\b(?=c)", "message", "`(?=` at character 9"),
    ],
)
def test_a_mistake_is_shown_with_its_place(page, kind, grammar, place, said):
    do(page, "click", f"[value={kind}]")
    do(page, "fill", "#grammar", grammar)
    expect(page.locator(f"#{place}")).to_contain_text(said)


def test_the_adapter_has_more_mass_than_its_base(page):
    do(page, "click", "[value=tools]")
    page.fill("#prompt", "What is the weather?")
    do(page, "fill", "#grammar", json.dumps([WEATHER]))
    base = float(page.text_content("#z"))
    do(page, "select_option", "#model", "lora")
    assert float(page.text_content("#z")) > base


def test_a_bad_grammar_gets_a_message_until_it_is_mended(page):
    do(page, "fill", "#grammar", '{"type": "<b>"}')
    expect(page.locator("#message")).to_contain_text("<b>")
    expect(page.locator("#step")).to_be_disabled()
    do(page, "fill", "#grammar", "x" * 140_000)
    expect(page.locator("#message")).to_contain_text("128 KiB")
    do(page, "fill", "#grammar", '{"type": "array", "uniqueItems": true}')
    expect(page.locator("#message")).to_be_hidden()
    expect(page.locator("#gaps")).to_contain_text("uniqueItems")


def test_the_graph_pans_and_zooms(page):
    def placement():
        return [*map(float, re.findall(r"[-\d.]+", page.get_attribute("#graph > g", "transform")))]

    x, y, scale = placement()
    page.locator("#graph").hover(position={"x": 50, "y": 50})
    page.mouse.down()
    page.locator("#graph").hover(position={"x": 90, "y": 70})
    page.mouse.up()
    assert placement() == pytest.approx([x + 40, y + 20, scale])
    top = page.evaluate("scrollY")
    page.mouse.wheel(0, -100)
    page.wait_for_function(f"() => scrollY < {top}")
    page.click("#zoom-in")
    assert placement()[2] == pytest.approx(1.3 * scale)
    page.click("#fit")
    assert placement() == pytest.approx([x, y, scale])


def test_a_run_of_samples_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    do(page, "click", "[value=regex]")
    page.fill("#count", "10")
    page.fill("#length", "12")
    page.click("#sample")
    shares = ["Constraint on: 10 of 10 valid", "Constraint off: 0 of 10 valid"]
    expect(page.locator("#shares h3")).to_have_text(shares)
    expect(page.locator("#progress")).to_have_text("10 of 10 drawn")
    assert fits_its_width(page)


def test_enter_at_the_end_and_the_chosen_tab_erase_nothing(page):
    do(page, "click", "[value=regex]")
    do(page, "fill", "#grammar", "a")
    page.focus("#step")
    for _ in range(5):
        page.keyboard.press("Enter")
        settled(page)
    do(page, "click", "[value=regex]")
    expect(page.locator("#ending")).to_have_text("✓ Valid")
    assert output(page).startswith("a")


def test_on_a_phone_an_error_stands_under_its_box(page):
    page.set_viewport_size({"width": 360, "height": 700})
    do(page, "fill", "#grammar", "{")
    box, message = (page.locator(each).bounding_box() for each in ("#grammar", "#message"))
    assert 0 <= message["y"] - box["y"] - box["height"] < 30
