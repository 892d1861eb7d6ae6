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
    do(page, "check", "#constrained")
    expect(page.locator("#step")).to_be_disabled()
    do(page, "click", "#back")
    expect(page.locator("#step")).to_be_enabled()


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
    assert fits_its_width(page)
