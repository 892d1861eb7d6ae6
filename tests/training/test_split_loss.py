"""The choice and mass terms through the `train` command, with references and without."""

from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from feasible_mass.data.load import Loader
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.sources import find_model
from feasible_mass.training import trainer
from feasible_mass.training.trainer import TargetTrainer
from tests.builders import LIMA, OSLO, read_lines, record, write_lines
from tests.tiny import DENSE_GRANITE_4, tiny_model, tiny_tokenizer
from tests.training.helpers import distinct_records, logged, training_flags, weights

MIXED = [*distinct_records(2), record("two", OSLO, LIMA), record("none", text="I cannot say.")]


@pytest.fixture
def flags(tiny_folder, tmp_path):
    """Each step takes all four rows."""
    flags = [*training_flags(tiny_folder, tmp_path, rows=4), "--max_new_tokens", 24]
    flags += ["--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 2]
    return [*flags, "--logging_steps", 1, "--warmup_steps", 0]


@pytest.fixture
def train(flags, tmp_path, run):
    def train(name, *more):
        steps = ["--max_steps", 2, "--optim", "sgd", "--learning_rate", 0.3, "--max_grad_norm", 0]
        run("train", *flags, *steps, *more, "--output_dir", tmp_path / name)
        return tmp_path / name

    return train


@pytest.fixture
def constrained(flags, tmp_path, run):
    def constrained(model, *more):
        out = ["--data", tmp_path / "data.jsonl", "--out", tmp_path / "out", "--overwrite"]
        run("compare", model, *flags, *out, *more)
        samples = read_lines(tmp_path / "out" / "samples.jsonl")
        return [sample for sample in samples if sample["decoding"] == "constrained"]

    return constrained


def per_token(samples, key):
    steps = [log_z for sample in samples for log_z in sample[key]]
    return -sum(steps) / len(steps)


@pytest.mark.parametrize("tool_choice", ["required", "auto"])
def test_at_one_and_one_it_is_cross_entropy(train, tmp_path, tool_choice):
    write_lines(tmp_path / "data.jsonl", MIXED)
    plain, split = train("plain"), train("split", "--mass_weight", 1, "--tool_choice", tool_choice)
    torch.testing.assert_close(weights(split), weights(plain))
    choice, mass = logged(split, "choice_loss"), logged(split, "mass_loss")
    assert {n: choice[n] + mass[n] for n in mass} == pytest.approx(logged(plain, "loss"), rel=1e-4)
    assert min(*choice.values(), *mass.values()) > 0.1


def test_the_update_is_linear_in_the_weights(train):
    """After one step, since B starts at 0."""

    def update(choice, mass):
        given = ["--choice_weight", choice, "--mass_weight", mass, "--max_steps", 1]
        found = weights(train(f"{choice}-{mass}", *given))
        return torch.cat([found[key].flatten() for key in found if "lora_B" in key])

    choice, mass = update(1, 0), update(0, 1)
    torch.testing.assert_close(update(0.5, 3), 0.5 * choice + 3 * mass)
    assert torch.cosine_similarity(choice, mass, dim=0) < 0.9


@pytest.mark.parametrize("parallel", ["true", "false"])
def test_the_mass_term_is_the_reference_tax_that_compare_measures(train, constrained, parallel):
    rules = ["--parallel_tool_calls", parallel]
    folder = train("mass", "--choice_weight", 0, *rules)
    tax = per_token(constrained("base", *rules, "--key_order", "schema"), "reference_log_z")
    assert logged(folder, "mass_loss")[1] == pytest.approx(tax, rel=1e-5)
    assert logged(folder, "loss")[1] == pytest.approx(tax, rel=1e-4)


@pytest.mark.parametrize(
    "mode",
    [["--mass_weight", 2], ["--label_free"], ["--kl_weight", 2], ["--self_distillation", 0.5]],
)
def test_a_padded_batch_gives_what_its_rows_do(train, monkeypatch, mode):
    """A GPU takes that path."""
    expected = weights(train("rows", *mode))
    monkeypatch.setattr(TargetTrainer, "_runs_unpadded", False)
    with patch.object(trainer, "padded_logits", wraps=trainer.padded_logits) as padded:
        torch.testing.assert_close(weights(train("padded", *mode)), expected)
    assert padded.called


def test_a_reference_that_the_settings_forbid_is_named(flags, tmp_path, run):
    write_lines(tmp_path / "data.jsonl", MIXED)
    said = run("check", *flags, "--mass_weight", 2, "--parallel_tool_calls", "false").out
    assert "data.jsonl:3: `parallel_tool_calls`" in said and "data.jsonl:4: a plain reply" in said
    assert "mass term" in said
    assert "mass term" not in run("check", *flags, "--mass_weight", 2, "--tool_choice", "auto").out


def test_label_free_follows_the_models_own_output_and_reads_no_reference(
    train, constrained, tmp_path, refused, flags
):
    folder = train("with", "--label_free")
    tax = per_token(constrained("base"), "log_z")
    assert logged(folder, "mass_loss")[1] == pytest.approx(tax, rel=1e-5)
    drift = logged(folder, "choice_loss")
    assert drift[1] == pytest.approx(0, abs=1e-6) and drift[2] > 1e-3

    after_one_step = per_token(constrained(train("one", "--label_free", "--max_steps", 1)), "log_z")
    assert logged(folder, "mass_loss")[2] == pytest.approx(after_one_step, rel=1e-4)

    prompts = [each | {"messages": each["messages"][:1]} for each in distinct_records(4)]
    write_lines(tmp_path / "data.jsonl", prompts)
    assert "--label_free" in refused("train", *flags)
    torch.testing.assert_close(weights(train("without", "--label_free")), weights(folder))


def test_the_guard_holds_the_choices_while_the_tax_falls(train):
    more = ["--label_free", "--optim", "adamw_torch", "--learning_rate", 0.01, "--max_steps", 12]
    guarded, bare = train("guarded", *more), train("bare", *more, "--choice_weight", 0)
    assert logged(guarded, "mass_loss")[12] < 0.8 * logged(guarded, "mass_loss")[1]
    assert logged(guarded, "choice_loss")[12] < 0.5 * logged(bare, "choice_loss")[12]


def test_label_free_resumes_to_the_same_weights(train):
    more = ["--label_free", "--lora_dropout", 0.1, "--max_steps", 3]
    whole = train("whole", *more, "--save_steps", 1)
    resumed = train("resumed", *more, "--resume_from_checkpoint", whole / "checkpoint-2")
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["--mass_weight", -1], "Give 0"),
        (["--choice_weight", "nan"], "Give 0"),
        (["--mass_weight", 0, "--choice_weight", 0], "both 0"),
        (["--label_free", "--mass_weight", 0], "Raise `mass_weight`"),
        (["--label_free", "--max_new_tokens", 4000], "The model's context is 4096. Shorten"),
        (["--max_length", 20], "Raise --max_length"),
        (["--self_distillation", 1.5], "from 0 to 1"),
        (["--self_distillation", 1, "--label_free"], "needs references"),
    ],
)
def test_settings_that_cannot_train_are_refused(flags, refused, given, message):
    assert message in refused("train", *flags, *given)


