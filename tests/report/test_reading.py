"""The page as a reader uses it: links, the keyboard, a phone, and what its figures say."""

import shutil
import subprocess
from dataclasses import asdict
from math import exp

import pytest
from playwright.sync_api import expect

from feasible_mass.cli import main
from feasible_mass.core.records import Call
from tests.browser import fits_its_width, opened
from tests.builders import OSLO, WEATHER, read_lines, record, tool, write_lines
from tests.report.traces import MARKUP, call, traced
from tests.training.helpers import distinct_records

LONG = "organisation/" + "a_very_long_model_name" * 5


@pytest.fixture
def scored(browser, tmp_path):
    def scored(rows, lines, *flags, **options):
        data = write_lines(tmp_path / "d.jsonl", rows)
        given = write_lines(tmp_path / "p.jsonl", lines)
        files = ["--data", data, "--predictions", given, "--out", tmp_path / "o"]
        main(["score", *map(str, files), *flags])
        return opened(browser, (tmp_path / "o" / "report.html").as_uri(), **options)

    return scored


def ids(page):
    return page.locator(".example h3:visible")


def test_a_tool_name_row_opens_the_examples_that_called_it_wrongly(scored):
    offer = {"tools": [WEATHER, tool("clock", {})]}
    rows = [record("wrong", OSLO) | offer, record("right", Call("clock", {})) | offer]
    lines = [{"id": row["id"], "calls": [{"name": "clock", "arguments": {}}]} for row in rows]
    with scored(rows, lines) as page:
        page.locator("[data-table=fields] tr", has_text="(tool name)").locator("button").click()
        expect(ids(page)).to_have_text(["wrong"])
        expect(page.locator(".browser h2")).to_be_focused()
        page.go_back()
        expect(ids(page)).to_have_text(["wrong", "right"])


def test_a_large_tax_an_unknown_cause_and_bfcls_reference(scored):
    answers = [{"weather": {"city": ["Oslo", "OSL"], "days": ["", 1]}}]
    line = {
        "id": "a",
        "decoding": "constrained",
        "log_z": [-105.31],
        "calls": [{"name": "weather", "arguments": {"city": "Rome"}}],
    }
    with scored([record("a", OSLO) | {"answers": answers}], [line]) as page:
        expect(page.locator(".example")).to_contain_text("tax 105.31")
        expect(page.locator(".example")).to_contain_text(
            'weather(city="Oslo" or "OSL", days=1 or left out)'
        )
        expect(page.locator("[data-table=forced]")).to_contain_text("Not known")
        page.locator(".example .token").hover()
        expect(page.locator("#tip")).to_contain_text("tax 105.31")


def test_a_failed_gate_leads_and_long_names_fit_a_phone(scored):
    right = call('{"city": "Oslo"}}')
    cells = [(model, decoding) for model in ("base", LONG) for decoding in ("free", "constrained")]
    lines = [{"id": "a"} | asdict(traced(right.replace("Oslo", "Rome"), *cell)) for cell in cells]
    options = {"viewport": {"width": 360, "height": 700}}
    with scored([record("a", OSLO)], lines, "--min_accuracy", "50%", **options) as page:
        expect(page.locator("main > :first-child h2")).to_have_text("The gate FAILS")
        overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            assert fits_its_width(page) and not page.eval_on_selector_all(".card", overflowing)
            assert width > 360 or not page.eval_on_selector_all(".scroll", overflowing)


def test_the_page_says_what_its_figures_are(browser, drawn):
    with opened(browser, (drawn / "report.html").as_uri()) as page:
        for words in (
            "Min Z is the median",
            "whiskers are 95% intervals",
            "the last, which is in log-odds",
        ):
            expect(page.locator("main")).to_contain_text(words)


def test_search_links_reload_and_focus(browser, drawn):
    with opened(browser, (drawn / "report.html").as_uri()) as page:
        page.fill("[name=search]", "°F")  # only in outputs
        page.focus("[name=next]")
        expect(page.locator(".browser [role=status]")).to_have_text("1\N{EN DASH}5 of 6")
        page.keyboard.press("Enter")
        expect(ids(page)).to_have_text(["e54"])
        expect(page.locator("[name=previous]")).to_be_focused()
        page.reload()
        expect(ids(page)).to_have_text(["e54"])
        assert page.input_value("[name=search]") == "°F"
        page.fill("[name=search]", "onerror")
        ids(page).get_by_text(MARKUP).click()
        page.reload()
        expect(page.locator("[name=all]")).to_be_visible()
        expect(ids(page)).to_have_text([MARKUP])
        page.go_back()
        expect(page.locator("[name=search]")).to_have_value("onerror")


def test_a_sampled_run_on_two_files_marks_the_tokens_that_were_taken(
    browser, on_adapter, tmp_path, run
):
    files = [write_lines(tmp_path / f"{n}.jsonl", distinct_records(1, n)) for n in (1, 2)]
    flags = ["--temperature", 1.5, "--max_new_tokens", 40, "--out", tmp_path / "o"]
    run("compare", "lora", *on_adapter, "--data", *files, *flags)
    sample = read_lines(tmp_path / "o" / "samples.jsonl")[3]
    assert sample["tokens"] != sample["top_tokens"][::5]
    with opened(browser, (tmp_path / "o" / "report.html").as_uri()) as page:
        page.locator("nav button").last.click()
        page.reload()
        expect(ids(page)).to_have_text(["r2"])
        page.locator(".example:visible .output").first.focus()
        for log_p in sample["log_p"]:
            shown = page.text_content("#tip .taken span:nth-of-type(2)").strip("<%")
            assert float(shown) == pytest.approx(100 * exp(log_p), rel=0.06, abs=0.11)
            page.keyboard.press("ArrowRight")
        page.go_back()
        expect(ids(page)).to_have_text(["r1"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is absent")
def test_every_table_compiles_in_latex(drawn, tmp_path):
    tables = [path.read_text(encoding="utf-8") for path in drawn.glob("report_files/*/*.tex")]
    preamble = r"\documentclass{article}\usepackage{booktabs}\usepackage[T1]{fontenc}"
    document = "\n".join([preamble, r"\begin{document}", *tables, r"\end{document}"])
    (tmp_path / "all.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert len(tables) > 8 and done.returncode == 0, done.stdout[-800:]
