from feasible_mass.core.records import Call, Output, Sample
from feasible_mass.evaluate.scoring.cells import summarise_cell
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.scoring.verdict import what_to_add
from feasible_mass.formats.syntaxes import HERMES
from tests.builders import LIMA, OSLO, WEATHER, example, tool

PING = Call("ping", {"host": "a"})


def advice(*pairs):
    samples = []
    for due, made in pairs:
        asked = example(due, tools=(WEATHER, tool("ping", {"host": {"type": "string"}})))
        output = Output("", "constrained", HERMES.write([made]))
        samples.append(Sample(asked, output, judge(asked, output, HERMES, "auto")))
    return " ".join(what_to_add(summarise_cell(samples, replies_allowed=True)))


def test_it_names_the_weakest_tools_and_the_arguments_with_most_errors():
    no_days = Call("weather", {"city": "Lima"})
    pings = [(PING, PING)] * 3 + [(PING, Call("ping", {"host": "b"}))] * 2
    assert advice(*[(LIMA, no_days)] * 5, (LIMA, LIMA), *pings) == (
        "The weakest tool is weather, right 1 of 6 times. Add training examples that give its "
        "`days` in other words, and with other values. After it: ping (3 of 5). The arguments "
        "that most need examples: weather.days (right 1 of 6 times); ping.host (right 3 of 5 "
        "times, and given wrongly 2)."
    )
    assert advice(*[(OSLO, OSLO)] * 5) == ""