def test_the_kl_term_is_the_divergence_from_the_base(train, tiny_folder, tmp_path):
    one, two = train("one", "--kl_weight", 2, "--max_steps", 1), train("two", "--kl_weight", 2)
    base = AutoModelForCausalLM.from_pretrained(tiny_folder, dtype=torch.float64)
    tuned = PeftModel.from_pretrained(deepcopy(base), one)
    call_format, steps = load_call_format(find_model(str(one))), []
    for example in Loader().examples(str(tmp_path / "data.jsonl")):
        prompt, target = call_format.prompt_ids(example), call_format.target_ids(example)
        ids = torch.tensor([prompt + target[:-1]])
        p, q = (each(ids).logits[0, -len(target) :].softmax(-1) for each in (base, tuned))
        steps += (p * (p / q).log()).sum(-1).tolist()
    kl, cross_entropy = logged(two, "kl"), logged(two, "cross_entropy")
    assert kl == pytest.approx({1: 0, 2: sum(steps) / len(steps)}, rel=1e-3, abs=1e-6)
    assert logged(two, "loss")[2] == pytest.approx(cross_entropy[2] + 2 * kl[2], rel=1e-4)
    assert cross_entropy == pytest.approx(logged(train("plain"), "loss"), rel=1e-4)


def test_the_kl_term_holds_the_model_to_its_base(train):
    more = ["--optim", "adamw_torch", "--learning_rate", 0.01, "--max_steps", 10]
    held, loose = train("held", *more, "--kl_weight", 5), train("loose", *more, "--kl_weight", 1e-6)
    assert logged(held, "kl")[10] < 0.5 * logged(loose, "kl")[10]
    split = train("split", *more, "--kl_weight", 5, "--mass_weight", 1)
    assert logged(split, "loss") == pytest.approx(logged(held, "loss"), rel=1e-3)


