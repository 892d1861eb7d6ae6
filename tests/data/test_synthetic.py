import json
from hashlib import sha256

import jsonschema
import pytest

from feasible_mass.data.chat import as_record
from feasible_mass.data.synthetic import SPLITS, generate
from feasible_mass.data.synthetic.tool_specs import read_specs, read_yaml


@pytest.mark.parametrize("split", SPLITS)
def test_every_reference_passes_its_schema(split):
    for example in generate(split):
        for call in example.calls:
            schema = example.schemas[call.name] | {"additionalProperties": False}
            jsonschema.Draft202012Validator(schema).validate(call.arguments)


def test_a_request_mentions_every_required_argument():
    for tool in read_specs("train_tools") + read_specs("test_tools"):
        required = tool.definition()["function"]["parameters"]["required"]
        assert all(f"{{{name}}}" in ask for ask in tool.spec["ask"] for name in required), tool.name


def test_the_test_splits_share_no_tool_and_no_phrasing_with_training():
    def offered(*splits):
        return {name for split in splits for each in generate(split) for name in each.schemas}

    def phrasings(side):
        asks = {ask for tool in read_specs(f"{side}_tools") for ask in tool.spec["ask"]}
        return asks.union(*read_yaml("phrasings")[side].values())

    assert len({each.calls[0].name for each in generate("test")}) >= 30
    assert not offered("train") & offered("test", "test-parallel", "test-auto")
    assert not phrasings("train") & phrasings("test")


def test_training_covers_every_kind_of_turn_and_value():
    examples = generate("train")
    calls = [call for example in examples for call in example.calls]
    assert {len(example.calls) for example in examples} == {0, 1, 2}
    assert {len(example.tools) for example in examples if len(example.calls) == 1} == {1, 2, 3}
    kinds = {type(value) for call in calls for value in call.arguments.values()}
    assert kinds == {str, int, float, bool, list, dict}
    assert {len(call.arguments) for call in calls if call.name == "get_forecast"} == {1, 2, 3}


def test_the_corpus_is_the_one_that_the_docs_figures_were_measured_on():
    text = json.dumps([as_record(example) for split in SPLITS for example in generate(split)])
    assert sha256(text.encode()).hexdigest()[:16] == "07575236c63af017"
    splits = (generate(f"assistant-{name}") for name in ("train", "dev", "test"))
    text = json.dumps([as_record(example) for split in splits for example in split])
    assert sha256(text.encode()).hexdigest()[:16] == "0098bf909055873c"


def test_the_assistants_splits_share_their_tools_but_no_request_and_no_text_value():
    splits = [generate(f"assistant-{name}") for name in ("train", "dev", "test")]
    assert len({json.dumps(each.tools) for split in splits for each in split}) == 1
    assert len(splits[2]) >= 150 and len(splits[2][0].tools) >= 12
    seen = []
    for split in splits:
        own = {each.messages[0]["content"] for each in split}
        for example, call in ((e, c) for e in split for c in e.calls):
            jsonschema.validate(call.arguments, schema := example.schemas[call.name])
            is_enum = {key: "enum" in each for key, each in schema["properties"].items()}
            own |= {(k, v) for k, v in call.arguments.items() if type(v) is str and not is_enum[k]}
        assert not any(own & other for other in seen) and not all(each.calls for each in split)
        seen.append(own)
