import csv
import json
import shutil
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from feasible_mass.evaluate.scoring.intervals import Estimate
from feasible_mass.report.plot import Plot, Series
from feasible_mass.report.table import Number, Table, as_csv, as_latex, estimate, number
from tests.builders import OSLO, SYNTHETIC, read_lines, record, write_lines
from tests.report.traces import MARKUP

V1 = Path(__file__).parents[1] / "stored" / "v1" / "run"


def rows_of(drawn, name):
    with (drawn / "report_files" / "mine" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    paths = [folder / "report.html", *folder.glob("report_files/*/*")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_report_draws_what_the_run_drew(drawn, tmp_path, run):
    run("report", drawn / "results.json", "--out", tmp_path)
    assert contents(tmp_path) == contents(drawn) and len(contents(drawn)) > 30


def test_report_draws_what_compare_drew(tiny_folder, tmp_path, run):
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--use_cpu", "true"]
    flags += ["--max_new_tokens", 30]
    run("compare", "base", "--limit", 3, "--out", tmp_path, *flags)
    first = contents(tmp_path)
    run("report", tmp_path)
    assert contents(tmp_path) == first
    (parts,) = csv.DictReader(
        first[Path("report_files/synthetic-test/tax-by-part.csv")].decode().splitlines()
    )
    tax = json.loads((tmp_path / "results.json").read_bytes())["cells"][1]["tax"]
    assert sum(map(float, list(parts.values())[1:])) == pytest.approx(tax)


def test_the_tables_count_the_fields_and_their_causes(drawn):
    fields = [(r["Field"], r["Own choice"], r["Forced"]) for r in rows_of(drawn, "fields-2")]
    assert fields == [("unit", "0", "6"), ("city", "4", "0"), (f"'{MARKUP}", "0", "1")]
    forced = rows_of(drawn, "forced-2")[0]
    assert (forced["The model wanted"], forced["Times"]) == ('"K"', "6")
    # Of the 11 wrong outputs, 7 pay a tax and 4 tie with the right ones.
    assert float(rows_of(drawn, "routing")[1]["Tax"]) == pytest.approx((7 + 4 / 2) / 11, abs=1e-12)


def test_markup_stays_text_in_markdown(drawn):
    written = (drawn / "report_files" / "mine" / "tools-2.md").read_text(encoding="utf-8")
    table = ElementTree.fromstring(MarkdownIt().enable("table").render(written))
    assert [row[0].text for row in table.iter("tr")] == ["Tool", "weather", MARKUP]


def test_a_csv_has_no_formula_and_splits_its_intervals():
    gain = estimate(Estimate(estimate=-1.5, low=-2, high=3))
    rows = [[label, gain, Number("not estimable")] for label in ("=A1", " +1", "@x", "-1+A1")]
    written = list(csv.reader(as_csv(Table(["=Model", "Gain", "Odds"], rows)).splitlines()))
    assert written[0] == ["'=Model", "Gain", "Gain low", "Gain high", "Odds"]
    assert written[1:] == [[f"'{row[0]}", "-1.5", "-2", "3", ""] for row in rows]


def test_a_csv_keeps_the_digits_that_the_table_rounds_away(drawn):
    cell, written = (
        json.loads((drawn / "results.json").read_bytes())["cells"][2],
        rows_of(drawn, "rates")[2],
    )
    found = [float(written[f"Accurate %{end}"]) / 100 for end in ("", " low", " high")]
    assert found == pytest.approx([cell["accuracy"], *cell["accuracy_interval"]], abs=1e-15)
    assert as_csv(Table(["%"], [[number(0.3424, ".0f", 100)]])).split() == ['"%"', '"34.24"']


def test_latex_runs_nothing():
    row = as_latex(Table(["A", "B"], [["[x] \\input{a}&$_^^41|%", "1"]])).splitlines()[5]
    assert row == (
        r"{[}x{]} \textbackslash{}input\{a\}\&\$\_\textasciicircum{}\textasciicircum{}41"
        r"\textbar{}\% & 1 \\"
    )


def test_a_figure_is_well_formed_and_its_bars_are_in_proportion():
    name = "<script>\x00&"
    figure = Plot("t", [Series(name, 0, [1, 3])], "x", "y").bars_over(["a", "b"])
    svg = ElementTree.fromstring(figure)
    assert "<script>\\x00&" in [each.text for each in svg]
    low, high = (float(each.get("height")) for each in svg.findall("{*}rect")[-2:])
    assert high == pytest.approx(3 * low, rel=0.01)


def test_a_version_1_run_is_drawn(tmp_path, run):
    run("report", V1, "--out", tmp_path)
    page = unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    (verdict,) = json.loads((V1 / "results.json").read_bytes())["verdicts"]
    assert len(verdict["sentences"]) > 2 and all(each in page for each in verdict["sentences"])
    assert "holds no text for its tokens" in page
    assert (tmp_path / "report_files" / "synthetic-test" / "z-by-step.svg").exists()


def test_another_programs_tokens_are_passed_over(tmp_path, run):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    line = {"id": "a", "output": "No", "token_ids": [4], "tokens": [4], "log_p": -3.5}
    lines = write_lines(tmp_path / "p.jsonl", [line])
    run("score", "--data", data, "--predictions", lines, "--out", tmp_path / "run")
    assert read_lines(tmp_path / "run" / "samples.jsonl")[0]["tokens"] is None


def test_only_our_own_files_are_replaced(drawn, tmp_path, run, refused):
    folder = shutil.copytree(drawn, tmp_path / "run")
    mine, stale = (folder / "report_files" / "mine" / n for n in ("paper.tex", "tools-9.csv"))
    mine.touch()
    stale.touch()
    run("report", folder)
    assert mine.exists() and not stale.exists()
    (folder / "report.html").write_text("my own page")
    assert "already exists" in refused("report", folder)
    assert "already exists" in refused("report", drawn, "--out", folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("samples.jsonl", lambda text: text.partition("\n")[2], "lacks some"),
        ("samples.jsonl", lambda text: text[:-20], "samples.jsonl:240"),
        ("results.json", lambda text: text.replace('"mine"', '"../x"'), "`data` is malformed"),
        ("results.json", lambda text: text.replace('"verdicts"', '"v"'), "do not fit together"),
    ],
)
def test_a_damaged_run_gets_a_message(drawn, tmp_path, refused, name, change, message):
    path = shutil.copytree(drawn, tmp_path / "run") / name
    path.write_text(change(path.read_text(encoding="utf-8")), encoding="utf-8")
    assert message in refused("report", path.parent)
