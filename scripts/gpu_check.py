"""Check the kernel, decoding and training on a GPU, and time the kernel and the engines.

The models are random, so nothing is downloaded. With TRITON_INTERPRET=1 the script rehearses on
CPU, at a small size and with no timing.
"""

import io
import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1]))  # for the tests' tiny random models

import torch
import xgrammar
from peft import AutoPeftModelForCausalLM
from scipy.stats import chisquare
from torch import Tensor
from transformers import AutoModelForCausalLM

from feasible_mass import cli
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import CONSTRAINED, FREE
from feasible_mass.data.load import load_examples
from feasible_mass.data.synthetic import generate
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.engines import PlainEngine, engine_factory, engine_for
from feasible_mass.engine.job import Job
from feasible_mass.engine.kernel import choose_fused
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.loop import decode
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.engine.sources import find_model
from feasible_mass.evaluate.runs.folder import read_results
from feasible_mass.evaluate.task import Task
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.tags import Grammar
from tests.tiny import save_tiny, tiny_model, tiny_tokenizer

REHEARSAL = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if REHEARSAL else "cuda"
ROWS, VOCAB, REPEATS = (2, 5000, 1) if REHEARSAL else (32, 151_936, 200)
DTYPES = (torch.float32, torch.bfloat16, torch.float16)
MODEL_DTYPES = ("float32",) if REHEARSAL else ("float32", "bfloat16", "float16")
_QWEN3_0_6B = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
_QWEN3_0_6B |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
SHAPE = {} if REHEARSAL else _QWEN3_0_6B | {"vocab_size": VOCAB, "initializer_range": 0.02}


def require(holds: object, claim: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}")
    if not holds:
        raise SystemExit(1)