def test_self_distillation_is_the_divergence_from_a_base_that_decides_rightly(
    train, tiny_folder, tmp_path
):
    more = ["--dataset_name", write_lines(tmp_path / "mixed.jsonl", MIXED), "--tool_choice", "auto"]
    more += ["--self_distillation", 0.75]
    one, two = train("one", *more, "--max_steps", 1), train("two", *more)
    base = AutoModelForCausalLM.from_pretrained(tiny_folder, dtype=torch.float64)
    tuned = PeftModel.from_pretrained(deepcopy(base), one)
    call_format, steps = load_call_format(find_model(str(one))), []
    examples = list(Loader().examples(str(tmp_path / "mixed.jsonl")))
    opener = call_format.target_ids(examples[0])[0]
    for example in examples:
        prompt, target = call_format.prompt_ids(example), call_format.target_ids(example)
        ids = torch.tensor([prompt + target[:-1]])
        p, q = (each(ids).logits[0, -len(target) :].softmax(-1).detach() for each in (base, tuned))
        p[0] *= (torch.arange(p.shape[1]) == opener) == bool(example.calls)
        p[0] /= p[0].sum()
        steps += p.xlogy(p / q).sum(-1).tolist()
    distillation, cross_entropy = logged(two, "distillation")[2], logged(two, "cross_entropy")[2]
    assert distillation == pytest.approx(sum(steps) / len(steps), rel=1e-3)
    expected = 0.75 * distillation + 0.25 * cross_entropy
    assert logged(two, "loss")[2] == pytest.approx(expected, rel=1e-4)


def test_self_distillation_needs_an_example_that_calls(flags, refused, tmp_path):
    data = write_lines(tmp_path / "replies.jsonl", MIXED[-1:])
    message = refused("train", *flags, "--dataset_name", data, "--self_distillation", 1)
    assert "no example calls" in message


def test_a_dense_granite_4_is_not_taken_for_a_mixture_of_experts(train, tmp_path):
    (tokenizer := tiny_tokenizer("qwen2_5")).save_pretrained(model := tmp_path / "granite")
    tiny_model("granitemoehybrid", tokenizer, **DENSE_GRANITE_4).save_pretrained(model)
    with patch.object(TargetTrainer, "compute_loss", side_effect=AssertionError("not packed")):
        assert logged(train("held", "--model_name_or_path", model, "--kl_weight", 1), "kl")[2] > 0


def test_a_mixture_of_experts_trains_without_the_call_weight(flags, tmp_path, run):
    (tokenizer := tiny_tokenizer("qwen2_5")).save_pretrained(model := tmp_path / "experts")
    experts = DENSE_GRANITE_4 | {"num_local_experts": 2, "num_experts_per_tok": 1}
    tiny_model("granitemoehybrid", tokenizer, **experts).save_pretrained(model)
    more = ["--model_name_or_path", model, "--lora_target_modules", "q_proj", "--max_steps", 1]
    printed = run("train", *flags, *more, "--call_weight", 4, "--output_dir", tmp_path / "out")
    assert "`call_weight` is not applied" in printed.err and logged(tmp_path / "out", "loss")[1] > 0
