"""GGUF files, the Modelfile and the vLLM processor. With llama.cpp or Ollama on the PATH, those
programs are the truth."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from types import SimpleNamespace

import gguf
import httpx2
import pytest
import torch
from transformers import AutoModelForCausalLM

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.data.messages import assistant_turn
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.sources import find_model
from feasible_mass.export.gguf_file import check_can_write, write_gguf
from feasible_mass.export.ollama import modelfile
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.openai_chat import request_for
from feasible_mass.grammar.grammars import Grammars
from tests.builders import LIMA, OSLO, WEATHER, example, write_lines
from tests.serving.running import listening, needs
from tests.tiny import tiny_model, tiny_tokenizer

SCALED = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
SCALED |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
GRANITE = {"attention_multiplier": 0.2, "embedding_multiplier": 3.0}
GRANITE |= {"residual_multiplier": 0.5, "logits_scaling": 2.0}
DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 96}
DENSE |= {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "mamba_n_heads": 8}
ARCHITECTURES = [
    ("llama", {}),
    ("llama", {"rope_parameters": SCALED}),
    ("qwen2", {}),
    ("qwen3", {"head_dim": 16}),
    ("granite", GRANITE),
    ("granitemoehybrid", GRANITE | DENSE),
]


@needs("llama-server")
@pytest.mark.parametrize(("architecture", "settings"), ARCHITECTURES)
def test_llama_cpp_gives_the_models_tokens_and_log_p(architecture, settings, tmp_path):
    call_format = CallFormat.of(tiny_tokenizer("qwen2_5"))
    model = tiny_model(architecture, call_format.tokenizer, **settings)
    for weight in model.parameters():
        if weight.ndim == 1:  # biases and norms start out neutral, which would hide their loss
            weight.data += 0.2 * torch.randn_like(weight)
    check_can_write(model.config, call_format)
    write_gguf(model, call_format, tmp_path / "m.gguf")
    command = ["llama-server", "--model", tmp_path / "m.gguf", "--host", "127.0.0.1", "-t", 1]
    command += ["-ctk", "f32", "-ctv", "f32", "--flash-attn", "off", "--port"]
    prompt, ids = call_format.prompt(example()), call_format.prompt_ids(example())
    with listening(lambda port: [*command, port], "/health") as url:
        assert httpx2.post(f"{url}/tokenize", json={"content": prompt}).json()["tokens"] == ids
        request = {"prompt": ids, "n_predict": 1, "n_probs": 5, "temperature": 0}
        request["grammar"] = 'root ::= "a"'  # half of a character would come with no figures
        (step,) = httpx2.post(f"{url}/completion", json=request).json()["completion_probabilities"]
    expected = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1).topk(5)
    assert [each["id"] for each in step["top_logprobs"]] == expected.indices.tolist()
    found = [each["logprob"] for each in step["top_logprobs"]]
    assert found == pytest.approx(expected.values.tolist(), abs=0.01)


@needs("ollama")
def test_ollama_renders_the_trained_prompts(tmp_path):
    after = [assistant_turn([OSLO, LIMA]), *[{"role": "tool", "content": "{{ .Rain }}"}] * 2]
    system, asked = {"role": "system", "content": 'Say """hi""".'}, example().messages
    talks = [asked, [system, *asked], [*asked, *after], [*asked, assistant_turn([], "Hi"), *asked]]
    odd = WEATHER | {"function": WEATHER["function"] | {"description": 'A """ {{ x }} \\ HEAD'}}
    home = [f"HOME={tmp_path}", f"OLLAMA_MODELS={tmp_path}/models", "OLLAMA_NO_CLOUD=1"]

    def serve(port):
        return ["env", *home, f"OLLAMA_HOST=127.0.0.1:{port}", "ollama", "serve"]

    with listening(serve, "/") as url:
        for family in ("smollm2", "qwen2_5", "qwen3"):
            call_format = CallFormat.of(tiny_tokenizer(family))
            write_gguf(tiny_model("llama", call_format.tokenizer), call_format, tmp_path / "m.gguf")
            (tmp_path / "Modelfile").write_text(modelfile(call_format, [odd], "m.gguf", 4096))
            create = ["env", *home, f"OLLAMA_HOST={url}", "ollama", "create", family]
            subprocess.run(create, cwd=tmp_path, check=True, capture_output=True)
            # From 0.30, Ollama would prefer the GGUF's Jinja if the template could do less.
            shown = httpx2.post(f"{url}/api/show", json={"model": family}).json()
            assert 'eq .Role "tool"' in shown["template"] and "tools" in shown["capabilities"]
            assert ("thinking" in shown["capabilities"]) == (family == "qwen3")
            for messages in talks:
                own = replace(example(tools=[odd]), messages=messages)
                request = request_for(own, CallRules()) | {"model": family}
                request["_debug_render_only"] = True
                found = httpx2.post(f"{url}/v1/chat/completions", json=request, timeout=60).json()
                assert "error" not in found
                assert found["_debug_info"]["rendered_template"] == call_format.prompt(own)


