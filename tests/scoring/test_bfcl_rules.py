"""`correct` against the leaderboard's own checker, on right and nearly right calls."""

import sys
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from feasible_mass.core.records import Call
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import load_examples
from feasible_mass.evaluate.scoring.matching import is_correct


@pytest.fixture
def official(monkeypatch):
    pytest.importorskip("bfcl_eval", reason="needs `pip install --no-deps bfcl-eval`")
    # The real module imports every model vendor's client.
    models = defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
    stand_in = SimpleNamespace(MODEL_CONFIG_MAPPING=models)
    monkeypatch.setitem(sys.modules, "bfcl_eval.constants.model_config", stand_in)
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    def check(functions, calls, answers, category):
        output = [{call.name: call.arguments} for call in calls]
        try:
            return ast_checker(functions, output, answers, Language.PYTHON, category, "m")["valid"]
        except (AttributeError, TypeError):  # it stumbles over some values of a wrong type
            return False

    return check


def near_values(value):
    yield from ("", None, str(value), [value], [])
    if isinstance(value, bool):
        yield from (not value, int(value))
    elif isinstance(value, int | float):
        yield from (value + 1, float(value), int(value))
    elif isinstance(value, str):
        yield from (
            value.upper(),
            value.replace(" ", "_") + ".",
            value + "s",
            value.replace("'", '"'),
        )
    elif isinstance(value, list) and value:
        yield from (value[::-1], value[1:], *([near, *value[1:]] for near in near_values(value[0])))
    elif isinstance(value, dict):
        yield value | {"extra": 1}
        for key in value:
            yield {other: item for other, item in value.items() if other != key}
            yield from (value | {key: near} for near in near_values(value[key]))


def near_calls(example):
    first, *rest = example.calls
    yield from (example.calls, example.calls[::-1], rest, [first, *example.calls])
    yield [Call(first.name + "x", first.arguments), *rest]
    listed = example.answers[0][first.name].items()
    alternatives = [first.arguments | {key: each} for key, values in listed for each in values]
    for arguments in (*near_values(first.arguments), *alternatives):
        if isinstance(arguments, dict):
            yield [Call(first.name, arguments), *rest]


@pytest.mark.parametrize("category", ["simple_python", "multiple", "parallel", "live_simple"])
def test_agrees_with_the_official_checker(bfcl_folder, official, category):
    path = bfcl_folder / f"BFCL_v4_{category}.json"
    verdicts, disagreements = Counter(), []
    for example, (_, record) in zip(load_examples(str(path)), read_records(path), strict=True):
        for calls in near_calls(example):
            theirs = official(record["function"], calls, example.answers, category)
            verdicts[theirs] += 1
            if is_correct(calls, example) != theirs:
                disagreements.append((example.id, theirs))
    assert min(verdicts[True], verdicts[False]) > 500
    # The one deliberate difference: its greedy pairing fails right calls in another order.
    assert set(disagreements) == ({("parallel_178", False)} if category == "parallel" else set())
