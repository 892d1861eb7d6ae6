"""A model that repeats its call is held to one in both cells, or in neither."""

import pytest
import torch

from feasible_mass.decode.cells import Decoder
from feasible_mass.decode.grammars import Grammars
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import CallRules
from tests.builders import OSLO, example
from tests.tiny import tiny_model, tiny_tokenizer

LIMIT = 150


def repeating_decoder(family):
    call_format = CallFormat.of(tiny_tokenizer(family))
    script = call_format.target_ids(example(*[OSLO] * 20))
    start = len(call_format.prompt_ids(example())) - 1
    model = tiny_model("llama", call_format.tokenizer)

    def follow_the_script(module, args, kwargs, output):
        steps = kwargs["position_ids"][:, -output.logits.shape[1] :] - start
        output.logits.scatter_(-1, torch.tensor(script)[steps].unsqueeze(-1), 100.0)

    model.register_forward_hook(follow_the_script, with_kwargs=True)
    return Decoder("loop", model, call_format, Grammars(call_format, model.config.vocab_size))


@pytest.mark.parametrize("family", ["smollm2", "qwen3", "llama3_2"])
def test_one_call_ends_both_cells_and_many_calls_cut_both(family):
    decoder = repeating_decoder(family)
    ((_, *one),) = decoder.outputs([example(OSLO)], CallRules("required", False), LIMIT, 1)
    ((_, *many),) = decoder.outputs([example(OSLO)], CallRules("required", True), LIMIT, 1)
    call = decoder.call_format.syntax.write([OSLO])
    assert [(output.output, output.finish_reason) for output in one] == [(call, "stop")] * 2
    assert [(len(o.token_ids), o.finish_reason) for o in many] == [(LIMIT, "length")] * 2
    assert one[1].overrides == [len(one[1].token_ids) - 1]
