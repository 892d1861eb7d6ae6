from dataclasses import asdict

import pytest

from feasible_mass.cli import main
from feasible_mass.core.records import CONSTRAINED, FREE, Call
from tests.builders import WEATHER, record, tool, write_lines
from tests.report.traces import MARKUP, call, traced


def lines(id_, base, tuned_free, tuned):
    cells = [("base", FREE, "I¦ cannot"), ("base", CONSTRAINED, base)]
    cells += [("tuned", FREE, tuned_free), ("tuned", CONSTRAINED, tuned)]
    return [
        {"id": id_} | asdict(traced(marked, model, decoding, "¦"))
        for model, decoding, marked in cells
    ]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """A scored run of 60. For `tuned`: 40 right, 9 rescued, 6 broken, 4 wrong, 1 of markup."""
    folder = tmp_path_factory.mktemp("drawn")
    right, forced, own = (
        call(f'{{"city": "|{city}|", "unit": "|{unit}|"}}}}').replace("|", "¦")
        for city, unit in (("Oslo", "°C"), ("Oslo", '°F«K"}»'), ("Rome", "°C"))
    )
    outputs = [(own, right, right)] * 40 + [(right, "No", right)] * 9
    outputs += [(forced, right, forced)] * 6 + [(own, own, own)] * 4
    reference = Call("weather", {"city": "Oslo", "unit": "°C"})
    records = [record(f"e{at}", reference) for at in range(len(outputs))]
    predictions = [line for at, each in enumerate(outputs) for line in lines(f"e{at}", *each)]

    odd = record(MARKUP, Call(MARKUP, {MARKUP: "a"}))
    odd["messages"][0]["content"] = MARKUP
    odd["tools"] = [WEATHER, tool(MARKUP, {MARKUP: {"enum": ["a", "b"]}})]
    written = call('{"KEY": "|b«KEY»|"}}', "KEY").replace("|", "¦").replace("KEY", MARKUP)
    predictions += lines(MARKUP, written, MARKUP, written)
    flags = ["--data", write_lines(folder / "mine.jsonl", [*records, odd])]
    flags += ["--predictions", write_lines(folder / "outputs.jsonl", predictions)]
    assert main(["score", *map(str, flags), "--out", str(folder / "run")]) == 0
    return folder / "run"
