"""A row with several targets, against a float64 computation that knows where each one is."""

from copy import deepcopy

import pytest
import torch
import xgrammar
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from trl import SFTConfig

from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.training import trainer as trainer_module
from feasible_mass.training.loss import Loss
from feasible_mass.training.rows import IGNORED
from feasible_mass.training.trainer import TargetTrainer
from tests.tiny import PADDING, tiny_model, tiny_tokenizer

FORMAT = CallFormat.of(tiny_tokenizer("smollm2"))
GRAMMARS = Grammars(FORMAT, len(FORMAT.tokenizer) + PADDING)
LETTERS, DIGITS = ({"type": "regex", "pattern": each} for each in ("[a-z ]+", "[0-9]+"))
TOOLS = list(range(100, 220))  # long enough to get a pass of its own


def turn(prompt, text, grammar):
    return prompt, [*FORMAT.tokenizer.encode(text), FORMAT.stop_ids[0]], grammar


CONVERSATIONS = [
    [turn([*TOOLS, 5], "the weather", LETTERS), turn([6, 7], "2024", DIGITS)],
    [turn([*TOOLS, 8, 9], "17", DIGITS), turn([6], "No!", None), turn([7], "rain", LETTERS)],
]
OPENERS = (CONVERSATIONS[0][1][1][0], CONVERSATIONS[1][0][1][0])  # of the two numbers
WEIGHTS = {"choice_loss": 0.5, "mass_loss": 2.0, "call_loss": 4.0, "kl": 0.3, "distillation": 0.7}


def row_of(turns):
    ids = [token for prompt, target, _ in turns for token in prompt + target]
    labels = [label for prompt, target, _ in turns for label in [IGNORED] * len(prompt) + target]
    return {"input_ids": ids, "labels": labels}


def terms_of(model, before, target, grammar):
    """One target's terms, from a pass that ends with it."""
    ids, steps = torch.tensor([before + target[:-1]]), range(len(target))
    p = model(input_ids=ids).logits[0, -len(target) :].softmax(-1)
    with torch.no_grad(), model.disable_adapter():
        base = model(input_ids=ids).logits[0, -len(target) :].softmax(-1)
    mask = torch.zeros(p.shape)
    if grammar:
        xgrammar.apply_token_bitmask_inplace(mask, GRAMMARS.bitmask_along(grammar, target))
    z, told = (p * mask.isfinite()).sum(-1), base.clone()
    told[0] *= torch.isin(torch.arange(p.shape[1]), torch.tensor(OPENERS)) == (target[0] in OPENERS)
    decided = p[steps, target] if target[0] in OPENERS else 1 - p[0, list(OPENERS)].sum()
    told[0] /= told[0].sum()
    return {
        "cross_entropy": -p[steps, target].log().sum(),
        "choice_loss": -(p[steps, target] / z).log().sum(),
        "mass_loss": -z.log().sum(),
        "call_loss": -decided.log().sum(),
        "kl": (base.xlogy(base) - base * p.log()).sum(),
        "distillation": (told.xlogy(told) - told * p.log()).sum(),
    }


def expected_loss(model, weights):
    total = steps = 0
    for turns in CONVERSATIONS:
        before = []
        for prompt, target, grammar in turns:
            terms = terms_of(model, before + prompt, target, grammar)
            total += sum(weight * terms[name] for name, weight in weights.items())
            before, steps = before + prompt + target, steps + len(target)
    return total / steps


@pytest.mark.parametrize(
    ("route", "weights"),
    [
        ("packed", {"cross_entropy": 1.0}),
        ("packed", WEIGHTS),
        ("row by row", WEIGHTS),
        ("padded", WEIGHTS),
    ],
)
def test_the_loss_and_its_gradient_are_those_of_each_target(route, weights, tmp_path, monkeypatch):
    adapter = LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=2)
    model = get_peft_model(tiny_model("llama", FORMAT.tokenizer, initializer_range=0.1), adapter)
    truth = deepcopy(model).double()
    (expected := expected_loss(truth, weights)).backward()

    if route == "packed":
        monkeypatch.setattr(TargetTrainer, "compute_loss", lambda *_, **__: pytest.fail("unpacked"))
    else:
        monkeypatch.setattr(trainer_module, "can_pack", lambda _: False)
        monkeypatch.setattr(TargetTrainer, "_runs_unpadded", route == "row by row")
    arguments = SFTConfig(
        tmp_path,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        optim="sgd",
        learning_rate=1,  # so that the update is minus the gradient
        max_grad_norm=0,
        max_steps=1,
        per_device_train_batch_size=2,
        save_strategy="no",
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    trainer = TargetTrainer(
        model,
        arguments,
        train_dataset=Dataset.from_list(list(map(row_of, CONVERSATIONS))),
        processing_class=FORMAT.tokenizer,
        loss=Loss(weights, GRAMMARS if "mass_loss" in weights else None, call_openers=OPENERS),
        row_grammars=[[grammar for *_, grammar in turns] for turns in CONVERSATIONS],
    )
    assert trainer.train().training_loss == pytest.approx(expected.item(), rel=1e-5)
    trained = {name: each for name, each in truth.named_parameters() if each.requires_grad}
    gradients = {name: each - model.get_parameter(name) for name, each in trained.items()}
    assert max(each.abs().max() for each in gradients.values()) > 0.01
    torch.testing.assert_close(
        gradients, {name: each.grad for name, each in trained.items()}, atol=1e-5, rtol=1e-3
    )
