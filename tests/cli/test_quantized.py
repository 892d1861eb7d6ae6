"""Bases in 4 and 8 bits, and the GPU recipes, on tiny random models with their real templates."""

import json

import pytest
import torch
from peft import PeftModel
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from feasible_mass import ToolCaller
from feasible_mass.engine import weights as engine_weights
from feasible_mass.engine.loop import Batch
from tests.builders import WEATHER, example, read_lines
from tests.tiny import save_tiny
from tests.training.helpers import logged, training_flags


class Dtypes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.seen.add(getattr(result, "dtype", None))
        return result


@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantised_base_is_trained_and_set_beside_the_full_one(bits, tiny_folder, tmp_path, run):
    folder, out = tmp_path / "adapter", tmp_path / "out"
    flags = [*training_flags(tiny_folder, tmp_path, rows=4), "--max_new_tokens", 6]
    run("train", *flags, f"--load_in_{bits}bit", "--max_steps", 3, "--learning_rate", 0.02)
    names = ["base", f"base:{bits}bit", "lora", "lora:full"]
    printed = run("compare", *names, *flags, "--data", tmp_path / "data.jsonl", "--out", out).out
    assert f"base:{bits}bit in {bits} bits, lora in {bits} bits." in printed
    assert printed.count("Neither is tuned") == 1
    cells = json.loads((out / "results.json").read_text())["cells"]
    base, quantised, lora, lora_on_full = (
        c["reference_tax"] for c in cells if c["decoding"] == "constrained"
    )
    assert lora < quantised != base and lora != lora_on_full

    settings = {f"load_in_{bits}bit": True, "bnb_4bit_quant_type": "nf4"}
    plain = AutoModelForCausalLM.from_pretrained(
        tiny_folder, quantization_config=BitsAndBytesConfig(**settings), device_map="cpu"
    )
    plain = PeftModel.from_pretrained(plain.dequantize(torch.float32), folder)
    for sample in read_lines(out / "samples.jsonl"):
        if (sample["model"], sample["decoding"]) == ("lora", "free"):
            ids = plain.generate(torch.tensor([sample["prompt_ids"]]), max_new_tokens=6)
            assert ids[0].tolist() == sample["prompt_ids"] + sample["token_ids"]

    run("export", folder, "--merge", "--out", tmp_path / "merged")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(merged(ids).logits, plain(ids).logits, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("bits", [4, 8])
def test_no_half_precision_switches_itself_on(bits, tiny_folder, tmp_path, run, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    flags = training_flags(tiny_folder, tmp_path, rows=2)
    run("train", *flags, f"--load_in_{bits}bit", "--max_steps", 1)
    call = ToolCaller(tmp_path / "adapter", use_cpu=True)
    dtypes = Dtypes()

    def watched(*arguments, step=Batch._run):
        with dtypes:  # in the decoder's own thread
            return step(*arguments)

    monkeypatch.setattr(Batch, "_run", watched)
    call([{"role": "user", "content": "Hi"}], [WEATHER], max_new_tokens=8)
    assert torch.float32 in dtypes.seen and not dtypes.seen & {torch.float16, torch.bfloat16}


@pytest.mark.parametrize(
    ("recipe", "family"), [("qwen3-0.6b", "qwen3"), ("qwen3-4b-qlora", "qwen3_instruct_2507")]
)
def test_a_gpu_recipe_runs_in_miniature(recipe, family, tmp_path, run):
    flags = training_flags(save_tiny(family, tmp_path / "base"), tmp_path, rows=8)
    flags += ["--config", f"configs/{recipe}.yaml", "--dtype", "float32", "--dev_size", 2]
    run("train", *flags)
    assert len(logged(tmp_path / "adapter", "eval_tax")) == 2
    printed = run(
        "compare",
        "base",
        "lora",
        *flags,
        "--limit",
        2,
        "--max_new_tokens",
        4,
        "--out",
        tmp_path / "out",
    ).out
    assert ("base in 4 bits" in printed) == ("qlora" in recipe)
    prompt = AutoTokenizer.from_pretrained(tmp_path / "adapter").apply_chat_template(
        example().messages, tools=[WEATHER], add_generation_prompt=True, tokenize=False
    )
    assert prompt.endswith("<think>\n\n</think>\n\n" if family == "qwen3" else "assistant\n")


def test_what_cannot_be_quantised_is_refused(tiny_folder, tmp_path, refused, monkeypatch):
    flags = training_flags(tiny_folder, tmp_path, rows=2)
    assert "Keep one" in refused("train", *flags, "--load_in_4bit", "--load_in_8bit")
    assert ":4bit, :8bit or :full" in refused("compare", "base:3bit", *flags)
    monkeypatch.setattr(engine_weights, "find_spec", lambda name: None)
    assert "pip install" in refused("train", *flags, "--load_in_4bit")
    assert "pip install" in refused("compare", "base:8bit", *flags)