def random_step(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    logits = (5 * torch.randn(ROWS, VOCAB, device=DEVICE)).to(dtype)
    words = torch.randint(-(2**31), 2**31, (ROWS, -(-VOCAB // 32)), device=DEVICE)
    return logits, words.to(torch.int32)


def exact_step(logits: Tensor, bitmask: Tensor) -> tuple[Tensor, Tensor]:
    """Return log Z and the masked logits, in float64."""
    logits = logits.double()
    masked = logits.masked_fill(~allowed_tokens(bitmask, logits.shape[-1]), -torch.inf)
    return masked.logsumexp(-1) - logits.logsumexp(-1), masked


def check_kernel(dtype: torch.dtype) -> None:
    """Check the kernel many times, since a race between its blocks would show only rarely."""
    errors, same = [], True
    for _ in range(REPEATS):
        logits, bitmask = random_step(dtype)
        log_z, constrained, free, log_total = choose_fused(logits, bitmask)
        expected, masked = exact_step(logits, bitmask)
        errors.append((log_z - expected).abs().max())
        errors.append((log_total - logits.double().logsumexp(-1)).abs().max())
        same &= bool(((constrained == masked.argmax(-1)) & (free == logits.argmax(-1))).all())
    error = torch.stack(errors).max()
    require(same and error < 1e-4, f"kernel, {dtype}: the same choices, log Z within {error:.1e}")


def microseconds(step: Callable[[], object]) -> float:
    """Return the median time of a call. Calls run back to back, so launch overhead counts."""
    times = []
    for _ in range(11):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(100):
            step()
        end.record()
        end.synchronize()
        times.append(10 * start.elapsed_time(end))
    return median(times)


def time_kernel(dtype: torch.dtype) -> None:
    logits, bitmask = random_step(dtype)

    def unfused() -> Tensor:
        total = logits.logsumexp(-1)
        xgrammar.apply_token_bitmask_inplace(logits, bitmask)
        return logits.logsumexp(-1) - total

    fused = microseconds(lambda: choose_fused(logits, bitmask))
    print(
        f"  {fused:.1f} us a step at {ROWS} x {VOCAB} (target on an H100: under 40); "
        f"xgrammar's mask and two logsumexps: {microseconds(unfused):.1f} us"
    )


def command(*argv: object) -> None:
    with redirect_stdout(io.StringIO()):
        code = cli.main([*map(str, argv), "--use_cpu", str(REHEARSAL)])
    require(code == 0, f"feasible-mass {argv[0]} ran")


@torch.no_grad()
def check_outputs(run: Path, name: str, folder: Path) -> None:
    """Check a run's outputs of one model against a forward pass with no cache, on CPU."""
    source = find_model(str(folder))
    loader = AutoPeftModelForCausalLM if source.adapter else AutoModelForCausalLM
    model = loader.from_pretrained(folder, dtype="float32").cpu()
    call_format = load_call_format(source)
    grammars, errors, regrets = Grammars(call_format, source.vocab_size), [], []
    (data,) = read_results(run).data
    examples = {e.id: e for e in load_examples(str(run / "examples" / f"{data.name}.jsonl"))}
    for sample in map(json.loads, (run / "samples.jsonl").read_bytes().splitlines()):
        if sample["model"] != name or sample["decoding"] not in (FREE, CONSTRAINED):
            continue
        tokens = sample["token_ids"]
        logits = model(torch.tensor([sample["prompt_ids"] + tokens[:-1]])).logits[0, -len(tokens) :]
        if sample["decoding"] == CONSTRAINED:
            grammar = call_format.grammar(examples[sample["id"]], data.rules)
            bitmask = grammars.bitmask_along(grammar, tokens)
            assert bitmask is not None, "the grammar rejects a constrained output"
            log_z, logits = exact_step(logits, bitmask)
            errors.append((log_z - torch.tensor(sample["log_z"])).abs())
        regrets.append(logits.amax(-1) - logits[range(len(tokens)), tokens])
    error, regret = torch.cat(errors).max(), torch.cat(regrets).max()
    require(max(error, regret) < 1e-4, f"{name}: greedy tokens, log Z within {error:.1e}")


def check_commands(folder: Path) -> None:
    model = save_tiny("qwen3", folder / "qwen3")
    flags: list[object] = ["--config", "configs/synthetic.yaml", "--model_name_or_path", model]
    flags += ["--output_dir", folder / "adapter", "--dataset_name", "synthetic:test"]
    flags += ["--max_steps", 3, "--max_length", 4096, "--per_device_train_batch_size", 2]
    flags += ["--gradient_accumulation_steps", 1, "--learning_rate", 0.02, "--logging_steps", 1]
    command("train", *flags)
    taxes = {}
    for dtype in MODEL_DTYPES:
        more = ["--limit", 4, "--max_new_tokens", 24, "--dtype", dtype, "--out", folder / dtype]
        more += ["--key_order", "schema"]
        command("compare", "base", "lora", *flags, *more)
        cells = read_results(folder / dtype).where(decoding=CONSTRAINED).cells
        base, tuned = taxes[dtype] = [cell.reference_tax or 0 for cell in cells]
        require(tuned < base, f"{dtype}: training lowers the tax, {base:.1f} to {tuned:.1f}")
        if dtype != "float32":
            require(abs(tuned / taxes["float32"][1] - 1) < 0.05, "within 5% of float32's")
    check_outputs(folder / "float32", "base", model)
    check_outputs(folder / "float32", "lora", folder / "adapter")
    check_other_training(folder, flags)
    check_tool_tokens(folder, flags)


def check_tool_tokens(folder: Path, flags: list[object]) -> None:
    """The rest of the checks have the tools in the prompt, and so have none."""
    flags = [*flags, "--dataset_name", "synthetic:assistant-dev", "--tool_prompt", "none"]
    flags += ["--tool_tokens", "--dev_size", 0, "--unserved_ratio", 0, "--scope_encoder", "none"]
    flags += ["--output_dir", folder / "specialist", "--tool_choice", "auto"]
    command("train", *flags)
    for dtype in MODEL_DTYPES:
        more = ["--data", "synthetic:assistant-test", "--limit", 4, "--max_new_tokens", 8]
        command("compare", "lora", *flags, *more, "--dtype", dtype, "--out", folder / f"s-{dtype}")
    check_outputs(folder / "s-float32", "lora", folder / "specialist")


def check_other_training(folder: Path, flags: list[object]) -> None:
    """Check the other losses and QLoRA. Their first loss should be close to cross-entropy's."""

    def first_loss(name: str) -> float:
        state = json.loads((folder / name / "trainer_state.json").read_bytes())
        return state["log_history"][0]["loss"]

    runs: dict[str, tuple[list[object], float]] = {
        "the split loss": (["--mass_weight", 1], 0.02),
        "the KL term": (["--kl_weight", 1], 0.02),
        "QLoRA": (["--load_in_4bit", "--dtype", "auto"], 0.1),
    }
    for name, (more, tolerance) in runs.items():
        command("train", *flags, *more, "--output_dir", folder / name)
        gap = abs(first_loss(name) / first_loss("adapter") - 1)
        require(gap < tolerance, f"{name}: the first loss is within {gap:.1%} of the plain one")
    more = ["--limit", 4, "--max_new_tokens", 8, "--dtype", "auto", "--key_order", "schema"]
    command("compare", "base:4bit", folder / "QLoRA", *flags, *more, "--out", folder / "4bit")
    cells = read_results(folder / "4bit").where(decoding=CONSTRAINED).cells
    base, tuned = (cell.reference_tax or 0 for cell in cells)
    require(tuned < base, f"QLoRA lowers the tax, {base:.1f} to {tuned:.1f}")


@torch.no_grad()
def check_sampling() -> None:
    call_format, prompt, draws = CallFormat.of(tiny_tokenizer("qwen3")), [11, 12, 13], 1000
    model = tiny_model("qwen3", call_format.tokenizer).to(DEVICE)
    letters = call_format.tokenizer.convert_tokens_to_ids(list("abcde"))
    logits = model(torch.tensor([prompt], device=DEVICE)).logits[0, -1, letters].double()
    grammar: Grammar = {"type": "regex", "pattern": "[a-e]"}
    job = Job(prompt_ids=prompt, grammar=grammar, max_new_tokens=1, stop_ids=(), temperature=2)
    jobs = [replace(job, noise_seed=n) for n in range(draws)]
    grammars, samples = Grammars(call_format, model.config.vocab_size), []
    new_engine = engine_factory(model)
    for size in (256, 50):
        decoded = dict(decode(jobs, new_engine(size, 2**18), grammars))
        samples.append([decoded[job].constrained.token_ids[0] for job in jobs])
    expected = (draws * (logits / 2).softmax(-1)).tolist()
    fit = chisquare(list(map(samples[0].count, letters)), expected).pvalue
    require(fit > 1e-3, f"sampling follows the tempered distribution (p = {fit:.2f})")
    require(samples[0] == samples[1], "the batch's size changes no sample")


def check_engines(dtype: torch.dtype) -> None:
    """Check the packed engine directly, since `compare` would fall back to the plain one."""
    call_format = CallFormat.of(tiny_tokenizer("qwen3"))
    model = tiny_model("qwen3", call_format.tokenizer, **SHAPE).to(DEVICE, dtype)
    grammars, rules = Grammars(call_format, model.config.vocab_size), CallRules("required", True)
    jobs = [Task(each, call_format, rules, 32).job for each in generate("test")[:ROWS]]
    taxes = []
    for kind in (PlainEngine, engine_for):
        start, engine = time.perf_counter(), kind(model, 64, 2**18)
        references = [each.reference_log_z or [] for _, each in decode(jobs, engine, grammars)]
        taxes.append(sum(map(sum, references)))
        if not REHEARSAL:
            print(f"  {type(engine).__name__}: {time.perf_counter() - start:.1f} s")
    agree = abs(taxes[1] / taxes[0] - 1) < (1e-5 if dtype == torch.float32 else 1e-2)
    require(type(engine) is PackedEngine and agree, f"{dtype}: the two engines agree")


def main() -> None:
    if not (REHEARSAL or torch.cuda.is_available()):
        raise SystemExit("error: there is no GPU. To rehearse on CPU, set TRITON_INTERPRET=1.")
    print("A rehearsal on CPU." if REHEARSAL else torch.cuda.get_device_name())
    torch.manual_seed(0)
    for dtype in DTYPES:
        check_kernel(dtype)
        if not REHEARSAL:
            time_kernel(dtype)
    for name in MODEL_DTYPES:
        check_engines(getattr(torch, name))
    check_sampling()
    with TemporaryDirectory() as folder:
        check_commands(Path(folder))


if __name__ == "__main__":
    main()
