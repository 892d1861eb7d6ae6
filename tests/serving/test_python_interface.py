import json
import threading
from copy import deepcopy
from functools import partial
from math import exp

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from feasible_mass import FeasibleMassProcessor, InputError, ToolCaller
from feasible_mass.core.call_rules import CallRules
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.sources import find_model
from feasible_mass.grammar.grammars import Grammars
from tests.builders import OSLO, WEATHER, example, read_lines, record, write_lines
from tests.serving.running import eventually

ASKED = example().messages


@pytest.fixture(scope="module")
def call(adapter):
    """A tiny model is never sure of a whole call, so one is demanded."""
    return partial(ToolCaller(adapter, use_cpu=True), tool_choice="required")


@pytest.fixture(scope="module")
def model(adapter):
    return AutoPeftModelForCausalLM.from_pretrained(adapter)


@pytest.fixture(scope="module")
def tokenizer(adapter):
    return AutoTokenizer.from_pretrained(adapter, padding_side="left")


def prompts(tokenizer, *conversations):
    options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
    return tokenizer.apply_chat_template(list(conversations), tools=[WEATHER], **options)


def test_a_call_is_that_of_compares_constrained_cell(call, adapter, tmp_path, run):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    run("compare", adapter, "--data", data, "--use_cpu", "true", "--out", tmp_path / "out")
    _, sample, _ = read_lines(tmp_path / "out" / "samples.jsonl")
    reply = call(ASKED, [WEATHER])
    assert (reply.calls, reply.valid, reply.token_ids) == ([OSLO], True, sample["token_ids"])
    assert reply.z == pytest.approx([exp(each) for each in sample["log_z"]], abs=1e-4)
    assert reply.tax == pytest.approx(-sum(sample["log_z"]), abs=1e-3)
    cut = call(ASKED, [WEATHER], max_new_tokens=3)
    assert (cut.calls, cut.valid, cut.finish_reason, len(cut.z)) == ([], False, "length", 3)


def test_an_interrupted_call_spoils_no_later_one(adapter, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    call = ToolCaller(adapter, use_cpu=True, min_confidence=0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch.nn.Embedding, "forward", interrupt)
        call(ASKED, [WEATHER])
    assert call(ASKED, [WEATHER]).calls == [OSLO]


def test_assisted_decoding_gives_the_processor_the_same_reply(call, model, tokenizer, tiny_folder):
    expected, processor = call(ASKED, [WEATHER]), FeasibleMassProcessor(tokenizer, [WEATHER])
    assistant = AutoModelForCausalLM.from_pretrained(tiny_folder)
    for options in ({"prompt_lookup_num_tokens": 4}, {"assistant_model": assistant}):
        options |= {"logits_processor": [processor], "max_new_tokens": 60}
        (reply,) = processor.replies(model.generate(**prompts(tokenizer, ASKED), **options))
        assert reply.calls == [OSLO] and reply.z == pytest.approx(expected.z, abs=1e-4)


def test_tools_and_history_are_read_as_users_hold_them(call):
    def ring(hour: int):
        """Sets an alarm.

        Args:
            hour: When it rings.
        """

    assert '"name": "ring"' in call(ASKED, [ring], max_new_tokens=30).text
    tools = [deepcopy(WEATHER)]
    call(ASKED, tools, max_new_tokens=1)
    tools[0]["function"]["name"] = "renamed"
    assert '"name": "renamed"' in call(ASKED, tools, max_new_tokens=30).text

    def after(arguments):
        made = {"id": "1", "function": {"name": "weather", "arguments": arguments}}
        turns = [{"role": "assistant", "content": None, "tool_calls": [made]}]
        turns.append({"role": "tool", "tool_call_id": "1", "content": "Rain"})
        return call([*ASKED, *turns], [WEATHER], max_new_tokens=4).log_z

    assert after(json.dumps(OSLO.arguments)) == pytest.approx(after(OSLO.arguments), abs=1e-4)


@pytest.mark.parametrize(
    ("messages", "tools", "options", "message"),
    [
        (ASKED, [], {"tool_choice": "required"}, "no tools"),
        (record("a", OSLO)["messages"], [WEATHER], {}, "no result"),
        (ASKED, [{1, 2}], {}, "not JSON"),
        (ASKED, [WEATHER], {"tool_choice": "any"}, "'required' or 'auto'"),
        (ASKED, [lambda city: city], {}, "no docstring"),
        (ASKED, [WEATHER], {"max_new_tokens": 0}, "above 0"),
        ([{"role": "user", "content": "a b " * 5000}], [WEATHER], {}, "context"),
    ],
)
def test_a_bad_request_is_named(call, messages, tools, options, message):
    with pytest.raises(InputError, match=message):
        call(messages, tools, **options)


@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "temperature": 1.5, "top_k": 5}, {"num_beams": 3}]
)
def test_the_processors_z_is_a_float64_sum_over_the_raw_logits(model, tokenizer, adapter, options):
    torch.manual_seed(0)
    processor = FeasibleMassProcessor(tokenizer, [WEATHER])
    model.generate(**prompts(tokenizer, ASKED), logits_processor=[processor], max_new_tokens=2)
    batch = prompts(tokenizer, ASKED, [{"role": "user", "content": "And in Lima, for 3 days?"}])
    output = model.generate(**batch, logits_processor=[processor], max_new_tokens=60, **options)
    replies = processor.replies(output)
    assert options or (replies[0].calls, replies[0].finish_reason) == ([OSLO], "stop")

    call_format = load_call_format(find_model(str(adapter)))
    grammars = Grammars(call_format, model.config.vocab_size)
    grammar = call_format.grammar(example(), CallRules("required", False))
    for ids, real, reply in zip(*batch.values(), replies, strict=True):
        prompt = ids[real > 0].tolist()
        logits = model(torch.tensor([prompt + reply.token_ids])).logits[0, len(prompt) - 1 : -1]
        allowed = allowed_tokens(grammars.bitmask_along(grammar, reply.token_ids), logits.shape[-1])
        z = (logits.double().softmax(-1) * allowed).sum(-1)
        assert reply.z == pytest.approx(z.tolist(), abs=1e-4)
    with pytest.raises(InputError, match="did not pass"):
        processor.replies(output[:, 1:])


def test_an_idle_caller_keeps_no_thread_that_a_fork_would_lose(call):
    call(ASKED, [WEATHER], max_new_tokens=2)
    assert eventually(lambda: not any("_run" in each.name for each in threading.enumerate()))


def test_the_cache_is_sized_to_the_free_memory(adapter, model, monkeypatch):
    layers = model(torch.tensor([[5]]), use_cache=True).cache.layers
    per_token = sum(each.keys.nbytes + each.values.nbytes for each in layers)
    monkeypatch.setattr("feasible_mass.engine.hardware.free_bytes", lambda _: 300 * per_token)
    call = ToolCaller(adapter, use_cpu=True, min_confidence=0)
    assert call._model.scheduler._batch._engine._batch_tokens == 100
    assert call(ASKED, [WEATHER]).calls == [OSLO]
