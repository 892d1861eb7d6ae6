from itertools import product
from types import SimpleNamespace

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Call, Example
from feasible_mass.engine import output_history
from feasible_mass.engine.output_history import OutputHistory
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from tests.builders import WEATHER, tool
from tests.tiny import tiny_tokenizer

FORMAT = CallFormat.of(tiny_tokenizer("smollm2"))
GRAMMARS = Grammars(FORMAT, len(FORMAT.tokenizer))


def asked(city):
    messages = [{"role": "user", "content": f"Weather in {city} today"}]
    return Example("", messages, [WEATHER], [Call("weather", {"city": city, "days": 1})])


def guess_after(known, example, text, jobs=1):
    tokens = FORMAT.target_ids(example)
    taken = next(tokens[:n] for n in range(len(tokens)) if FORMAT.text(tokens[:n]).endswith(text))
    matcher = GRAMMARS.matcher(FORMAT.grammar(example, CallRules()))
    assert all(map(matcher.accept_token, taken))
    job = SimpleNamespace(prompt_ids=FORMAT.prompt_ids(example), stop_ids=FORMAT.stop_ids)
    guess = known.guess(SimpleNamespace(job=job, matcher=matcher, token_ids=taken), jobs)
    assert matcher.accept_token(tokens[len(taken)])
    return guess and FORMAT.text(guess)


def test_a_new_value_is_copied_to_its_end_and_the_usual_keys_follow():
    known = OutputHistory(GRAMMARS)
    assert guess_after(known, asked("Zyxwq"), '"Z') is None
    for city in ("Qwerz", "Xqzv", "Jzzkq", "Vqxz") * 4:
        known.learn(FORMAT.prompt_ids(asked(city)), FORMAT.target_ids(asked(city)))
    assert guess_after(known, asked("Zyxwq"), '"Z') == 'yxwq", "days": 1}}\n</tool_call>'


def test_the_words_of_a_new_request_give_its_tool_and_where_its_value_begins(monkeypatch):
    wordings = {"jolt": "Has it shaken in {} now", "xray": "Scan me at {} please"}
    tools = [tool(name, {"city": {"type": "string"}}) for name in wordings]

    monkeypatch.setattr(output_history, "_REQUEST_TOKENS", 40)  # as if the tools were learned

    def example(name, city):
        messages = [{"role": "user", "content": wordings[name].format(city)}]
        return Example("", messages, tools, [Call(name, {"city": city})])

    known = OutputHistory(GRAMMARS)
    for city, name in product(("Qwerz", "Xqzv", "Jzzkq", "Vqxz") * 4, ("jolt", "jolt", "xray")):
        known.learn(FORMAT.prompt_ids(each := example(name, city)), FORMAT.target_ids(each))
    for new in (example(name, "Zyxwq") for name in wordings):
        assert guess_after(known, new, "") == FORMAT.text(FORMAT.target_ids(new))


def test_the_history_is_bounded(monkeypatch):
    monkeypatch.setattr(output_history, "MOST_CONTEXTS", 50)
    known = OutputHistory(GRAMMARS)
    for token in range(5, 500):
        known.learn([1], [token, token + 1, 4])
    assert len(known._counts) == 50
    assert max(map(len, known._counts.values())) == output_history.MOST_SYMBOLS
