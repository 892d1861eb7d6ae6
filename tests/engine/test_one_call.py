"""A model that repeats its call is held to one in both cells, or in neither."""

import pytest
import torch

from feasible_mass.core.call_rules import CallRules
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.formats.call_format import CallFormat
from tests.builders import OSLO, example
from tests.engine.helpers import outputs
from tests.tiny import tiny_model, tiny_tokenizer

LIMIT = 150


def repeating_model(call_format):
    script = call_format.target_ids(example(*[OSLO] * 20))
    start = len(call_format.prompt_ids(example())) - 1
    model = tiny_model("llama", call_format.tokenizer)

    def follow_the_script(module, args, kwargs, output):
        steps = kwargs["position_ids"][:, kwargs["logits_to_keep"]] - start
        output.logits.scatter_(-1, torch.tensor(script)[steps].unsqueeze(-1), 100.0)

    model.register_forward_hook(follow_the_script, with_kwargs=True)
    return model


@pytest.mark.parametrize("family", ["smollm2", "qwen3", "llama3_2"])
def test_one_call_ends_both_cells_and_many_calls_cut_both(family):
    call_format = CallFormat.of(tiny_tokenizer(family))
    ((_, *one),), ((_, *many),) = (
        outputs(
            repeating_model(call_format), call_format, [example(OSLO)], rules, LIMIT, PackedEngine
        )
        for rules in (CallRules("required", False), CallRules("required", True))
    )
    call = call_format.syntax.write([OSLO])
    assert [(output.output, output.finish_reason) for output in one] == [(call, "stop")] * 2
    assert [(len(o.token_ids), o.finish_reason) for o in many] == [(LIMIT, "length")] * 2
    assert one[1].overrides == [len(one[1].token_ids) - 1]