def test_an_export_holds_both_files_with_the_merged_weights(adapter, tmp_path, run):
    run("export", adapter, "--gguf", "--out", tmp_path)
    merged = AutoModelForCausalLM.from_pretrained(tmp_path).model.layers[1].mlp.up_proj.weight
    for name, kind, error in (("f16", "F16", 1e-3), ("q8_0", "Q8_0", 1e-2)):
        tensors = {
            each.name: each for each in gguf.GGUFReader(tmp_path / f"model-{name}.gguf").tensors
        }
        own = tensors["blk.1.ffn_up.weight"]
        found = torch.tensor(gguf.dequantize(own.data, own.tensor_type))
        assert own.tensor_type.name == kind and (found - merged).norm() < error * merged.norm()
    assert (tmp_path / "Modelfile").read_text().startswith("FROM ./model-f16.gguf\n")
    run("export", adapter, "--out", tmp_path, "--overwrite")
    assert not list(tmp_path.glob("*.gguf"))


def test_llama_cpps_converter_is_used_where_there_is_one(
    adapter, tmp_path, run, refused, monkeypatch
):
    (converter := tmp_path / "convert_hf_to_gguf.py").write_text(
        "import os, sys\n_, folder, _, out, _, kind = sys.argv\n"
        "open(out, 'w').write(kind + str('model.safetensors' in os.listdir(folder)))"
    )
    converter.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    run("export", adapter, "--gguf", "Q8_0", "--out", tmp_path / "a")
    assert (tmp_path / "a/model-q8_0.gguf").read_text() == "q8_0True"
    converter.write_text("import absent_module")
    flags = ["--gguf", "--llama_cpp", tmp_path, "--out", tmp_path / "b"]
    assert "absent_module" in refused("export", adapter, *flags)


@pytest.mark.parametrize(("family", "architecture"), [("gemma", "gemma"), ("phi3", "llama")])
def test_another_architecture_or_tokenizer_is_sent_to_the_converter(family, architecture):
    call_format = CallFormat.of(tiny_tokenizer(family))
    with pytest.raises(InputError, match="--llama_cpp"):
        check_can_write(tiny_model(architecture, call_format.tokenizer).config, call_format)


def test_the_vllm_processor_masks_as_our_engine_does(adapter, tmp_path, run, monkeypatch):
    strict = WEATHER | {"function": WEATHER["function"] | {"strict": True}}
    tools, out = write_lines(tmp_path / "tools.json", [strict]), tmp_path / "out"
    command = run("export", adapter, "--tools", tools, "--out", out).out
    assert "VLLM_ENFORCE_STRICT_TOOL_CALLING=0 vllm serve" in command
    assert "--chat-template-content-format string" in command
    assert "strict" not in json.dumps(json.loads((out / "request.json").read_text())["tools"])
    module, _, name = command.split()[-1].partition(":")
    interface = "vllm.v1.worker.gpu.sample.logits_processor.interface"
    monkeypatch.setitem(sys.modules, interface, SimpleNamespace(LogitsProcessor=object))
    spec = spec_from_file_location(module, out / f"{module}.py")
    spec.loader.exec_module(loaded := module_from_spec(spec))

    source = find_model(str(adapter))
    call_format, size = load_call_format(source), source.vocab_size
    target = call_format.target_ids(example(LIMA))
    grammar = call_format.grammar(example(), CallRules())
    expected = allowed_tokens(Grammars(call_format, size).bitmask_along(grammar, target), size)
    tensors = {"all_token_ids": [[9, 9, 9, *target]] * 2, "prompt_len": [3, 3], "total_len": [3, 3]}
    held = {key: SimpleNamespace(gpu=torch.tensor(value)) for key, value in tensors.items()}
    states = SimpleNamespace(vocab_size=size, **held)
    processor = getattr(loaded, name)(SimpleNamespace(speculative_config=None), states)
    rows = SimpleNamespace(expanded_idx_mapping=torch.tensor([1, 0]))
    assert not processor.add_request(0, SimpleNamespace(structured_outputs=object()))
    for _ in range(2):  # the slot is used again
        assert processor.add_request(1, SimpleNamespace(structured_outputs=None))
        for step in range(len(target) + 1):
            states.total_len.gpu[1] = 3 + step
            ours, other = processor.apply(torch.zeros(2, size), rows).isfinite()
            assert other.all() and (step == len(target) or ours.equal(expected[step]))
        assert ours.nonzero().tolist() == [[call_format.tokenizer.eos_token_id]]
