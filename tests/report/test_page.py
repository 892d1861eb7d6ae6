import re

import pytest
from playwright.sync_api import expect

from tests.browser import fits_its_width, opened
from tests.builders import OSLO, record, write_lines
from tests.report.test_files import V1
from tests.report.traces import MARKUP


@pytest.fixture
def page(browser, drawn):
    with opened(browser, (drawn / "report.html").as_uri()) as page:
        yield page


def expect_count(page, count):
    expect(page.locator(".browser [role=status]")).to_have_text(re.compile(f" of {count}$"))


def test_the_top_holds_the_verdict_and_the_four_cells(page):
    expect(page.locator(".lead h2")).to_contain_text("tuned")
    expect(page.locator(".square b")).to_have_text(["0.0%", "15.0%", "76.7%", "81.7%"])
    expect(page.locator("figure svg")).to_have_count(4)


def test_the_filters_and_the_pages(page):
    expect_count(page, 60)
    for name, label, count in [
        ("effect", "rescued it", 9),
        ("effect", "broke it", 6),
        ("error", "wrong argument", 11),
        ("error", "right", 49),
        ("tool", "weather", 59),
    ]:
        page.select_option(f"[name={name}]", label=label)
        expect_count(page, count)
        page.select_option(f"[name={name}]", index=0)
    page.select_option("[name=error]", label="wrong argument")
    page.select_option("[name=cell]", label="base, constrained")
    expect_count(page, 51)
    page.select_option("[name=order]", "tax")
    page.click("[name=next]")  # from the second chunk
    expect(page.locator(".example h3")).to_have_text(["e54", MARKUP, "e0", "e1", "e2"])
    page.fill("[name=search]", "no such words")
    expect(page.locator(".example")).to_have_count(0)


def test_pointer_and_keyboard_show_the_likeliest_tokens(page):
    page.select_option("[name=effect]", "broken")
    expect_count(page, 6)
    output, tip = page.locator(".example .output").nth(3), page.locator("#tip")
    overridden = output.locator(".override")
    assert "0.865" in overridden.get_attribute("style")  # 1 − Z
    overridden.hover()
    expect(tip).to_contain_text("Z = 0.135")
    expect(tip.locator(".forbidden")).to_have_text('K"}80.0%✕ forbidden')
    expect(tip.locator(".taken")).to_have_text("°F10.0%● taken")
    page.mouse.move(0, 0)
    expect(tip).to_be_hidden()

    page.locator(".example .output").nth(2).focus()
    for key in ["Tab", "End", *["ArrowLeft"] * 4]:
        page.keyboard.press(key)
    expect(tip.locator(".forbidden")).to_contain_text('K"}')
    page.keyboard.press("Escape")
    expect(tip).to_be_hidden()


def test_a_ranking_sorts_and_leads_to_its_examples(page):
    tools = page.locator("[data-table=tools]")
    expect(tools.locator("td button")).to_have_text(["weather", MARKUP])
    tools.get_by_role("button", name="Tax").click()
    expect(tools.locator("td button")).to_have_text([MARKUP, "weather"])
    tools.locator("td button").first.click()
    expect(page.locator(".example h3")).to_have_text([MARKUP])
    expect(page.locator(".example .output").nth(2)).to_contain_text(MARKUP)
    page.locator(".example .override").last.hover()
    expect(page.locator("#tip .forbidden")).to_contain_text("<img␣src=x")
    expect(page.locator("img")).to_have_count(0)

    page.locator(".rankings .switch button").first.click()
    expect(page.locator("[data-table=fields] tbody tr").first).to_contain_text("city44")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_needs_no_sideways_scrolling(browser, drawn, scheme):
    options = {"viewport": {"width": 360, "height": 700}, "color_scheme": scheme}
    with opened(browser, (drawn / "report.html").as_uri(), **options) as page:
        expect_count(page, 60)
        assert fits_its_width(page)


def test_a_version_1_run_shows_its_z(browser, tmp_path, run):
    run("report", V1, "--out", tmp_path)
    with opened(browser, (tmp_path / "report.html").as_uri()) as page:
        page.locator(".example .token").first.hover()
        expect(page.locator("#tip")).to_contain_text("Step 1: Z = ")


def test_bare_predictions_on_two_files_and_a_models_odd_name(browser, tmp_path, run):
    files = [write_lines(tmp_path / f"{name}.jsonl", [record(name, OSLO)]) for name in "ab"]
    lines = [{"id": name, "model": MARKUP, "output": name, "log_z": [-1]} for name in "ab"]
    predictions = write_lines(tmp_path / "p.jsonl", lines)
    run("score", "--data", *files, "--predictions", predictions, "--out", tmp_path / "run")
    with opened(browser, (tmp_path / "run" / "report.html").as_uri()) as page:
        page.locator("nav button").last.click()
        expect(page.locator(".example h3:visible")).to_have_text(["b"])
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator("img")).to_have_count(0)


@pytest.mark.parametrize("width", [660, 800, 1100, 1500])
def test_the_gains_table_is_whole(browser, drawn, width):
    with opened(
        browser, (drawn / "report.html").as_uri(), viewport={"width": width, "height": 800}
    ) as page:
        assert page.locator(".gains .scroll").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_a_free_cell_has_wrong_fields_too(page):
    page.select_option("[name=cell]", label="tuned, free")
    page.select_option("[name=field]", label="weather: city")
    expect_count(page, 4)
