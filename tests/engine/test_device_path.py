"""The code that a GPU takes, run on CPU."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from scipy import stats

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Quantization
from feasible_mass.data.synthetic import generate
from feasible_mass.engine import attention, choice, packed, weights
from feasible_mass.engine.choice import hashed_noise
from feasible_mass.engine.job import Continuation, Cutoff, Job, Prompt
from feasible_mass.engine.loop import Batch, decode
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.engine.sources import find_model
from feasible_mass.evaluate.task import Task
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.training.loss import in_float32
from tests.builders import OSLO, example
from tests.tiny import tiny_model, tiny_tokenizer

FORMAT = CallFormat.of(tiny_tokenizer("smollm2"))
MODEL = tiny_model("llama", FORMAT.tokenizer)
GRAMMARS = Grammars(FORMAT, MODEL.config.vocab_size)
READS = {"tolist", "item", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__"}


class OnADevice(torch.Tensor):
    """Records each operation for which the host would wait. Its results are of its kind."""

    is_cpu = False
    waits: list[str] = []  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        by_a_mask = name.endswith("etitem__") and getattr(args[1], "dtype", None) == torch.bool
        if name in READS or by_a_mask:
            cls.waits.append(name)
        return super().__torch_function__(function, types, args, kwargs)


class DeviceEngine(PackedEngine):
    def logits(self, paths):
        logits, rows = super().logits(paths)
        return logits.as_subclass(OnADevice), rows


@pytest.fixture
def paged(monkeypatch):
    monkeypatch.setattr(packed, "is_paged", lambda _: True)
    monkeypatch.setattr(choice, "_best_for", lambda _: choice.choose_in_torch)


def searching(number):
    asked = example(OSLO)
    rules, spans = CallRules("required", False), Grounding(asked, ["*"], beams=2)
    job = Task(asked, FORMAT, rules, 60, grounding=spans, is_grounded=True, only="constrained").job
    return replace(job, prompt_ids=[5 + number, 7])


def sampled(number):
    grammar = {"type": "regex", "pattern": "[a-z ]*"}
    return Job(
        prompt_ids=[5 + number, 7],
        grammar=grammar,
        max_new_tokens=4,
        stop_ids=(),
        temperature=1,
        noise_seed=number,
        cutoff=Cutoff(top_p=0.9),
    )


@pytest.mark.parametrize(("job", "reads"), [(sampled, 9), (searching, 12)])
def test_attention_calls_and_waits_do_not_grow_with_the_batch(paged, job, reads):
    def most_in_a_step(size):
        batch, counts = Batch(DeviceEngine(MODEL, size, 10**6), GRAMMARS), []
        for number in range(size):
            batch.add(job(number))
        name = "scaled_dot_product_attention"
        with patch.object(attention, name, wraps=getattr(attention, name)) as attend:
            while batch.jobs:
                attend.reset_mock()
                OnADevice.waits.clear()
                batch.step()
                counts.append((attend.call_count, len(OnADevice.waits)))
        return tuple(map(max, zip(*counts, strict=True)))

    assert most_in_a_step(1) == most_in_a_step(20) == (MODEL.config.num_hidden_layers, reads)


def test_it_decodes_as_the_cpu_does_and_uses_its_pages_again(request):
    rules = CallRules("required", True)
    jobs = [Task(each, FORMAT, rules, 12).job for each in generate("test")[:12]]
    expected = dict(decode(jobs, PackedEngine(MODEL, 2, 10**6), GRAMMARS))
    request.getfixturevalue("paged")
    for job, found in decode(jobs, engine := DeviceEngine(MODEL, 2, 10**6), GRAMMARS):
        assert found.free.token_ids == expected[job].free.token_ids
        assert found.constrained.token_ids == expected[job].constrained.token_ids
        assert found.constrained.log_p == pytest.approx(expected[job].constrained.log_p, abs=1e-3)
        assert found.reference_log_z == pytest.approx(expected[job].reference_log_z, abs=1e-3)
    assert engine._store._pool_size < 0.6 * sum(job.prompt.most_tokens for job in jobs)


@torch.inference_mode()
def test_one_long_prompt_does_not_widen_every_block(paged, monkeypatch):
    monkeypatch.setattr(attention, "MOST_GATHERED", 1000)
    prompts = [[9], [10], list(range(5, 405)), [11], [12]]
    name = "scaled_dot_product_attention"
    with patch.object(attention, name, wraps=getattr(attention, name)) as attend:
        logits, _ = PackedEngine(MODEL, 9, 9999).logits([Continuation(Prompt(p)) for p in prompts])
    assert max(c.args[1][:, 0, :, 0].numel() for c in attend.call_args_list) < 1100
    plain = tiny_model("llama", FORMAT.tokenizer)
    expected = [plain(torch.tensor([each])).logits[0, -1] for each in prompts]
    torch.testing.assert_close(logits, torch.stack(expected), atol=1e-3, rtol=0)


@torch.inference_mode()
def test_a_prompt_is_gathered_once_in_a_pass(paged):
    name = "scaled_dot_product_attention"
    with patch.object(attention, name, wraps=getattr(attention, name)) as attend:
        PackedEngine(MODEL, 9, 9999).logits([Continuation(Prompt(list(range(5, 805))))])
    gathered = sum(c.args[1][:, 0, :, 0].numel() for c in attend.call_args_list)
    assert gathered == 800 * MODEL.config.num_hidden_layers


def test_training_takes_its_logits_outside_autocast():
    """No arithmetic runs in half precision here: the head is given its input."""
    head, hidden = torch.nn.Linear(32, 50), 9 * torch.randn(1, 4, 32)
    head.forward = lambda rows: rows.new_empty(1, rows.shape[1], 50, dtype=torch.float16)
    with torch.autocast("cpu", torch.float16), in_float32(head):
        logits = head(hidden)
    expected = hidden.double() @ head.weight.double().T + head.bias
    torch.testing.assert_close(logits.double(), expected, atol=1e-4, rtol=0)


def test_the_hashed_noise_is_independent_gumbel_noise():
    seeds = [[2**200 + seed, step] for seed in range(200) for step in range(100)]
    noise = hashed_noise(seeds, logits := torch.linspace(0, 2, 300))
    assert torch.equal(noise[7:9], hashed_noise(seeds[7:9], logits))
    assert stats.kstest(noise.flatten()[::7].numpy(), "gumbel_r").pvalue > 0.01
    counts = (logits + noise).argmax(-1).bincount(minlength=300).view(10, 30).sum(-1)
    expected = len(seeds) * logits.double().softmax(-1).view(10, 30).sum(-1)
    assert stats.chisquare(counts, expected).pvalue > 0.01
    for neighbour in (noise.roll(1, 0), noise.roll(1, 1)):
        assert abs(stats.pearsonr(noise.flatten(), neighbour.flatten())[0]) < 0.005


def test_a_half_precision_model_gets_float32_logits_and_keeps_its_embeddings():
    """Only the head runs, in float32."""
    model = tiny_model("llama", FORMAT.tokenizer, tie_word_embeddings=True).to(torch.bfloat16)
    hidden, embeddings = (9 * torch.randn(4, 32)).bfloat16(), model.model.embed_tokens.weight
    weights.keep_logits_in_float32(model)
    expected = hidden.double() @ embeddings.double().T
    torch.testing.assert_close(model.lm_head(hidden).double(), expected, atol=1e-4, rtol=0)
    assert model.dtype == model.model.embed_tokens.weight.dtype == torch.bfloat16


def test_dtype_auto_is_settled_before_bitsandbytes_gets_it(tiny_folder):
    pytest.importorskip("bitsandbytes")
    source = replace(find_model(str(tiny_folder)), quantization=Quantization(4, "nf4", False))
    model = weights.load_base(source, "auto")
    assert model.config.quantization_config.bnb_4bit_compute_dtype == torch.float32


def test_running_out_of_memory_is_not_taken_for_an_unsupported_model(
    tiny_folder, refused, tmp_path
):
    full = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    with patch.object(PackedEngine, "logits", side_effect=full):
        flags = ["--model_name_or_path", tiny_folder, "--limit", 1, "--out", tmp_path / "out"]
        assert "lower --decode_batch_tokens" in refused("compare", "base", *flags)
